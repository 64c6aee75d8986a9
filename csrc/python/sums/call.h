// What the functions of primitives/sums.py, which documents them, share of checks and shape work.
// Most are bound twice. As plan_NAME one takes tensors on any device and touches none of their
// elements, but describes the loops for primitives/cuda/sums/shapes.py.
#pragma once

#include <string>

#include "cpu/sums/sums.h"
#include "python/tensor.h"

namespace samebits::sums {

inline std::string text_of(const Shape& shape) {
  std::string text;
  for (int d = 0; d < shape.ndim; ++d) text += (d ? ", " : "") + std::to_string(shape.sizes[d]);
  return "[" + text + "]";
}

[[noreturn]] inline void refuse_shapes(const char* problem, const Shape& a, const Shape& b) {
  throw std::runtime_error(std::string(problem) + ": " + text_of(a) + " and " + text_of(b));
}

inline Dtype result_dtype(nb::handle dtype, const View& first) {
  const Dtype result = dtype.is_none() ? first.dtype : dtype_of(dtype);
  require(is_float(result), "expected a floating-point dtype for the result");
  return result;
}

inline int64_t integer_of(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

inline int wrap_dim(int64_t dim, int ndim) {
  const int64_t count = std::max(ndim, 1);
  if (dim < -count || dim >= count) {
    throw nb::index_error(("Dimension out of range (expected to be in range of [" +
                           std::to_string(-count) + ", " + std::to_string(count - 1) +
                           "], but got " + std::to_string(dim) + ")")
                              .c_str());
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

// The size and the stride of a view in dimension d of `ndim`, to which it is broadcast.
inline int64_t size_in(const Shape& shape, int d, int ndim) {
  return d < ndim - shape.ndim ? 1 : shape.sizes[d - (ndim - shape.ndim)];
}
inline int64_t stride_in(const View& view, int d, int ndim) {
  return size_in(view, d, ndim) == 1 ? 0 : view.strides[d - (ndim - view.ndim)];
}

inline void require_broadcast(const Shape& from, const Shape& to, const char* problem) {
  bool fits = from.ndim <= to.ndim;
  for (int d = 0; fits && d < to.ndim; ++d) {
    fits = size_in(from, d, to.ndim) == 1 || size_in(from, d, to.ndim) == to.sizes[d];
  }
  if (!fits) refuse_shapes(problem, from, to);
}

// Calls visit(value) for every element of an int64 tensor, but once only along expanded dimensions.
template <class Visit>
SB_INLINE void for_each_integer(const View& view, Visit visit) {
  if (view.numel() == 0) return;
  Axes axes;
  for (int d = view.ndim - 1; d >= 0; --d) {
    if (view.strides[d] != 0) axes.add_outer({view.sizes[d], {{view.strides[d]}}});
  }
  const auto* data = reinterpret_cast<const int64_t*>(view.data);
  const int64_t step = axes[0].step[kA];
  for_each_run(axes, 0, axes.size(), axes.size(), [&](const Offsets& at, int64_t count) SB_LAMBDA {
    const int64_t* const run = data + at[kA];
    for (int64_t i = 0; step == 1 && i < count; ++i) visit(run[i]);  // which becomes vector code
    for (int64_t i = 0; step != 1 && i < count; ++i) visit(run[i * step]);
  });
}

inline nb::tuple tuple_of(const int64_t* values, int count) {
  nb::list list;
  for (int i = 0; i < count; ++i) list.append(values[i]);
  return nb::tuple(list);
}

inline nb::tuple described(const Axis& axis) {
  return nb::make_tuple(axis.size, tuple_of(axis.step.of, kRoles));
}

inline nb::list described(const Axes& axes) {
  nb::list list;
  for (const Axis& axis : axes) list.append(described(axis));
  return list;
}

// One call's tensors, by role, and the sums over them. A view that was never read is 0-dim.
struct Call {
  View views[kRoles];
  nb::object copies[kRoles];
  Sums sums;
  Axes outputs, reduced;
  const bool plans;

  explicit Call(bool only_plans) : plans(only_plans) {}

  View& operator[](int role) { return views[role]; }

  [[nodiscard]] nb::object read(nb::handle tensor, View& view) const {
    if (!plans) return read_input(tensor, view);
    read_view_anywhere(tensor, view);
    return {};
  }

  void read_in_place(nb::handle tensor, View& view) const {
    plans ? static_cast<void>(read_view_anywhere(tensor, view)) : read_view(tensor, view);
  }

  void read_floats(nb::handle tensor, int role) {
    copies[role] = read(tensor, views[role]);
    require(is_float(views[role].dtype), "expected a floating-point tensor");
  }

  void read_bias(nb::handle bias, double alpha, double beta) {
    sums.finish.alpha = alpha;
    if (bias.is_none()) return;
    read_floats(bias, kBias);
    require_broadcast(views[kBias], views[kOut], "the bias does not broadcast to the result");
    sums.finish.beta = beta;
  }

  void read_present(nb::handle present, const Shape& shape) {
    if (present.is_none()) return;
    read_in_place(present, views[kPresent]);
    require(views[kPresent].dtype == Dtype::boolean, "expected a bool tensor for `present`");
    require_broadcast(views[kPresent], shape, "`present` does not broadcast to the terms");
  }

  void read_divisors(nb::handle divisor) {
    copies[kDivisor] = read(divisor, views[kDivisor]);
    require(views[kDivisor].dtype == Dtype::int64, "expected an int or int64 divisor");
    sums.finish.divides = true;
    if (plans) return;
    for_each_integer(views[kDivisor],
                     [](int64_t value) { require(value >= 0, "a divisor is negative"); });
  }

  void read_divisor(nb::handle divisor) {
    if (!PyLong_Check(divisor.ptr())) {
      read_divisors(divisor);
      return require_broadcast(views[kDivisor], views[kOut],
                               "the divisor does not broadcast to the result");
    }
    sums.divisor = integer_of(divisor.ptr());
    require(sums.divisor >= 0, "a divisor is negative");
    sums.finish.divides = sums.divisor != 1;
  }

  // Allocates the result, whose sizes and dtype are set.
  nb::object allocate_result() {
    set_contiguous_strides(views[kOut]);
    nb::object result = plans ? nb::object() : allocate(views[kOut]);
    take_operands();
    return result;
  }

  // Allocates the result, whose sizes are set, or checks the one given.
  nb::object make_result(nb::handle dtype, nb::handle given) {
    View& out = views[kOut];
    if (given.is_none()) {
      out.dtype = result_dtype(dtype, views[kA]);
      return allocate_result();
    }
    const Shape shape = out;
    read_in_place(given, out);
    require(is_float(out.dtype), "expected a floating-point tensor");
    if (!std::equal(out.sizes, out.sizes + out.ndim, shape.sizes, shape.sizes + shape.ndim)) {
      refuse_shapes("`out` does not have the result's shape", out, shape);
    }
    require(dtype.is_none() || dtype_of(dtype) == out.dtype, "`out` has another dtype");
    require(!repeats_elements(out), "several elements of `out` share one memory location");
    for (const View& input : views) {
      require(&input == &out || !input.data || !may_share_memory(input, out),
              "`out` may share memory with an input");
    }
    take_operands();
    return nb::borrow(given);
  }

  void take_operands() {
    sums.finish.dtype = views[kOut].dtype;
    for (int role = 0; role < kRoles; ++role) {
      sums.operands[role] = {views[role].data, views[role].dtype};
    }
  }

  Axis output_axis(int d) const {
    Axis axis = {views[kOut].sizes[d], {}};
    for (int role : {kOut, kBias, kDivisor}) {
      axis.step[role] = stride_in(views[role], d, views[kOut].ndim);
    }
    return axis;
  }

  // The result's sizes and strides, and then the given loops, each with its innermost axis first.
  template <class... Loops>
  nb::object plan(const Loops&... loops) const {
    const View& out = views[kOut];
    return nb::make_tuple(tuple_of(out.sizes, out.ndim), tuple_of(out.strides, out.ndim),
                          described(loops)...);
  }

  nb::object run(nb::object result) {
    double terms = 1;
    for (const Axis& axis : reduced) terms *= static_cast<double>(axis.size);
    const double work = static_cast<double>(outputs.size()) * (terms + 4);
    require(work < 0x1p62, "the sum has too many terms");
    if (plans) return plan(outputs, reduced);
    run_kernel(work, [&] { contract(sums, outputs, reduced); });
    return result;
  }
};

inline void copy_shape(const Shape& from, Shape& to) {
  to.ndim = from.ndim;
  std::copy_n(from.sizes, from.ndim, to.sizes);
}

template <size_t... kArgument, class Function>
void define(nb::module_& module, const char* name, Function function,
            std::index_sequence<kArgument...>) {
  module.def(name, function, (static_cast<void>(kArgument), nb::arg().none())...);
}

// Binds a function whose other arguments are positional and may be None.
template <class... Arguments>
void define(nb::module_& module, const std::string& name,
            nb::object (*function)(bool, Arguments...)) {
  for (const bool plans : {false, true}) {
    const auto bound = [=](Arguments... arguments) { return function(plans, arguments...); };
    define(module, ((plans ? "plan_" : "") + name).c_str(), bound,
           std::index_sequence_for<Arguments...>());
  }
}

}  // namespace samebits::sums
