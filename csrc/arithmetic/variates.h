// Turns random words into uniform, exponential and normal variates, as docs/random.md defines them.
//
// T is float or double, and W a lane of unsigned words of the same width. Each operation below is
// one IEEE step, and their order is part of the contract. None is an fma, which some processors
// lack.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// The word read in two's complement, rounded to nearest even.
SB_INLINE float signed_value(uint32_t word) { return static_cast<float>(bit_cast<int32_t>(word)); }
SB_INLINE double signed_value(uint64_t word) {
  return static_cast<double>(bit_cast<int64_t>(word));
}

template <class T>
struct Variates {
  using Word = decltype(to_bits(T{}));
  static constexpr int kWidth = 8 * sizeof(T);
  static constexpr int kFraction = kWidth == 32 ? 23 : 52;
  static constexpr int kBias = kWidth == 32 ? 127 : 1023;
  static constexpr T kWordUnit = kWidth == 32 ? 0x1p-32 : 0x1p-64;
  static constexpr T kBinade = Word{1} << kFraction;

  // The degree in x^2 of the Taylor series. Relative to the sum, the first term left out is below
  //   for cos x and sin x / x, |x| <= pi/4:   3.5e-8 at degree 4, and 5e-21 at degree 9;
  //   for atanh x / x, |x| <= 3 - sqrt 8:     2.1e-9 at degree 4, and 2.4e-17 at degree 9,
  // which is less than the unit roundoff: 6e-8 for float, and 1.1e-16 for double.
  static constexpr int kDegree = kWidth == 32 ? 4 : 9;

  // The sum of y^k / (2k + 1) from k = K on, by Horner's rule.
  template <int K = 0, class F>
  SB_INLINE static F atanh_series(F y) {
    constexpr T coefficient = static_cast<T>(1.0 / (2 * K + 1));
    if constexpr (K == kDegree) {
      return coefficient;
    } else {
      return atanh_series<K + 1>(y) * y + coefficient;
    }
  }

  // The sum of y^k / (N + 2k)!, where Factorial is N!. Factorials up to 22! are exact as doubles.
  template <int N, uint64_t Factorial = 1, class F>
  SB_INLINE static F circular_series(F y) {
    constexpr T coefficient = static_cast<T>(1.0 / static_cast<double>(Factorial));
    if constexpr (N / 2 == kDegree) {
      return coefficient;
    } else {
      return circular_series<N + 2, Factorial*(N + 1) * (N + 2)>(y) * y + coefficient;
    }
  }

  // In [0, 1), from as many leading bits as T holds.
  template <class W>
  SB_INLINE static auto uniform(W word) {
    return signed_value(word >> (kWidth - kFraction - 1)) * (T(0.5) / kBinade);
  }

  // -log u for u = (word + 1/2) / 2^kWidth. It is positive and finite.
  template <class W>
  SB_INLINE static auto exponential(W word) {
    using F = decltype(signed_value(word));
    // The distance of u from 0 or from 1, whichever is nearer, keeps both tails precise.
    const F distance = (signed_value(word) + T(0.5)) * kWordUnit;
    const F u = select(distance < T(0), distance + T(1), distance);
    // u = m / 2^k, with m in [sqrt(1/2), sqrt 2).
    const Word root_half = to_bits(static_cast<T>(0x1.6a09e667f3bcdp-1));
    const W shifted = to_bits(u) + (to_bits(T(1)) - root_half);
    const F m = from_bits((shifted & ((Word{1} << kFraction) - 1)) + root_half);
    const F k = (kBinade + kBias) - from_bits((shifted >> kFraction) | to_bits(kBinade));
    // log(1 + f) = 2 atanh(f / (2 + f)).
    const F f = select(k == T(0), distance, m - T(1));
    const F s = f / (f + T(2));
    return k * static_cast<T>(0x1.62e42fefa39efp-1) - (s + s) * atanh_series(s * s);
  }

  // A point on the unit circle, on neither axis. The two leading bits choose the quarter.
  template <class W, class F>
  SB_INLINE static void direction(W word, F& x, F& y) {
    constexpr Word kSign = Word{1} << (kWidth - 1);
    constexpr T kRadians = static_cast<T>(0x1.921fb54442d18p0) * kWordUnit;
    const F angle = signed_value((word << 2) | Word{2}) * kRadians;
    const F minus_square = -(angle * angle);
    const F cosine = circular_series<0>(minus_square);
    const F sine = circular_series<1>(minus_square) * angle;
    const auto straight = (word & (kSign >> 1)) == Word{0};
    x = from_bits(to_bits(select(straight, cosine, sine)) ^ (word & kSign));
    y = from_bits(to_bits(select(straight, sine, cosine)) ^ (word & kSign));
  }

  // Times an independent direction, it is a pair of independent standard normals (Box and Muller).
  template <class W>
  SB_INLINE static auto radius(W word) {
    return sqrt(exponential(word) * T(2));
  }

  template <class W>
  SB_INLINE static auto cauchy(W word) {
    decltype(signed_value(word)) x, y;
    direction(word, x, y);
    return y / x;
  }
};

}  // namespace samebits
