#include "cpu/random.h"

#include "python/tensor.h"

namespace samebits {
namespace {

constexpr int64_t kOrigin = 0;

void read_contiguous(nb::handle tensor, View& view) {
  read_view(tensor, view);
  int64_t stride = 1;
  for (int d = view.ndim - 1; d >= 0 && view.numel() > 0; stride *= view.sizes[d--]) {
    require(view.sizes[d] == 1 || view.strides[d] == stride, "expected a contiguous tensor");
  }
}

// Without `starts`, the tensor is one row that begins at position 0.
Rows read_rows(nb::handle tensor, nb::handle starts = nb::none()) {
  View out, first;
  read_contiguous(tensor, out);
  if (starts.is_none() || out.numel() == 0) return {out.data, out.dtype, 1, out.numel(), &kOrigin};
  read_contiguous(starts, first);
  const int64_t count = first.numel();
  require(first.dtype == Dtype::int64 && count > 0 && out.numel() % count == 0,
          "expected one int64 start for each row");
  require(!may_share_memory(out, first), "the starts must not share memory with the result");
  const auto* positions = reinterpret_cast<const int64_t*>(first.data);
  for (int64_t i = 0; i < count; ++i) {
    require(0 <= positions[i] && positions[i] < kPositions, "a position is outside the stream");
  }
  return {out.data, out.dtype, count, out.numel() / count, positions};
}

double work_of(const Rows& rows) { return 2.0 * rows.count * rows.length + 64.0 * rows.count; }

void fill(nb::handle out, uint64_t key, uint64_t stream, int code, double a, double b,
          nb::handle starts) {
  require(0 <= code && code <= static_cast<int>(Distribution::threshold), "unknown distribution");
  const Distribution distribution = static_cast<Distribution>(code);
  const Rows rows = read_rows(out, starts);
  if (distribution == Distribution::bernoulli) {
    require(0 <= a && a <= 1, "a probability must be between 0 and 1");
  } else {
    require(is_float(rows.dtype), "expected a floating-point tensor");
  }
  run_kernel(work_of(rows), [&] { draw(rows, {key, stream}, distribution, a, b); });
}

void fill_integers(nb::handle out, uint64_t key, uint64_t low, uint64_t span) {
  const Rows rows = read_rows(out);
  require(!is_float(rows.dtype), "expected an integer tensor");
  run_kernel(work_of(rows), [&] { draw_integers(rows, key, low, span); });
}

void fill_permutation(nb::handle out, uint64_t key) {
  const Rows rows = read_rows(out);
  require(rows.dtype == Dtype::int64, "expected an int64 tensor");
  run_kernel(work_of(rows),
             [&] { draw_permutation(reinterpret_cast<int64_t*>(rows.data), rows.length, key); });
}

}  // namespace

void bind_random(nb::module_& module) {
  module.def("draw", fill, nb::arg("out"), nb::arg("key"), nb::arg("stream"),
             nb::arg("distribution"), nb::arg("a"), nb::arg("b"), nb::arg("starts").none());
  module.def("draw_integers", fill_integers);
  module.def("draw_permutation", fill_permutation);
}

}  // namespace samebits
