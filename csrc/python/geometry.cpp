// The checks and shape work of primitives/cpu/geometry.py, which documents these functions.
#include <algorithm>
#include <initializer_list>

#include "cpu/geometry/distances.h"
#include "cpu/geometry/grid_sample.h"
#include "cpu/tiers.h"
#include "python/tensor.h"

namespace samebits {
namespace {

[[nodiscard]] nb::object read_floats(nb::handle tensor, View& view, int least_dims, int most_dims,
                                     bool may_be_wide = false) {
  nb::object copy = read_input(tensor, view);
  require(view.dtype == Dtype::float32 || (may_be_wide && view.dtype == Dtype::float64),
          "unsupported dtype");
  require(least_dims <= view.ndim && view.ndim <= most_dims, "wrong number of dimensions");
  require(view.numel() > 0, "expected a tensor that is not empty");
  return copy;
}

bool has_sizes(const View& view, std::initializer_list<int64_t> sizes) {
  return std::equal(sizes.begin(), sizes.end(), view.sizes, view.sizes + view.ndim);
}

struct Result {
  nb::object tensor;
  float* data;

  Result(const int64_t* first, const int64_t* last, Dtype dtype = Dtype::float32) {
    View view;
    view.dtype = dtype;
    view.ndim = static_cast<int>(std::copy(first, last, view.sizes) - view.sizes);
    set_contiguous_strides(view);
    tensor = allocate(view);
    data = reinterpret_cast<float*>(view.data);
  }
  Result(std::initializer_list<int64_t> sizes, Dtype dtype = Dtype::float32)
      : Result(sizes.begin(), sizes.end(), dtype) {}
};

nb::object grid_sample(nb::handle input, nb::handle grid, int interpolation, int padding,
                       bool aligned, nb::handle upstream, bool of_grid) {
  Sampling sampling;
  View &x = sampling.x, &points = sampling.points, grad;
  const nb::object copies[] = {
      read_floats(input, x, 4, 5), read_floats(grid, points, 3, 3),
      upstream.is_none() ? nb::object() : read_floats(upstream, grad, 3, 3)};
  const int64_t batch = x.sizes[0], channels = x.sizes[1], count = points.sizes[1];
  require(has_sizes(points, {batch, count, x.ndim - 2}), "the grid has the wrong shape");
  require(upstream.is_none() || has_sizes(grad, {batch, channels, count}),
          "the gradient has the wrong shape");
  require(
      0 <= interpolation && interpolation < (x.ndim == 4 ? 3 : 2) && 0 <= padding && padding < 3,
      "unknown mode");
  sampling.interpolation = static_cast<Interpolation>(interpolation);
  sampling.padding = static_cast<Padding>(padding);
  sampling.aligned = aligned;
  // Positions are doubles, and an expanded input may have any size.
  if (tiers.first != 1 || x.numel() > int64_t{1} << 48) return nb::none();
  const Result out = upstream.is_none() ? Result{batch, channels, count}
                     : of_grid          ? Result{batch, count, x.ndim - 2}
                                        : Result(x.sizes, x.sizes + x.ndim);
  bool decided = false;
  run_kernel(8.0 * batch * channels * count, [&] {
    decided = upstream.is_none()
                  ? sample_grid(sampling, out.data)
                  : (of_grid ? grid_gradient : input_gradient)(sampling, grad, out.data);
  });
  return decided ? out.tensor : nb::none();
}

nb::object distances(nb::handle first, nb::handle second, nb::handle weights_tensor) {
  View x, y, weights;
  const bool is_alone = second.is_none(), pulls = !weights_tensor.is_none();
  const nb::object copies[] = {read_floats(first, x, 3, 3, !pulls),
                               read_floats(is_alone ? first : second, y, 3, 3, !pulls),
                               pulls ? read_floats(weights_tensor, weights, 3, 3) : nb::object()};
  const int64_t batch = x.sizes[0], rows = x.sizes[1], columns = y.sizes[1], width = x.sizes[2];
  require(has_sizes(y, {batch, columns, width}) && y.dtype == x.dtype,
          "the two sets of points do not match");
  require(!pulls || has_sizes(weights, {batch, rows, columns}), "the weights have the wrong shape");
  require(!is_alone || batch == 1, "expected a single set of points");
  const double work = static_cast<double>(x.numel()) * columns;
  require(work < 0x1p56, "the sum has too many terms");
  const Result out = pulls      ? Result{batch, rows, width}
                     : is_alone ? Result({rows * (rows - 1) / 2}, x.dtype)
                                : Result({batch, rows, columns}, x.dtype);
  bool any_undecided = false;
  run_kernel(work, [&] {
    any_undecided = pulls ? estimate_pulls(x, y, weights, out.data)
                          : estimate_distances(x, y, is_alone, reinterpret_cast<char*>(out.data));
  });
  return nb::make_tuple(out.tensor, any_undecided);
}

}  // namespace

void bind_geometry(nb::module_& module) {
  module.def("grid_sample", grid_sample, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg());
  module.def("distances", distances, nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace samebits
