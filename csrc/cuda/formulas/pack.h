// What both forms of a formula have in common, and the kernel for one without row steps.
//
// A form is a class with these members, which the interpreter reads from its parameters and a
// compiled formula has as constants:
//   T, kWidth, kDepth       the working precision; a thread takes kDepth packs of kWidth at a time
//   kTensors, kRegisters    upper bounds
//   kUnrolled               for loops over the tensors: kTensors, or 1 in the interpreter
//   p                       its Parameters
//   outline()
//   read<n>, write<n>       move n elements of one of its tensors
//   run(segment, r)         runs a list of steps on the registers r, of which the first are
//   operands walk(walker)            calls walker.run(stage) for each stage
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
  Mailbox mailbox;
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

// Neighbouring elements of all tensors. They are all read before any is written.
template <class Form, int kWidth = Form::kWidth>
struct Pack {
  using T = typename Form::T;

  Offsets<Form> offsets;
  T values[Form::kTensors][kWidth];

  SB_INLINE void read(const Form& form, Stage stage) {
#pragma unroll Form::kUnrolled
    for (int i = 0; i < form.outline().operand_count; ++i) {
      if (stage.operands >> i & 1) {
        form.template read<kWidth>(i, offsets.of[i], values[i]);
      }
    }
  }

  SB_INLINE void run(const Form& form, Stage stage, int element, T* r) const {
#pragma unroll Form::kUnrolled
    for (int i = 0; i < form.outline().operand_count; ++i) {
      if (stage.operands >> i & 1) r[i] = values[i][element];
    }
    form.run(stage.segment, r);
  }

  SB_INLINE void write(const Form& form, Stage stage, T* r) {
    const int first = form.outline().operand_count, count = form.outline().result_count;
#pragma unroll
    for (int element = 0; element < kWidth; ++element) {
      run(form, stage, element, r);
#pragma unroll Form::kUnrolled
      for (int i = 0; i < count; ++i) {
        if (form.outline().is_per_row(i)) continue;
        values[first + i][element] = r[form.outline().register_of(i)];
      }
    }
#pragma unroll Form::kUnrolled
    for (int i = first; i < first + count; ++i) {
      if (form.outline().is_per_row(i - first)) continue;
      form.template write<kWidth>(i, offsets.of[i], values[i]);
    }
  }
};

// A thread's loads are all under way before it computes. For a pack beyond the end, it reads its
// own first one again.
template <class Form>
struct ElementWalker {
  const Form form;

  SB_INLINE void run(Stage stage) const {
    const int64_t count = form.p.grid.count, gap = kBlockThreads * Form::kWidth;
    const int64_t first = block_index() * Form::kDepth * gap + thread_index() * Form::kWidth;
    if (first >= count) return;
    Pack<Form> packs[Form::kDepth];
#pragma unroll
    for (int k = 0; k < Form::kDepth; ++k) {
      packs[k].offsets.locate(form, 0, first + k * gap < count ? first + k * gap : first);
    }
#pragma unroll
    for (int k = 0; k < Form::kDepth; ++k) packs[k].read(form, stage);
    typename Form::T r[Form::kRegisters];
#pragma unroll
    for (int k = 0; k < Form::kDepth; ++k) {
      if (first + k * gap < count) packs[k].write(form, stage, r);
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
