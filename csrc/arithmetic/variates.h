// Turns Philox words into uniform, exponential and normal variates, as docs/random.md defines them.
//
// W is a lane of 64-bit words. Each operation below is one IEEE step in double, and their order is
// part of the contract. None is an fma, which some processors lack.
#pragma once

#include "arithmetic/series.h"

namespace samebits {

// The word read in two's complement, rounded to nearest even.
SB_INLINE double signed_value(uint64_t word) {
  return static_cast<double>(bit_cast<int64_t>(word));
}

namespace variates {

// The sum of y^k / (2k + 1) from k = K to 9, by Horner's rule. For atanh x / x with
// |x| <= 3 - sqrt 8, the first term left out is below 2.4e-17 of the sum.
template <int K = 0, class F>
SB_INLINE F atanh_series(F y) {
  constexpr double coefficient = 1.0 / (2 * K + 1);
  if constexpr (K == 9) {
    return coefficient;
  } else {
    return atanh_series<K + 1>(y) * y + coefficient;
  }
}

// In [0, 1), from the 53 leading bits.
template <class W>
SB_INLINE auto uniform(W word) {
  return signed_value(word >> 11) * 0x1p-53;
}

// -log u for u = (word + 1/2) / 2^64. It is positive and finite.
template <class W>
SB_INLINE auto exponential(W word) {
  using F = decltype(signed_value(word));
  // The distance of u from 0 or from 1, whichever is nearer, keeps both tails precise.
  const F distance = (signed_value(word) + 0.5) * 0x1p-64;
  const F u = select(distance < 0.0, distance + 1.0, distance);
  // u = m / 2^k, with m in [sqrt(1/2), sqrt 2).
  const uint64_t root_half = to_bits(0x1.6a09e667f3bcdp-1);
  const W shifted = to_bits(u) + (to_bits(1.0) - root_half);
  const F m = from_bits((shifted & ((uint64_t{1} << 52) - 1)) + root_half);
  const F k = (0x1p52 + 1023) - from_bits((shifted >> 52) | to_bits(0x1p52));
  // log(1 + f) = 2 atanh(f / (2 + f)).
  const F f = select(k == 0.0, distance, m - 1.0);
  const F s = f / (f + 2.0);
  return k * 0x1.62e42fefa39efp-1 - (s + s) * atanh_series(s * s);
}

template <class W>
SB_INLINE auto radius(W word) {
  return sqrt(exponential(word) * 2.0);
}

// A pair of independent standard normals (Box and Muller), from the radius of their first word and
// from their second word, whose two leading bits choose the quarter of the circle.
template <class W, class F>
SB_INLINE void normals(F radius, W word, F& x, F& y) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  const F angle = signed_value((word << 2) | uint64_t{2}) * 0x1.921fb54442d18p-64;
  const F minus_square = -(angle * angle);
  const F cosine = circular_series<double, 0>(minus_square);
  const F sine = circular_series<double, 1>(minus_square) * angle;
  const auto straight = (word & (kSign >> 1)) == uint64_t{0};
  x = from_bits(to_bits(select(straight, cosine, sine)) ^ (word & kSign)) * radius;
  y = from_bits(to_bits(select(straight, sine, cosine)) ^ (word & kSign)) * radius;
}

}  // namespace variates
}  // namespace samebits
