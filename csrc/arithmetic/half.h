// The bit patterns of bfloat16 and float16, held in the low half of a 32-bit word W.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

template <class W>
SB_INLINE auto decode_bfloat16(W bits) {
  return from_bits(bits << 16);
}

// Rounds to nearest even. A carry out of the significand gives the next binade, or infinity.
template <class F>
SB_INLINE auto encode_bfloat16(F x) {
  const auto bits = to_bits(x);
  return select(x == x, (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16, decltype(bits)(0x7fc0u));
}

template <class W>
SB_INLINE auto decode_float16(W bits) {
  const W magnitude = (bits & 0x7fffu) << 13;
  const W normal = magnitude + (112u << 23);  // the exponent biases differ by 112
  // A subnormal is read as 2^-14 * (1 + fraction), and the leading one is taken away again.
  const W subnormal = to_bits(from_bits(magnitude + (113u << 23)) - 0x1p-14f);
  const W finite = select(magnitude < (1u << 23), subnormal, normal);
  return from_bits(select(magnitude >= (31u << 23), magnitude | (255u << 23), finite) |
                   ((bits & 0x8000u) << 16));
}

// Rounds to nearest even.
template <class F>
SB_INLINE auto encode_float16(F x) {
  using W = decltype(to_bits(x));
  const F magnitude = abs(x);
  const W bits = to_bits(magnitude);
  const W normal = (bits - (112u << 23) + 0xfffu + ((bits >> 13) & 1u)) >> 13;
  // Floats next to 0.5 are 2^-24 apart, as the subnormals of float16 are.
  const W subnormal = to_bits(magnitude + 0.5f) - to_bits(0.5f);
  const W finite = select(magnitude < 0x1p-14f, subnormal, normal);
  const W rounded =
      select(magnitude >= 0x1p16f, W(0x7c00u), finite) | ((to_bits(x) >> 16) & 0x8000u);
  return select(x == x, rounded, W(0x7e00u));
}

}  // namespace samebits
