// The steps of a formula that IEEE 754 makes the same everywhere, for lanes V of float or double T.
// Truth values are 1 and 0.
#pragma once

#include "arithmetic/error_free.h"
#include "arithmetic/rounding.h"

namespace samebits {

template <class V, class Mask>
SB_INLINE V truth(Mask condition) {
  return select(condition, V(1), V(0));
}

// NaN wins, and -0 is below +0: of two equal values, only zeros differ in bits.
template <class V>
SB_INLINE V maximum(V a, V b) {
  return select(a == b, from_bits(to_bits(a) & to_bits(b)), select((a > b) | (a != a), a, b));
}

template <class V>
SB_INLINE V minimum(V a, V b) {
  return select(a == b, from_bits(to_bits(a) | to_bits(b)), select((a < b) | (a != a), a, b));
}

// Processors disagree on the sign of a NaN, so it reads as positive.
template <class V>
SB_INLINE V with_sign_of(V x, V sign) {
  return select(sign == sign, copysign(x, sign), abs(x));
}

// Ties go to even. From `integers` on, T has no fraction bits, so adding it rounds.
template <class T, class V>
SB_INLINE V nearest_integer(V x) {
  const V integers = T(sizeof(T) == 4 ? 0x1p23 : 0x1p52);
  return select(abs(x) < integers, copysign((abs(x) + integers) - integers, x), x);
}

template <class T, class V>
SB_INLINE V floor_of(V x) {
  const V nearest = nearest_integer<T>(x);
  return select(nearest > x, nearest - V(1), nearest);
}

// a * b + c for floats held as doubles, rounded once to a 16-bit dtype. The product is exact and
// nothing can overflow or underflow. An inexact sum is moved to whichever of the two doubles
// around the true value is odd, and no rounding boundary of a shorter format is odd.
template <class V>
SB_INLINE V fma_rounded_to(V a, V b, V c, Dtype dtype) {
  const DoubleDouble<V> sum = two_sum(a * b, c);
  const auto bits = to_bits(sum.hi);
  const auto toward_zero = bits - ((bits ^ to_bits(sum.lo)) >> 63);
  return round_to(select(abs(sum.lo) > V(0), from_bits(toward_zero | 1u), sum.hi), dtype);
}

}  // namespace samebits
