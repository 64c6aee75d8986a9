#include "cpu/functions/functions.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "cpu/functions/function_table.h"
#include "python/tensor.h"

namespace samebits {
namespace {

nb::handle callback;  // never given back: kernels may run until the interpreter ends

void read_array(nb::handle tensor, View& view) {
  read_view(tensor, view);
  require(view.dtype == Dtype::float32 || view.dtype == Dtype::float64,
          "expected a float32 or float64 tensor");
  require(view.ndim == 1 && (view.strides[0] == 1 || view.sizes[0] <= 1),
          "expected a contiguous tensor with one dimension");
}

template <class T>
void evaluate_in_parallel(int function, const View& x, const View& y, const View& out,
                          Dtype dtype) {
  parallel_ranges(x.numel(), 1024, [&](int64_t begin, int64_t end) {
    const auto at = [&](const View& view) {
      return view.data ? reinterpret_cast<T*>(view.data) + begin : nullptr;
    };
    Tally tally;
    evaluate<T>(function, at(x), at(y), at(out), end - begin, dtype, tally);
  });
}

// `evaluate` on its own, for the checks of these functions. The result has the dtype of x.
nb::object evaluate_function(std::string_view name, nb::handle target, nb::handle first,
                             nb::handle second) {
  const int function = function_code(name);
  const Dtype dtype = dtype_of(target);
  View x, y;
  read_array(first, x);
  require(is_float(dtype) && size_of(dtype) <= size_of(x.dtype),
          "expected a floating-point target no wider than the arguments");
  require(is_binary(function) != second.is_none(), "wrong number of arguments for this function");
  if (!second.is_none()) {
    read_array(second, y);
    require(y.dtype == x.dtype && y.numel() == x.numel(), "expected arguments of one kind");
  }
  View out = x;
  nb::object result = allocate(out);
  run_kernel(8.0 * x.numel(), [&] {
    if (x.dtype == Dtype::float32) return evaluate_in_parallel<float>(function, x, y, out, dtype);
    evaluate_in_parallel<double>(function, x, y, out, dtype);
  });
  return result;
}

const Function& native_function(std::string_view name) {
  const Function& function = function_numbered(function_code(name));
  require(function.enclose, "this function has no native tier");
  return function;
}

// What tier 1 claims: a value and its relative error.
nb::tuple estimate_function(std::string_view name, float x, float y) {
  float xs[kEstimateStep], ys[kEstimateStep];
  double estimates[kEstimateStep];
  std::fill_n(xs, kEstimateStep, x);
  std::fill_n(ys, kEstimateStep, y);
  const double error = native_function(name).estimate(xs, ys, estimates, kEstimateStep);
  return nb::make_tuple(estimates[0], error);
}

// What tier 2 claims, or tier 1 for float64: hi, lo, radius and exponent.
nb::tuple enclose_function(std::string_view name, double x, double y, int tier) {
  Enclosure<Doubles> enclosures[2] = {native_function(name).enclose(x, y)};
  if (tier == 1) {
    double xs[2 * Doubles::size], ys[2 * Doubles::size];
    std::fill_n(xs, 2 * Doubles::size, x);
    std::fill_n(ys, 2 * Doubles::size, y);
    float64_tier(function_code(name))(xs, ys, enclosures, 2 * Doubles::size);
  }
  const auto [ball, exponent] = enclosures[0];
  return nb::make_tuple(ball.hi[0], ball.lo[0], ball.radius[0], exponent[0]);
}

}  // namespace

double last_resort(const char* name, double x, double y, Dtype dtype) {
  const Gil gil;
  require(callback.is_valid(), "the last tier of the functions has not been set");
  return nb::cast<double>(callback(name, x, y, static_cast<int>(dtype)));
}

void bind_functions(nb::module_& module) {
  module.def("set_last_resort", [](nb::callable function) { callback = function.release(); });
  nb::list names;
#define SB_NAME(name) names.append(#name);
  SB_FUNCTIONS(SB_NAME)
#undef SB_NAME
  module.attr("functions") = names;
  module.def("function_code", function_code);
  module.def("evaluate_function", evaluate_function, nb::arg("name"), nb::arg("dtype"),
             nb::arg("x"), nb::arg("y") = nb::none());
  module.def("estimate_function", estimate_function);
  module.def("enclose_function", enclose_function, nb::arg(), nb::arg(), nb::arg(),
             nb::arg("tier") = 2);
}

}  // namespace samebits
