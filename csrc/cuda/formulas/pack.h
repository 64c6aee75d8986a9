// What both forms of a formula have in common, and the kernel for one without row steps.
//
// A form is a class with these members, which the interpreter reads from its parameters and a
// compiled formula has as constants:
//   T, kWidth, kDepth       the working precision; a thread takes kDepth packs of kWidth at a time
//   kTensors, kRegisters    upper bounds
//   kUnrolled               for loops over the tensors: kTensors, or 1 in the interpreter
//   p, outline()            its Parameters and its Outline
//   read<n>, write<n>       move n elements of one of its tensors
//   run<n>(segment, r)      runs steps on the registers r[i] of n elements; operands come first
//   walk(walker)            calls walker.run(stage) for each stage
#pragma once

#include "cuda/formulas/elements.h"
#include "cuda/formulas/functions.h"
#include "cuda/formulas/steps.h"

namespace samebits {
namespace formulas {

using Byte = unsigned char;

constexpr Byte kHasRows = 1 << kMaxResults, kIsWide = 2 * kHasRows;

struct Outline {
  Byte stage_count, operand_count, result_count;
  Byte flags;  // a bit for each result that has one value in a row, then kHasRows and kIsWide
  uint32_t result_registers;  // a byte for each

  SB_INLINE bool is_per_row(int result) const { return flags >> result & 1; }
  SB_INLINE int register_of(int result) const { return result_registers >> 8 * result & 255; }
};

// A segment of steps, and what is done with it. A row step runs it for each element and reduces
// the register `a`, or its product with `b`, into `target`. Opcode::constant runs it once, and
// Opcode::copy for each element, whose results it then writes.
struct Stage {
  Byte action, target, a, b;
  unsigned short operands, segment;  // `operands` has a bit for each that is read
};

constexpr Byte kNoRegister = 255;

template <int kWords, int kTensors>
struct Parameters {
  MpfrQueue queue;
  uint64_t words[kWords];
  Grid grid;
  Strided tensors[kTensors];
};

SB_INLINE int64_t quotient(int64_t n, const Axis& axis) {
  if (n >> 31 != 0) return n / axis.size;
  return static_cast<int64_t>(uint64_t{static_cast<uint32_t>(n)} * axis.multiplier >> axis.shift);
}

// The offsets of the same element in all tensors.
template <class Form>
struct Offsets {
  int64_t of[Form::kTensors];

  // Counts through the axes from `first` on.
  SB_INLINE void locate(const Form& form, int first, int64_t index) {
    const Grid& grid = form.p.grid;
#pragma unroll Form::kUnrolled
    for (int i = 0; i < tensor_count(form); ++i) of[i] = 0;
#pragma unroll 1
    for (int k = first; k + 1 < grid.axis_count; ++k) {
      const int64_t outer = quotient(index, grid.axes[k]);
      advance(form, *this, k, index - outer * grid.axes[k].size);
      index = outer;
    }
    advance(form, *this, grid.axis_count - 1, index);
  }

  SB_INLINE void advance(const Form& form, const Offsets& from, int axis, int64_t count) {
#pragma unroll Form::kUnrolled
    for (int i = 0; i < tensor_count(form); ++i) {
      of[i] = from.of[i] + count * form.p.tensors[i].strides[axis];
    }
  }

  SB_INLINE static int tensor_count(const Form& form) {
    return form.outline().operand_count + form.outline().result_count;
  }
};

// The elements that a thread takes at once: kDepth packs of kWidth neighbours. They are all read
// before any is written.
template <class Form, int kWidth = Form::kWidth, int kDepth = Form::kDepth>
struct Batch {
  using T = typename Form::T;

  Offsets<Form> offsets[kDepth];
  T r[kDepth * kWidth][Form::kRegisters];

  SB_INLINE void run(const Form& form, Stage stage) {
#pragma unroll Form::kUnrolled
    for (int i = 0; i < form.outline().operand_count; ++i) {
      if (!(stage.operands >> i & 1)) continue;
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        T values[kWidth];
        form.template read<kWidth>(i, offsets[k].of[i], values);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) r[k * kWidth + j][i] = values[j];
      }
    }
    form.template run<kDepth * kWidth>(stage.segment, r);
  }

  SB_INLINE void write(const Form& form, int pack) const {
    const Outline outline = form.outline();
#pragma unroll Form::kUnrolled
    for (int i = 0; i < outline.result_count; ++i) {
      if (outline.is_per_row(i)) continue;
      T values[kWidth];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) values[j] = r[pack * kWidth + j][outline.register_of(i)];
      const int place = outline.operand_count + i;
      form.template write<kWidth>(place, offsets[pack].of[place], values);
    }
  }
};

// In place of a pack beyond the end, a thread computes its own first one again.
template <class Form>
struct ElementWalker {
  const Form form;

  SB_INLINE void run(Stage stage) const {
    const int64_t count = form.p.grid.count, gap = kBlockThreads * Form::kWidth;
    const int64_t first = block_index() * Form::kDepth * gap + thread_index() * Form::kWidth;
    if (first >= count) return;
    Batch<Form> batch;
#pragma unroll
    for (int k = 0; k < Form::kDepth; ++k) {
      batch.offsets[k].locate(form, 0, first + k * gap < count ? first + k * gap : first);
    }
    batch.run(form, stage);
#pragma unroll
    for (int k = 0; k < Form::kDepth; ++k) {
      if (first + k * gap < count) batch.write(form, k);
    }
  }
};

template <class Form>
SB_INLINE void run_elements(const Form form) {
  const ElementWalker<Form> walker = {form};
  form.walk(walker);
}

}  // namespace formulas
}  // namespace samebits
