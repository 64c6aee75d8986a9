// The steps that a device computes in another way than the CPU, with the same results.
#pragma once

#include "arithmetic/remainder.h"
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

}  // namespace formulas
}  // namespace samebits
