// The functions of primitives/cpu/indices.py, which documents them.
#include <algorithm>

#include "cpu/scratch.h"
#include "cpu/sums/axes.h"
#include "python/tensor.h"

namespace samebits {
namespace {

nb::object index_extremes(nb::handle tensor) {
  View view;
  const nb::object copy = read_input(tensor, view);
  require(view.dtype == Dtype::int64 && view.numel() > 0, "expected some int64 indices");
  Axes axes;
  for (int d = view.ndim - 1; d >= 0; --d) {
    if (view.strides[d] != 0) axes.add_outer({view.sizes[d], {{view.strides[d]}}});
  }
  axes.arrange([](const Axis& axis) { return axis.step[kA]; });
  const int64_t *const data = reinterpret_cast<const int64_t*>(view.data), step = axes[0].step[kA];
  int64_t low = *data, high = *data;
  run_kernel(axes.size(), [&] {
    for_each_run(axes, 0, axes.size(), axes.size(), [&](const Offsets& at, int64_t count) {
      int64_t least = low, most = high;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = data[at[kA] + i * step];
        least = std::min(least, index), most = std::max(most, index);
      }
      low = least, high = most;
    });
  });
  return nb::make_tuple(low, high);
}

nb::object last_writers(nb::handle tensor, int64_t size) {
  View view, out;
  const nb::object copy = read_input(tensor, view);
  require(view.dtype == Dtype::int64 && view.ndim == 1, "expected a 1-D int64 tensor of indices");
  require(size >= 0, "the size is negative");
  const int64_t *const data = reinterpret_cast<const int64_t*>(view.data), step = view.strides[0];
  out.dtype = Dtype::int64, out.ndim = 1, out.sizes[0] = view.sizes[0], out.strides[0] = 1;
  const nb::object result = allocate(out);
  int64_t* const last = reinterpret_cast<int64_t*>(out.data);
  const Scratch<int64_t> table(size);  // only what is named is written or read
  bool repeats = false;
  run_kernel(view.sizes[0], [&] {
    const int64_t count = view.sizes[0];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = last[i] = data[i * step];
      require(0 <= position && position < size, "an index is out of bounds");
      table[position] = i;
    }
    for (int64_t i = 0; i < count; ++i) repeats |= (last[i] = table[last[i]]) != i;
  });
  return repeats ? result : nb::none();
}

}  // namespace

void bind_indices(nb::module_& module) {
  module.def("index_extremes", index_extremes);
  module.def("last_writers", last_writers);
}

}  // namespace samebits
