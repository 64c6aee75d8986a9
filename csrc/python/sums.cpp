// The checks and shape work of primitives/sums.py, which documents these functions.
// Each is bound twice. As plan_NAME it takes tensors on any device and touches none of their
// elements, but describes the loops for primitives/cuda/sums/shapes.py.
#include <string>
#include <vector>

#include "cpu/sums/scan.h"
#include "cpu/sums/scatter.h"
#include "python/tensor.h"

namespace samebits {
namespace {

using DimSet = uint64_t;

std::string text_of(const Shape& shape) {
  std::string text;
  for (int d = 0; d < shape.ndim; ++d) text += (d ? ", " : "") + std::to_string(shape.sizes[d]);
  return "[" + text + "]";
}

[[noreturn]] void refuse_shapes(const char* problem, const Shape& a, const Shape& b) {
  throw std::runtime_error(std::string(problem) + ": " + text_of(a) + " and " + text_of(b));
}

Dtype result_dtype(nb::handle dtype, const View& first) {
  const Dtype result = dtype.is_none() ? first.dtype : dtype_of(dtype);
  require(is_float(result), "expected a floating-point dtype for the result");
  return result;
}

int64_t integer_of(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

int wrap_dim(int64_t dim, int ndim) {
  const int64_t count = std::max(ndim, 1);
  if (dim < -count || dim >= count) {
    throw nb::index_error(("Dimension out of range (expected to be in range of [" +
                           std::to_string(-count) + ", " + std::to_string(count - 1) +
                           "], but got " + std::to_string(dim) + ")")
                              .c_str());
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

DimSet read_dims(nb::handle dims, int ndim) {
  const nb::object items = nb::steal(PySequence_Tuple(dims.ptr()));
  if (!items.is_valid()) throw nb::python_error();
  DimSet set = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.ptr()); ++i) {
    const int dim = wrap_dim(integer_of(PyTuple_GET_ITEM(items.ptr(), i)), ndim);
    if (set >> dim & 1) {
      throw std::runtime_error("dim " + std::to_string(dim) +
                               " appears multiple times in the list of dims");
    }
    set |= DimSet{1} << dim;
  }
  return set;
}

// The size and the stride of a view in dimension d of `ndim`, to which it is broadcast.
int64_t size_in(const Shape& shape, int d, int ndim) {
  return d < ndim - shape.ndim ? 1 : shape.sizes[d - (ndim - shape.ndim)];
}
int64_t stride_in(const View& view, int d, int ndim) {
  return size_in(view, d, ndim) == 1 ? 0 : view.strides[d - (ndim - view.ndim)];
}

void require_broadcast(const Shape& from, const Shape& to, const char* problem) {
  bool fits = from.ndim <= to.ndim;
  for (int d = 0; fits && d < to.ndim; ++d) {
    fits = size_in(from, d, to.ndim) == 1 || size_in(from, d, to.ndim) == to.sizes[d];
  }
  if (!fits) refuse_shapes(problem, from, to);
}

// Broadcasts the first `count` of joint.ndim dimensions.
void join(const Shape& a, const Shape& b, int count, Shape& joint) {
  for (int d = 0; d < count; ++d) {
    const int64_t x = size_in(a, d, joint.ndim), y = size_in(b, d, joint.ndim);
    if (x != y && x != 1 && y != 1) refuse_shapes("the shapes do not broadcast", a, b);
    joint.sizes[d] = x == 1 ? y : x;
  }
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

nb::tuple tuple_of(const int64_t* values, int count) {
  nb::list list;
  for (int i = 0; i < count; ++i) list.append(values[i]);
  return nb::tuple(list);
}

nb::tuple described(const Axis& axis) {
  return nb::make_tuple(axis.size, tuple_of(axis.step.of, kRoles));
}

nb::list described(const Axes& axes) {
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

// Sums over some dimensions of the shape that a and b broadcast to.
class Reduction : public Call {
 public:
  Reduction(bool only_plans, nb::handle a, nb::handle b, nb::handle dims, bool keepdim)
      : Call(only_plans), keepdim_(keepdim) {
    read_floats(a, kA);
    if (b.is_valid()) read_floats(b, kB);
    if (b.is_valid()) sums.term = Term::product;
    joint_.ndim = std::max(views[kA].ndim, views[kB].ndim);
    join(views[kA], views[kB], joint_.ndim, joint_);
    dims_ = read_dims(dims, joint_.ndim);
    View& out = views[kOut];
    for (int d = 0; d < joint_.ndim; ++d) {
      if (!reduces(d) || keepdim) out.sizes[out.ndim++] = reduces(d) ? 1 : joint_.sizes[d];
    }
  }

  const Shape& joint() const { return joint_; }

  nb::object finish(nb::handle dtype, nb::handle out = nb::none()) {
    nb::object result = make_result(dtype, out);
    for (int d = joint_.ndim - 1, kept = views[kOut].ndim; d >= 0; --d) {
      if (!reduces(d) || keepdim_) --kept;
      Axis axis = reduces(d) ? Axis{joint_.sizes[d], {}} : output_axis(kept);
      for (int role : {kA, kB, kPresent}) axis.step[role] = stride_in(views[role], d, joint_.ndim);
      (reduces(d) ? reduced : outputs).add_outer(axis);
    }
    return run(std::move(result));
  }

 private:
  bool reduces(int d) const { return dims_ >> d & 1; }

  Shape joint_;
  DimSet dims_;
  const bool keepdim_;
};

nb::object total(bool plans, nb::handle x, nb::handle dims, bool keepdim, nb::handle dtype,
                 nb::handle divisor) {
  Reduction call(plans, x, {}, dims, keepdim);
  call.read_divisor(divisor);
  return call.finish(dtype);
}

nb::object dot(bool plans, nb::handle a, nb::handle b, nb::handle dims, bool keepdim,
               nb::handle dtype, nb::handle bias, double alpha, double beta, nb::handle divisor,
               nb::handle present, nb::handle out) {
  Reduction call(plans, a, b, dims, keepdim);
  call.read_bias(bias, alpha, beta);
  call.read_divisor(divisor);
  call.read_present(present, call.joint());
  if (a.is(b) && present.is_none()) call.sums.term = Term::square;
  return call.finish(dtype, out);
}

nb::object norm(bool plans, nb::handle x, nb::handle dims, double order, bool keepdim,
                nb::handle dtype) {
  require(order == 1 || order == 2, "only norms of order 1 and 2 are exact sums");
  Reduction call(plans, x, {}, dims, keepdim);
  call.sums.term = order == 1 ? Term::magnitude : Term::square;
  call.sums.finish.root = order == 2;
  return call.finish(dtype);
}

nb::object variance(bool plans, nb::handle x, nb::handle dims, double correction, bool root,
                    bool keepdim, nb::handle dtype) {
  require(correction > -infinity(), "the correction is NaN or minus infinity");
  Reduction call(plans, x, {}, dims, keepdim);
  call.sums.is_variance = true;
  call.sums.correction = min(correction, 0x1p64);  // above any count
  call.sums.finish.root = root;
  return call.finish(dtype);
}

nb::object matmul(bool plans, nb::handle left, nb::handle right, nb::handle dtype, nb::handle bias,
                  double alpha, double beta, nb::handle present, nb::handle given) {
  Call call(plans);
  View &a = call[kA], &b = call[kB], &out = call[kOut];
  call.read_floats(left, kA);
  call.read_floats(right, kB);
  if (a.ndim < 2 || b.ndim < 2 || a.sizes[a.ndim - 1] != b.sizes[b.ndim - 2]) {
    refuse_shapes("the shapes cannot be multiplied", a, b);
  }
  const int ndim = out.ndim = std::max(a.ndim, b.ndim), row = ndim - 2, column = ndim - 1;
  join(a, b, row, out);
  out.sizes[row] = a.sizes[a.ndim - 2];
  out.sizes[column] = b.sizes[b.ndim - 1];
  call.sums.term = Term::product;
  call.read_bias(bias, alpha, beta);
  call.read_present(present, a);
  nb::object result = call.make_result(dtype, given);
  for (int d = column; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    for (int role : {kA, kB, kPresent}) {
      if (d != (role == kB ? row : column)) axis.step[role] = stride_in(call[role], d, ndim);
    }
    call.outputs.add_outer(axis);
  }
  call.reduced.add_outer({a.sizes[a.ndim - 1],
                          {{stride_in(a, column, ndim), stride_in(b, row, ndim),
                            stride_in(call[kPresent], column, ndim)}}});
  return call.run(std::move(result));
}

void copy_shape(const Shape& from, Shape& to) {
  to.ndim = from.ndim;
  std::copy_n(from.sizes, from.ndim, to.sizes);
}

nb::object running_total(bool plans, nb::handle input, int64_t dim, nb::handle dtype) {
  Call call(plans);
  View& x = call[kA];
  call.read_floats(input, kA);
  dim = wrap_dim(dim, x.ndim);
  copy_shape(x, call[kOut]);
  nb::object result = call.make_result(dtype, nb::none());
  Axis along = {1, {}};
  for (int d = x.ndim - 1; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    axis.step[kA] = x.strides[d];
    d == dim ? static_cast<void>(along = axis) : call.outputs.add_outer(axis);
  }
  if (plans) return call.plan(call.outputs, along);
  run_kernel(4 * static_cast<double>(x.numel()), [&] {
    running_totals(call.sums.operands[kA], call.sums.operands[kOut], call.outputs, along);
  });
  return result;
}

void require_below(const View& indices, int64_t limit) {
  // A sign bit is set if an index is negative or else too large.
  uint64_t signs = 0;
  for_each_integer(indices, [&](uint64_t index) { signs |= index | (limit - 1 - index); });
  if (signs >> 63 == 0) return;
  for_each_integer(indices, [&](int64_t index) {
    if (index >= 0 && index < limit) return;
    throw nb::index_error(("index " + std::to_string(index) +
                           " is out of bounds for a dimension with size " + std::to_string(limit))
                              .c_str());
  });
}

// Reads a 1-D int64 tensor of values below `limit`, and sets `count` to its length.
Indices read_indices(const Call& call, nb::handle tensor, int64_t limit, int64_t& count,
                     nb::object& copy) {
  View view;
  copy = call.read(tensor, view);
  require(view.dtype == Dtype::int64 && view.ndim == 1, "expected a 1-D int64 tensor of indices");
  count = view.sizes[0];
  if (!call.plans) require_below(view, limit);
  if (count > 0 && limit == 0) {  // which is all that a plan can tell
    throw nb::index_error("index 0 is out of bounds for a dimension with size 0");
  }
  return {reinterpret_cast<const int64_t*>(view.data), view.strides[0]};
}

nb::object scatter_total(bool plans, nb::handle base_tensor, int64_t dim, nb::handle index,
                         nb::handle source_tensor, nb::handle rows, nb::handle weights,
                         double alpha, nb::handle divisor, nb::handle dtype) {
  Call call(plans);
  Scatter scatter;
  nb::object index_copy, rows_copy;
  View &source = call[kA], &base = call[kBias];
  call.read_floats(base_tensor, kBias);
  call.read_floats(source_tensor, kA);
  dim = wrap_dim(dim, base.ndim);
  bool fits = source.ndim == base.ndim;
  for (int d = 0; fits && d < base.ndim; ++d) fits = d == dim || source.sizes[d] == base.sizes[d];
  if (!fits) refuse_shapes("the source's slices do not match the base's", source, base);

  const int64_t source_rows = source.ndim ? source.sizes[dim] : 1;
  scatter.destinations = base.ndim ? base.sizes[dim] : 1;
  scatter.index = read_indices(call, index, scatter.destinations, scatter.entries, index_copy);
  int64_t row_count = source_rows;
  if (!rows.is_none()) scatter.rows = read_indices(call, rows, source_rows, row_count, rows_copy);
  require(row_count == scatter.entries, "expected one index for each row of the source");
  if (!weights.is_none()) {
    call.read_floats(weights, kB);
    require(call[kB].ndim == 1 && call[kB].sizes[0] == scatter.entries,
            "expected one weight for each index");
    call.sums.term = Term::product;
  }
  if (!divisor.is_none()) {
    call.read_divisors(divisor);
    require(call[kDivisor].ndim == 1 && call[kDivisor].sizes[0] == scatter.destinations,
            "expected one divisor for each slice of the base");
  }
  call.sums.finish.alpha = alpha;
  call.sums.finish.beta = 1;
  copy_shape(base, call[kOut]);
  call[kOut].dtype = result_dtype(dtype, base);
  nb::object result = call.allocate_result();

  scatter.sums = call.sums;
  scatter.source_size = source.numel();
  scatter.step = {};
  for (int d = base.ndim - 1; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    axis.step[kA] = source.strides[d];
    axis.step[kDivisor] = 0;
    d == dim ? static_cast<void>(scatter.step = axis.step) : scatter.slice.add_outer(axis);
  }
  for (int role : {kB, kDivisor}) scatter.step[role] = stride_in(call[role], 0, 1);
  const double work = (scatter.destinations + 4.0 * scatter.entries) * scatter.slice.size();
  require(work < 0x1p62 || base.numel() == 0, "the sum has too many terms");
  if (plans) return call.plan(scatter.slice, Axis{scatter.destinations, scatter.step});
  if (base.numel() > 0) run_kernel(work, [&] { scatter_totals(scatter); });
  return result;
}

nb::object segment_total(nb::handle source_tensor, nb::handle starts_tensor, nb::handle rows,
                         nb::handle weights, bool is_mean) {
  Call call(false);
  Scatter scatter;
  nb::object starts_copy, rows_copy;
  View &source = call[kA], &out = call[kOut];
  call.read_floats(source_tensor, kA);
  require(source.ndim > 0, "expected a source with rows");
  scatter.rows = read_indices(call, rows, source.sizes[0], scatter.entries, rows_copy);
  int64_t count;
  const Indices given = read_indices(call, starts_tensor, scatter.entries + 1, count, starts_copy);
  require(count > 0, "expected at least one start");
  std::vector<int64_t> starts(count), divisors(is_mean ? count : 0);
  for (int64_t d = 0; d < count; ++d) starts[d] = given[d];
  require(std::is_sorted(starts.begin(), starts.end()), "the starts decrease");
  if (!weights.is_none()) {
    call.read_floats(weights, kB);
    require(call[kB].ndim == 1 && call[kB].sizes[0] == scatter.entries,
            "expected one weight for each index");
    require(call[kB].dtype == source.dtype, "the weights have another dtype");
    call.sums.term = Term::product;
  }
  copy_shape(source, out);
  out.sizes[0] = scatter.destinations = count - 1;
  nb::object result = call.make_result(nb::none(), nb::none());
  if (out.numel() == 0) return result;

  scatter.sums = call.sums;
  scatter.source_size = source.numel();
  for (int d = source.ndim - 1; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    axis.step[kA] = source.strides[d];
    d == 0 ? static_cast<void>(scatter.step = axis.step) : scatter.slice.add_outer(axis);
  }
  scatter.step[kB] = stride_in(call[kB], 0, 1);
  if (is_mean) {
    for (int64_t d = 0; d + 1 < count; ++d) {
      divisors[d] = std::max<int64_t>(starts[d + 1] - starts[d], 1);
    }
    scatter.sums.operands[kDivisor] = {reinterpret_cast<char*>(divisors.data()), Dtype::int64};
    scatter.sums.finish.divides = true;
    scatter.step[kDivisor] = 1;
  }
  const double work = (scatter.destinations + 4.0 * scatter.entries) * scatter.slice.size();
  require(work < 0x1p62, "the sum has too many terms");
  run_kernel(work, [&] { segment_totals(scatter, starts.data()); });
  return result;
}

bool add_at(nb::handle target_tensor, int64_t dim, nb::handle index_tensor,
            nb::handle source_tensor, double alpha) {
  Call call(false);
  View &source = call[kA], &target = call[kOut], index;
  require(read_view_if_on_cpu(target_tensor, target), "expected a tensor on the CPU");
  require(is_float(target.dtype), "expected a floating-point tensor");
  call.read_floats(source_tensor, kA);
  const nb::object index_copy = call.read(index_tensor, index);
  require(index.dtype == Dtype::int64, "expected int64 indices");
  dim = wrap_dim(dim, target.ndim);
  bool fits = target.ndim > 0 && source.ndim == target.ndim;
  for (int d = 0; fits && d < target.ndim; ++d)
    fits = d == dim || source.sizes[d] <= target.sizes[d];
  if (!fits) refuse_shapes("the source's slices do not fit the target's", source, target);
  const bool is_vector = index.ndim == 1;
  if (is_vector ? index.sizes[0] != source.sizes[dim]
                : !std::equal(index.sizes, index.sizes + index.ndim, source.sizes,
                              source.sizes + source.ndim)) {
    refuse_shapes("expected an index for each slice or element of the source", index, source);
  }
  require_below(index, target.sizes[dim]);
  if (!is_aligned(target) || repeats_elements(target) || may_share_memory(source, target) ||
      may_share_memory(index, target)) {
    return false;
  }

  Scatter scatter;
  call.take_operands();
  scatter.sums = call.sums;
  scatter.sums.operands[kBias] = scatter.sums.operands[kOut];
  scatter.sums.finish.alpha = alpha;
  scatter.sums.finish.beta = 1;
  scatter.source_size = source.numel();
  scatter.entries = source.sizes[dim];
  scatter.destinations = target.sizes[dim];
  scatter.index = {reinterpret_cast<const int64_t*>(index.data),
                   index.strides[is_vector ? 0 : dim]};
  for (int d = target.ndim - 1; d >= 0; --d) {
    Axis axis = {source.sizes[d], {}};
    axis.step[kA] = source.strides[d];
    axis.step[kOut] = axis.step[kBias] = target.strides[d];
    axis.step[kIndex] = is_vector || d == dim ? 0 : index.strides[d];
    d == dim ? static_cast<void>(scatter.step = axis.step) : scatter.slice.add_outer(axis);
  }
  const double work = 4 * static_cast<double>(source.numel());
  require(work < 0x1p62, "the sum has too many terms");
  if (work > 0) run_kernel(work, [&] { scatter_totals(scatter); });
  return true;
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

}  // namespace

void bind_sums(nb::module_& module) {
  define(module, "total", total);
  define(module, "dot", dot);
  define(module, "matmul", matmul);
  define(module, "norm", norm);
  define(module, "variance", variance);
  define(module, "running_total", running_total);
  define(module, "scatter_total", scatter_total);
  module.def("add_at", add_at);
  module.def("segment_total", segment_total, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
}

}  // namespace samebits
