#include "python/device_plan.h"

#include <algorithm>
#include <string>

#include "cpu/elements.h"
#include "cuda/formulas/layout.h"

namespace samebits {
namespace {

using formulas::Access;
using formulas::Strided;

constexpr int64_t kLongestRow = INT32_MAX;
constexpr int64_t kTermsPerThread = 32;  // of a row: its passes then stay in the first-level cache
constexpr int64_t kEnoughThreads = 1 << 16;  // to keep a large device busy

struct Layout {
  formulas::Grid grid;
  Strided tensors[formulas::kMaxTensors];
};

// With 2^(l - 1) < size <= 2^l, the multiplier 2^(31 + l) / size is rounded up by less than 1. That
// adds less than 2^-l <= 1 / size to a quotient, which is too little to reach the next integer.
formulas::Axis axis_of(int64_t size) {
  if (size < 1 || size > INT32_MAX) return {size, 0, 0};
  uint32_t shift = 31;
  while (int64_t{1} << (shift - 31) < size) ++shift;
  return {size, static_cast<uint32_t>(ceil_div(int64_t{1} << shift, size)), shift};
}

// The operands and then the results, with null for a number.
struct Views {
  const View* all[formulas::kMaxTensors];
  int count = 0;
};

// Adds the first `ndim` dimensions as axes, and joins those that every tensor can walk as one.
bool add_axes(Layout& layout, const Views& views, int ndim) {
  formulas::Grid& grid = layout.grid;
  const int first = grid.axis_count;
  for (int d = ndim - 1; d >= 0; --d) {
    const int64_t size = views.all[views.count - 1]->sizes[d];
    if (size == 1) continue;
    const int last = grid.axis_count - 1;
    bool joins = last >= first;
    for (int i = 0; joins && i < views.count; ++i) {
      joins = !views.all[i] ||
              views.all[i]->strides[d] == layout.tensors[i].strides[last] * grid.axes[last].size;
    }
    grid.count *= size;
    if (joins) {
      grid.axes[last].size *= size;
      continue;
    }
    if (grid.axis_count == formulas::kMaxAxes) return false;
    for (int i = 0; i < views.count; ++i) {
      if (views.all[i]) layout.tensors[i].strides[last + 1] = views.all[i]->strides[d];
    }
    grid.axes[grid.axis_count++].size = size;
  }
  if (grid.axis_count == first) grid.axes[grid.axis_count++].size = 1;
  for (int k = 0; k < grid.axis_count; ++k) grid.axes[k] = axis_of(grid.axes[k].size);
  return true;
}

// The elements in a pack: 16 bytes of the widest contiguous tensor, if all such packs are aligned.
int pack_width(const Layout& layout, int count) {
  int64_t widest = 0;
  for (int i = 0; i < count; ++i) {
    const Strided& x = layout.tensors[i];
    if (x.strides[0] == 1) widest = std::max({widest, size_of(x.kind.dtype), int64_t{2}});
  }
  const int64_t width = widest ? 16 / widest : 1;
  int64_t excess = layout.grid.axes[0].size % width;
  for (int i = 0; i < count; ++i) {
    const Strided& x = layout.tensors[i];
    if (x.strides[0] != 1) continue;
    excess |= reinterpret_cast<uintptr_t>(x.data) & (width * size_of(x.kind.dtype) - 1);
    for (int k = 1; k < layout.grid.axis_count; ++k) excess |= x.strides[k] & (width - 1);
  }
  return excess ? 1 : static_cast<int>(width);
}

// The threads that share a row. Where rows lie side by side, one each reads memory in order.
int group_size(const Layout& layout, int width) {
  const int64_t rows = layout.grid.count, length = layout.grid.axes[0].size;
  const Strided& first = layout.tensors[0];
  const bool side_by_side = first.strides[0] > 1 && first.strides[1] == 1;
  int group = 1;
  while (group < formulas::kBlockThreads && group * width < length &&
         (rows < kEnoughThreads / group || (!side_by_side && group * kTermsPerThread < length))) {
    group *= 2;
  }
  return group;
}

// A number, or a 0-dim CPU tensor. An integer is rounded once.
uint64_t word_of_scalar(const JobOperand& operand, bool wide) {
  if (operand.is_number) return word_of(operand.number, wide);
  const DefaultArithmetic arithmetic;
  const auto read = [&](auto value) {
    read_elements(&value, operand.view.data, operand.view.dtype, 0, 1);
    return uint64_t{to_bits(value)};
  };
  return wide ? read(0.0) : read(0.0f);
}

}  // namespace

uint64_t word_of(double number, bool wide) {
  if (wide) return to_bits(number);
  const DefaultArithmetic arithmetic;
  const volatile double opaque = number;  // so that it is rounded in that mode
  const volatile float rounded = static_cast<float>(opaque);
  return to_bits(rounded);
}

void DevicePlan::read_operand(int place, nb::handle tensor, View& view) {
  by_value_[place] = read_view_anywhere(tensor, view) && view.ndim == 0;
  if (!by_value_[place]) claim(tensor, view);
}

void DevicePlan::read_result(nb::handle tensor, View& view) {
  read_view_anywhere(tensor, view);
  claim(tensor, view);
}

void DevicePlan::claim(nb::handle tensor, const View& view) {
  const nb::object device = device_of(tensor);
  if (!device_.is_valid()) device_ = device;
  if (!device.equal(device_)) {
    throw std::runtime_error(
        std::string("Expected all tensors to be on the same device, but found at least two ") +
        "devices, " + nb::str(device_).c_str() + " and " + nb::str(device).c_str() + "!");
  }
  if (!is_aligned(view)) unsupported("an address that is no multiple of the element size");
}

// A result for each row is written by one thread, while others may still be reading.
bool DevicePlan::must_keep(const View& operand, const View& result, bool per_row) {
  if (!may_share_memory(operand, result)) return false;
  overwrites_ = true;
  return keeps_operands_ || per_row;
}

nb::object DevicePlan::allocate(View& view) {
  if (!device_.is_valid()) device_ = nb::module_::import_("torch").attr("device")("cpu");
  return allocate_on(device_, allocator_, view);
}

void DevicePlan::describe(const Program& program, const Job& job, const nb::object* copies) {
  Layout layout{};
  Views views;
  for (int i = 0; i < program.operand_count; ++i) {
    const JobOperand& operand = job.operands[i];
    const bool is_number = operand.is_number || by_value_[i];
    views.all[views.count++] = is_number ? nullptr : &operand.view;
    if (is_number) layout.tensors[i].word = word_of_scalar(operand, job.wide);
  }
  for (int i = 0; i < program.result_count; ++i) views.all[views.count++] = job.results + i;
  for (int i = 0; i < views.count; ++i) {
    if (!views.all[i]) continue;
    layout.tensors[i].data = views.all[i]->data;
    layout.tensors[i].kind = {views.all[i]->dtype, Access::strided};
  }

  // Without a row dimension, each element is a row of its own.
  const bool has_rows = std::any_of(program.steps, program.steps + program.step_count,
                                    [](const Step& step) { return step.per_row; });
  formulas::Grid& grid = layout.grid;
  grid.count = 1, grid.axis_count = has_rows, grid.axes[0].size = 1;
  int ndim = job.results[0].ndim;
  if (has_rows && job.by_rows && ndim > 0) {
    grid.axes[0].size = job.shape.sizes[--ndim];
    for (int i = 0; i < views.count; ++i) {
      const View* view = views.all[i];
      if (view && view->sizes[ndim] > 1) layout.tensors[i].strides[0] = view->strides[ndim];
    }
  }
  if (std::count(job.results[0].sizes, job.results[0].sizes + ndim, 0) > 0) return;
  if (job.in_order || grid.axes[0].size > kLongestRow || !add_axes(layout, views, ndim)) {
    launch = nb::ellipsis();
    return;
  }

  const int width = pack_width(layout, views.count);
  grid.group = has_rows ? group_size(layout, width) : 1;
  char kinds[2 + 2 * formulas::kMaxTensors] = {job.wide, static_cast<char>(width)};
  for (int i = 0; i < views.count; ++i) {
    Strided& x = layout.tensors[i];
    if (views.all[i] && width > 1 && x.strides[0] <= 1) {
      x.kind.access = x.strides[0] == 1 ? Access::packed : Access::repeated;
    }
    kinds[2 + 2 * i] = static_cast<char>(x.kind.dtype);
    kinds[3 + 2 * i] = static_cast<char>(x.kind.access);
  }
  nb::list kept;
  for (int i = 0; i < program.operand_count; ++i) {
    if (copies[i].is_valid()) kept.append(copies[i]);
  }
  launch =
      nb::make_tuple(device_, nb::bytes(kinds, 2 + 2 * views.count),
                     nb::bytes(&layout, sizeof grid + views.count * sizeof(Strided)), grid.count,
                     has_rows ? grid.axes[0].size : 1, grid.group, overwrites_, kept);
}

}  // namespace samebits
