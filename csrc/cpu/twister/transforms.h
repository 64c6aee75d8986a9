// The logarithm, sine and cosine that turn uniform draws into exponential and normal ones.
//
// Each operation is one IEEE step, and their order is part of the contract: see docs/random.md.
// None is an fma, which some processors lack.
#pragma once

#include "arithmetic/error_free.h"
#include "arithmetic/series.h"
#include "cpu/vector.h"

namespace samebits {

// 2 atanh(s) = 2s + s * atanh_tail(s^2), for |s| <= 3 - sqrt 8. This is Taylor's series, whose
// first term left out is 2.1e-9 of the sum.
SB_INLINE Floats atanh_tail(Floats z) {
  return (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z;
}

// The minimax coefficients of Sun's fdlibm, good to 2^-58.45. They are summed in the order of the
// GNU C library's log1p, so that nearly all float64 draws are stock's to the bit.
SB_INLINE Doubles atanh_tail(Doubles z) {
  const Doubles z2 = z * z, z4 = z2 * z2, z6 = z4 * z2;
  return z * 0x1.5555555555593p-1 + z2 * (z * 0x1.2492494229359p-2 + 0x1.999999997fa04p-2) +
         z4 * (z * 0x1.7466496cb03dep-3 + 0x1.c71c51d8e78afp-3) +
         z6 * (z * 0x1.2f112df3e5244p-3 + 0x1.39a09d078c69fp-3);
}

// -log(1 - u) within an ulp, for a uniform draw u, for which 1 - u is exact. It is +0 for 0.
template <class T>
SB_INLINE Vec<T> exponential_of(Vec<T> u) {
  using Word = decltype(to_bits(T{}));
  constexpr bool kWide = sizeof(T) == 8;
  constexpr int kFraction = kWide ? 52 : 23, kBias = kWide ? 1023 : 127;
  constexpr T kBinade = Word{1} << kFraction;
  // log 2 in two parts, of which the first is short enough for its multiples to be exact.
  constexpr T kLogHigh = kWide ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr T kLogLow = static_cast<T>(kWide ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20);
  // 1 - u = (1 + f) / 2^k, where 1 + f is at least this, about sqrt(1/2), and below twice this.
  const Word least = to_bits(T(0x1.6a09ep-1));
  const auto shifted = to_bits(T(1) - u) + (to_bits(T(1)) - least);
  const Vec<T> f = from_bits((shifted & ((Word{1} << kFraction) - 1)) + least) - T(1);
  const Vec<T> k = (kBinade + kBias) - from_bits((shifted >> kFraction) | to_bits(kBinade));
  // log(1 + f) = 2 atanh(s) = f - h + s * (h + tail), where only small terms are rounded.
  const Vec<T> s = f / (f + T(2)), h = f * T(0.5) * f;
  return k * kLogHigh + ((h - (s * (h + atanh_tail(s * s)) - k * kLogLow)) - f);
}

// Of angle - quarters * pi/2. The parts of pi/2 but the last have exact multiples.
SB_INLINE void cos_sin_reduced(Floats angle, Floats quarters, Floats& cosine, Floats& sine) {
  constexpr float kQuarter[] = {0x1.921fbp0f, 0x1.5110bp-22f, 0x1.184698p-44f};
  const Floats x =
      ((angle - quarters * kQuarter[0]) - quarters * kQuarter[1]) - quarters * kQuarter[2];
  const Floats y = -(x * x);
  cosine = circular_series<float, 0>(y);
  sine = circular_series<float, 3, 6>(y) * y * x + x;
}

// The leading terms are carried exactly, so that nearly every result is the correctly rounded one,
// as the C library's is. The generator's state holds a float64 normal, which is then stock's too.
SB_INLINE void cos_sin_reduced(Doubles angle, Doubles quarters, Doubles& cosine, Doubles& sine) {
  constexpr double kQuarter[] = {0x1.921fb54442d18p0, 0x1.1a62633145c08p-54,
                                 -0x1.1f1976b7ed8fcp-106};
  const auto [x, low] = two_sum(angle - quarters * kQuarter[0], -(quarters * kQuarter[1]));
  // The reduced angle is a + b, where a is a multiple of 2^-16, so that its cube is exact.
  const Doubles a = (x + 0x1.8p36) - 0x1.8p36;
  const Doubles b = (x - a) + (low - quarters * kQuarter[2]);
  const Doubles z = x * x, z2 = z * z, square_rest = b * (a + x);
  cosine = (1.0 - a * a * 0.5) + (z2 * circular_series<double, 4, 24>(-z) - square_rest * 0.5);
  const Doubles cube = a * a * a, sixth = cube * (1.0 / 6);
  const Doubles cube_rest = ((cube - sixth * 4.0) - sixth * 2.0) + (a * square_rest + b * z);
  const auto [head, tail] = fast_two_sum(a, -sixth);
  const Doubles series = x * z2 * circular_series<double, 5, 120>(-z);
  sine = head + (tail + (b + (series - cube_rest * (1.0 / 6))));
}

// The cosine and sine of 2 pi u, where the angle is first rounded to T, as stock rounds it.
template <class T>
SB_INLINE void direction_of(Vec<T> u, Vec<T>& x, Vec<T>& y) {
  using Word = decltype(to_bits(T{}));
  constexpr int kWidth = 8 * sizeof(T);
  constexpr Word kSign = Word{1} << (kWidth - 1);
  constexpr T kIntegers = kWidth == 64 ? 0x1p52 : 0x1p23;  // adding it rounds to an integer
  const Vec<T> shifted = u * T(4) + kIntegers;
  Vec<T> cosine, sine;
  cos_sin_reduced(u * static_cast<T>(0x1.921fb54442d18p2), shifted - kIntegers, cosine, sine);
  const auto quarters = to_bits(shifted);
  const auto is_even = (quarters & Word{1}) == Word{0};
  const auto sign = [&](Word turn) { return ((quarters + turn) << (kWidth - 2)) & kSign; };
  x = from_bits(to_bits(select(is_even, cosine, sine)) ^ sign(1));
  y = from_bits(to_bits(select(is_even, sine, cosine)) ^ sign(0));
}

}  // namespace samebits
