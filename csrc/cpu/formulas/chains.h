// Runs of steps t = (t + c) * x or t = (t + c) * t, for constants c: Horner's rule without an fma,
// and the doubling of an argument. Their values can stay in the processor's registers.
#pragma once

#include <algorithm>

#include "cpu/formulas/program.h"
#include "cpu/vector.h"

namespace samebits {

// A link is an addition and the multiplication after it.
struct Chain {
  static constexpr int kMostLinks = 16;

  int first, last;    // steps
  int start, factor;  // registers; the factor is -1 if it is t itself
  int links;
  int terms[kMostLinks];  // the register of each c
};

// Whether no step after step i reads what the register held before that step.
inline bool dies_at(const Program& program, int i, int reg) {
  while (program.steps[i].target != reg && ++i < program.step_count) {
    const int32_t* sources = program.steps[i].sources;
    if (std::count(sources, sources + 3, reg)) return false;
  }
  return true;
}

// Whether two or more links begin at a step, and no other step reads a value from inside them.
// `uniform` has a bit for each register that holds one value throughout.
inline bool find_chain(const Program& program, int first, uint64_t uniform, Chain& chain) {
  const auto is_inner = [](const Step& step, Opcode opcode) {
    return step.opcode == opcode && !step.per_row && step.result < 0;
  };
  chain.first = first, chain.links = 0;
  for (int i = first; i + 1 < program.step_count && chain.links < Chain::kMostLinks; i += 2) {
    const Step &add = program.steps[i], &multiply = program.steps[i + 1];
    if (!is_inner(add, Opcode::add) || !is_inner(multiply, Opcode::multiply)) break;
    const int side = uniform >> add.sources[1] & 1;
    const int term = add.sources[side], t = add.sources[1 - side];
    const int sum_side = multiply.sources[1] == add.target, other = multiply.sources[1 - sum_side];
    if (!(uniform >> term & 1) || multiply.sources[sum_side] != add.target || other == add.target ||
        !dies_at(program, i + 1, add.target)) {
      break;
    }
    const int factor = other == t ? -1 : other;
    if (chain.links == 0) {
      chain.start = t, chain.factor = factor;
    } else if (t != program.steps[i - 1].target || factor != chain.factor ||
               !dies_at(program, i + 1, t)) {
      break;
    }
    chain.terms[chain.links++] = term, chain.last = i + 1;
  }
  return chain.links >= 2;
}

// Takes kWidth vectors from element i on through all links.
template <int kWidth, bool kHasFactor, class T>
SB_INLINE void run_links(const Chain& chain, const T* const* registers, T* out, int64_t i) {
  using V = Vec<T>;
  V t[kWidth];
#pragma GCC unroll 12
  for (int j = 0; j < kWidth; ++j) t[j] = V::load(registers[chain.start] + i + j * V::size);
  for (int k = 0; k < chain.links; ++k) {
    const V c = V::load(registers[chain.terms[k]]);
#pragma GCC unroll 12
    for (int j = 0; j < kWidth; ++j) {
      t[j] = (t[j] + c) * (kHasFactor ? V::load(registers[chain.factor] + i + j * V::size) : t[j]);
    }
  }
#pragma GCC unroll 12
  for (int j = 0; j < kWidth; ++j) t[j].store(out + i + j * V::size);
}

// `out` may be one of the registers.
template <bool kHasFactor, class T>
void run_chain(const Chain& chain, const T* const* registers, T* out, int64_t count) {
  constexpr int kSize = Vec<T>::size;
  int64_t i = 0;
  // Many vectors at once hide the latency of a link.
  for (; i + 12 * kSize <= count; i += 12 * kSize)
    run_links<12, kHasFactor>(chain, registers, out, i);
  for (; i + 4 * kSize <= count; i += 4 * kSize) run_links<4, kHasFactor>(chain, registers, out, i);
  for (; i + kSize <= count; i += kSize) run_links<1, kHasFactor>(chain, registers, out, i);
  for (; i < count; ++i) {
    T t = registers[chain.start][i];
    for (int k = 0; k < chain.links; ++k) {
      t = (t + *registers[chain.terms[k]]) * (kHasFactor ? registers[chain.factor][i] : t);
    }
    out[i] = t;
  }
}

}  // namespace samebits
