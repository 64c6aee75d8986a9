// The checks and shape work of sums by index.
#include <algorithm>
#include <vector>

#include "cpu/scatter/scatter.h"
#include "python/sums/call.h"

namespace samebits {
namespace {

using namespace sums;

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

}  // namespace

void bind_scatters(nb::module_& module) {
  define(module, "scatter_total", scatter_total);
  module.def("add_at", add_at);
  module.def("segment_total", segment_total, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
}

}  // namespace samebits
