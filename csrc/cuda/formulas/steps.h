// The steps that a device computes in another way than the CPU, with the same results.
#pragma once

#include "arithmetic/big_float.h"
#include "arithmetic/steps.h"

namespace samebits {
namespace formulas {

SB_OUTLINE float fma_beside_tie(float a, float b, float c, Dtype dtype) {
  return static_cast<float>(fma_rounded_to<double>(a, b, c, dtype));
}

// Floats round straight to `dtype`.
template <class T>
SB_INLINE T fused(T a, T b, T c, Dtype dtype) {
  const T nearest = fma(a, b, c);
  if constexpr (sizeof(T) == 4) {
    if (float result; dtype != Dtype::float32) {
      return round_unless_tie(nearest, dtype, result) ? fma_beside_tie(a, b, c, dtype) : result;
    }
  }
  return nearest;
}

template <class T>
SB_INLINE T narrowed(T x, Dtype dtype) {
  return static_cast<T>(round_to<double>(x, dtype));
}

// C's fmod, by long division of the significands. The remainder is representable, and a multiple
// of y's last place, so neither product rounds.
SB_OUTLINE double exact_remainder(double x, double y) {
  if (!(abs(x) < infinity() && abs(y) > 0)) return not_a_number();
  if (abs(x) < abs(y)) return x;
  const Unpacked above = unpack(x), below = unpack(y);
  uint64_t rest = above.significand;
  int gap = above.exponent - below.exponent;
  do {
    const int shift = gap < 11 ? gap : 11;
    rest = (rest << shift) % below.significand;
    gap -= shift;
  } while (gap > 0);
  const int half = below.exponent / 2;
  return copysign(
      static_cast<double>(rest) * power_of_two(half) * power_of_two(below.exponent - half), x);
}

}  // namespace formulas
}  // namespace samebits
