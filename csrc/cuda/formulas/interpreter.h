// The form of a formula that reads its steps from the kernel's parameters, so that one compilation
// serves all. primitives/cuda/formulas/interpreter.py writes them.
#pragma once

#include "arithmetic/lanes.h"

// Compiling this kernel is the user's start-up time, so the functions share their cores.
#undef SB_FUNCTION
#define SB_FUNCTION SB_OUTLINE

#include "cuda/formulas/rows.h"

namespace samebits {
namespace formulas {

// The outline, the stages, and then the segments, each of which ends with Opcode::count. The value
// of a constant takes the word after its instruction.
constexpr int kProgramWords = 288;

struct Instruction {
  Byte opcode, function, dtype, target, a, b, c, unused;
};

#define SB_CASE(name) \
  case Function::name: return Tiers<Function::name>::first(x, y);
SB_INLINE Estimate<double> estimate_any(Function function, double x, double y) {
  switch (function) { SB_FUNCTIONS(SB_CASE) }
  return {not_a_number(), 0};
}
#undef SB_CASE

#define SB_CASE(name) \
  case Function::name: enclosure = Tiers<Function::name>::second(x, y); break;
SB_OUTLINE double from_any_second_tier(Function function, double x, double y, Dtype dtype,
                                       MpfrQueue queue) {
  if (is_outside_domain(function, x)) return not_a_number();
  Enclosure<double> enclosure = {not_a_number()};
  switch (function) { SB_FUNCTIONS(SB_CASE) }
  return round_or_ask(enclosure, function, x, y, dtype, queue);
}
#undef SB_CASE

template <class T>
SB_INLINE T evaluate_any(Function function, T x, T y, Dtype dtype, const MpfrQueue& queue) {
  if constexpr (sizeof(T) == 4) {
    if (float result; round_estimate(estimate_any(function, x, y), dtype, result)) return result;
  }
  return static_cast<T>(from_any_second_tier(function, x, y, dtype, queue));
}

template <class T>
SB_OUTLINE void interpret(const uint64_t* words, T* r, MpfrQueue queue) {
  for (;; ++words) {
    const auto step = bit_cast<Instruction>(*words);
    const auto dtype = static_cast<Dtype>(step.dtype);
    const T a = r[step.a], b = r[step.b];
    T& out = r[step.target];
    switch (static_cast<Opcode>(step.opcode)) {
#define SB_CASE(name, sources) \
  case Opcode::name: out = apply<Opcode::name, T>(a, b, sources == 3 ? r[step.c] : a); break;
      SB_PLAIN_OPCODES(SB_CASE)
#undef SB_CASE
      case Opcode::constant: out = number_in<T>(*++words); break;
      case Opcode::fma: out = fused(a, b, r[step.c], dtype); break;
      case Opcode::fmod: out = static_cast<T>(exact_remainder(a, b)); break;
      case Opcode::narrow: out = narrowed(a, dtype); break;
      case Opcode::function:
        out = evaluate_any(static_cast<Function>(step.function), a, b, dtype, queue);
        break;
      default: return;
    }
  }
}

template <class T>
SB_OUTLINE T load_any(const Strided& x, int64_t offset) {
  T value;
  load<1>(x, x.kind, offset, &value);
  return value;
}

template <class T>
SB_OUTLINE void store_any(const Strided& x, int64_t offset, T value) {
  store<1>(x, x.kind, offset, &value);
}

using Interpreted = Parameters<kProgramWords, kMaxTensors>;
static_assert(sizeof(Interpreted) <= 4096, "no kernel takes more parameters");

template <class Working>
struct Interpreter {
  using T = Working;
  static constexpr int kWidth = 1, kDepth = 1, kTensors = kMaxTensors, kRegisters = kMaxRegisters;
  static constexpr int kUnrolled = 1;

  const Interpreted& p;

  SB_INLINE Outline outline() const { return bit_cast<Outline>(p.words[0]); }
  template <int>
  SB_INLINE void read(int i, int64_t offset, T* to) const {
    *to = load_any<T>(p.tensors[i], offset);
  }
  template <int>
  SB_INLINE void write(int i, int64_t offset, const T* from) const {
    store_any(p.tensors[i], offset, *from);
  }
  template <int>
  SB_INLINE void run(int segment, T (*r)[kRegisters]) const {
    interpret(p.words + segment, *r, p.queue);
  }

  template <class Walker>
  SB_INLINE void walk(Walker& walker) const {
#pragma unroll 1
    for (int i = 1; i <= outline().stage_count; ++i) walker.run(bit_cast<Stage>(p.words[i]));
  }
};

// One kernel for all, since the assembler compiles the functions anew for each kernel.
SB_KERNEL_OF(kBlockThreads, 2, interpreter, Interpreted, p) {
  const Interpreter<float> narrow = {p};
  const Interpreter<double> wide = {p};
  const bool has_rows = narrow.outline().flags & kHasRows;
  if (narrow.outline().flags & kIsWide) return has_rows ? run_rows(wide) : run_elements(wide);
  return has_rows ? run_rows(narrow) : run_elements(narrow);
}

}  // namespace formulas
}  // namespace samebits
