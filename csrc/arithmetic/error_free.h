// Sums and products of two doubles, with the rounding error kept.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// The same, given that a is zero or its exponent is at least b's (Dekker).
template <class V>
SB_INLINE DoubleDouble<V> fast_two_sum(V a, V b) {
  const V hi = a + b;
  return {hi, b - (hi - a)};
}

// hi + lo == a * b if hi is finite and |hi| >= 2^-968; below that, within 2^-1075.
template <class V>
SB_INLINE DoubleDouble<V> two_product(V a, V b) {
  const V hi = a * b;
  return {hi, fma(a, b, -hi)};
}

}  // namespace samebits
