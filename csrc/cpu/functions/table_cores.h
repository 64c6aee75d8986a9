// Tier 1 for float64 is the formulas of tier 2 on lanes of the type Quick, for which a table and a
// short series stand in for four of the cores. They give balls of about 2^-65.
//
// In the derivations, a product and a sum count as two roundings, fused or not. Each bound leaves
// a twentieth for the higher orders, and the floor of the radii covers underflow.
#pragma once

#include "arithmetic/functions/cores.h"
#include "arithmetic/functions/estimates.h"
#include "arithmetic/interleaved.h"
#include "cpu/functions/tables.h"
#include "cpu/sums/transpose.h"

namespace samebits {

using Quick = Interleaved<Doubles>;

namespace core {

// In registers: a wide load of narrow stores would wait for them.
SB_INLINE Doubles joined(const Vec<double, 2>* rows) {
#if defined(__AVX512F__)
  const __m256d low = _mm256_set_m128d(rows[1].raw, rows[0].raw);
  const __m256d high = _mm256_set_m128d(rows[3].raw, rows[2].raw);
  return Doubles::of(_mm512_insertf64x4(_mm512_castpd256_pd512(low), high, 1));
#elif defined(__AVX2__)
  return Doubles::of(_mm256_set_m128d(rows[1].raw, rows[0].raw));
#else
  return rows[0];
#endif
}

// For each lane, a row of a table with two columns.
SB_INLINE DoubleDouble<Doubles> row_of(const double* table, Words64 row) {
  using Row = Vec<double, 2>;
  Row even[Doubles::size / 2], odd[Doubles::size / 2];
  for (int i = 0; i < Doubles::size / 2; ++i) {
    even[i] = Row::load(table + 2 * row[2 * i]), odd[i] = Row::load(table + 2 * row[2 * i + 1]);
  }
  const Doubles a = joined(even), b = joined(odd);
  return {interleave<1, 0>(a, b), interleave<1, 1>(a, b)};
}

SB_INLINE DoubleDouble<Quick> row_of(const double* table, Interleaved<Words64> row) {
  const DoubleDouble<Doubles> a = row_of(table, row.first), b = row_of(table, row.second);
  return {{a.hi, b.hi}, {a.lo, b.lo}};
}

// T and tau with 2^(j / 128) = T exp(tau), for an integer j in [-64, 64]; else of some other row.
SB_INLINE DoubleDouble<Quick> power_step(Quick j) {
  return row_of(kPowerSteps, low_bits(min(max(j, Quick(-64.0)), Quick(64.0)) + 64.0) & 255);
}

// With n = 128 k + j steps of log(2) / 128, exp(x) is 2^k T exp(r), where r = head + rest is at
// most 2^-8.5. As |n| < 2^18, the head is exact: a multiple of 2^-61 below 2^-8, or x.hi itself.
// T - 1 is exact too, and zero or larger than T head.
//
// The terms from r^2 on err by 8.6 u: 2 from r, 1 from its square, 1.01 from the series, 0.54 for
// the terms left out, and 4 from the products and sums after it. They are at most 0.501 r^2 and T
// is at most 1.415, which makes 6.1 u r^2. The rest is below 2^-34 |x|, and errs by 7 u, which
// makes 2^-83.6 |x|. The slope of T exp(r) is below 1.42.
template <>
SB_INLINE Exponential<Quick> exp(Ball<Quick> x) {
  constexpr double kSeries[] = {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720};
  const Quick n = nearest_small(x.hi * (128 * kLog2E.hi)), k = nearest_small(n * (1. / 128));
  const auto [t, tau] = power_step(mul_add(k, Quick(-128.0), n));
  const Quick head = mul_add(n, Quick(-kLogStep[0]), x.hi);
  const Quick rest = mul_add(n, Quick(-kLogStep[1]), x.lo + tau);
  const Quick r = head + rest, square = r * r;
  const DoubleDouble<Quick> product = two_product(t, head), sum = fast_two_sum(t - 1.0, product.hi);
  const Quick low = mul_add(t, mul_add(square, horner(kSeries, r), rest), product.lo + sum.lo);
  const Quick linear = mul_add(abs(x.hi), Quick(0x1p-83), 1.5 * x.radius + kRadiusFloor);
  const Quick radius = mul_add(square, Quick(0x1p-50), linear);
  const auto inside = (abs(x.hi) <= 1000.0) & (x.radius <= 0x1p-40);
  return {{two_sum(sum.hi, low), select(inside, radius, Quick(infinity()))}, k};
}

// With x = m 2^k, log x is 128 k + j steps of log(2) / 128, plus log(m T) + tau for the row -j. A
// cubic guesses the j that brings m T = 1 + r closest to 1. It rises from -63.9 to 64.2 over the
// range of m, so the row exists. The head of r is exact, and smaller than a step.
//
// enclosure::pow saturates on the centre alone, even under an infinite radius. That is sound: for
// any other normal x the centre is as accurate or NaN, and a subnormal x reads as a larger one.
//
// The terms from r^2 on err by 7.1 u: 2 from r, 1 from its square, 1.01 from the series, 0.03 for
// the terms left out, and 3 from the product and the sums. They are at most 0.502 r^2, which makes
// 3.6 u r^2. The steps' second part, below 2^-43 |n|, errs by 5 u: 2^-93.6 |n|. The rest and tau
// are below 3.1 u together, and round at most 6 times: 2^-101.7. The slope 1 / m is below 1.42.
template <>
SB_INLINE Ball<Quick> log(Ball<Quick> x, Ball<Quick>, Quick exponent) {
  constexpr double kGuess[] = {185, -96.5, 57};
  constexpr double kSeries[] = {-1. / 2, 1. / 3, -1. / 4, 1. / 5, -1. / 6, 1. / 7, -1. / 8};
  const auto [m, k] = split_normal(x.hi);
  const Quick j = nearest_small((m - 1.0) * horner(kGuess, m - 1.0)), unit = two_to(-k);
  const auto [t, tau] = power_step(-j);
  const Quick n = mul_add(k + exponent, Quick(128.0), j);
  const DoubleDouble<Quick> product = two_product(m, t);
  const Quick head = product.hi - 1.0, rest = mul_add(x.lo * unit, t, product.lo);
  const Quick r = head + rest, square = r * r, spread = x.radius * unit;
  const DoubleDouble<Quick> sum = fast_two_sum(n * kLogStep[0], head);
  const Quick low = mul_add(square, horner(kSeries, r), mul_add(n, Quick(kLogStep[1]), rest + tau));
  const Quick linear = mul_add(abs(n), Quick(0x1p-93), 1.5 * spread + 0x1p-101);
  const Quick radius = mul_add(square, Quick(0x1p-51), linear);
  const auto inside = (x.hi > 0x1p-1000) & (x.hi < 0x1p1000) & (spread <= 0x1p-40) &
                      (abs(r) <= 0x1p-8) & (abs(exponent) <= 1000.0);
  return {two_sum(sum.hi, low + sum.lo), select(inside, radius, Quick(infinity()))};
}

// With x = n pi/128 + r, and S and C the sine and cosine of the first term, sin x is
// S + C r + S (cos r - 1) + C (sin r - r). Below 2^20, |n| < 2^26, so two parts of the step are
// taken off exactly. |r| <= 2^-6.3, and S is zero or larger than that.
//
// The third term is at most |S| r^2 / 2, and errs by 9.6 u: 2 from r, 1 from its square, 1.01 from
// the series, 1.6 for the terms left out, 3 from the products and the sum, and 1 for S.lo. By the
// same count the fourth, at most |r|^3 / 6, errs by 14 u. Both are within 4.8 u r^2 (|S| + |r|).
// The five low parts are each within 1.02 u, and with the table they err by 32 u^2 = 2^-101. The
// steps' third part is below 2^-54.6 |x|, and errs by 8 u: 2^-104.6 |x|.
template <>
SB_INLINE Rotation<Quick> rotation(Quick x) {
  constexpr double kCosine[] = {-1. / 2, 1. / 24, -1. / 720};
  constexpr double kSine[] = {-1. / 6, 1. / 120, -1. / 5040};
  const Quick n = nearest_small(x * (128 * kInversePi.hi));
  const DoubleDouble<Quick> head =
      two_sum(mul_add(n, Quick(-kAngleStep[0]), x), n * -kAngleStep[1]);
  const Quick rest = mul_add(n, Quick(-kAngleStep[2]), head.lo);
  const Quick r = head.hi + rest, square = r * r;
  const Quick even = square * horner(kCosine, square);
  const Quick odd = mul_add(r * square, horner(kSine, square), rest);
  const Quick relative = square * 0x1.8p-51;
  const Quick absolute = select(abs(x) < 0x1p20, (abs(x) + 8.0) * 0x1p-103, Quick(infinity()));
  const auto turned = [&](DoubleDouble<Quick> s, DoubleDouble<Quick> c) -> Ball<Quick> {
    const DoubleDouble<Quick> product = two_product(c.hi, head.hi);
    const DoubleDouble<Quick> sum = fast_two_sum(s.hi, product.hi);
    const Quick lows = mul_add(c.lo, head.hi, s.lo + product.lo) + sum.lo;
    return {two_sum(sum.hi, mul_add(s.hi, even, mul_add(c.hi, odd, lows))),
            mul_add(abs(s.hi) + abs(r), relative, absolute)};
  };
  const DoubleDouble<Quick> sine = row_of(kSineSteps, low_bits(n) & 255);
  const DoubleDouble<Quick> cosine = row_of(kSineSteps, (low_bits(n) + 64) & 255);
  return {turned(sine, cosine), turned(cosine, {-sine.hi, -sine.lo})};
}

// For t in [0, 7], with a radius of at most 2^-40.
//
// With t = a + r for a multiple a of 1/64, erfc(t) is E + D (r + r c), where E and D are its value
// and derivative at a, and c is the sum over n >= 1 of h[n] / (n + 1). The h[n] are the terms of
// the series of exp(-2 a r - r^2): h[n] = (p h[n - 1] + q h[n - 2]) / n, for p = -2 a r and
// q = -2 r^2. The head of r is exact, and D times it is below an eighth of E.
//
// The series is summed at that head. With s = |p| + |q| < 0.11, the sizes of the terms of c add up
// to 0.52 s. The first, p / 2, errs by u s / 2, the others and those left out by 1.5 u s. The last
// sum of c, two products, two more sums and D.lo add 6 u of 0.52 s: so far 5.2 u s |D r|.
//
// The low part of t, below u t, takes the slope D (1 + p + p^2 / 2). That is off by
// (s^3 / 5 + 0.6 |q|) |D|, which adds 2.8 u s |D r|, as 2 t |r| <= s <= 14.1 |r|. Its roundings and
// the change of the slope along it are below 2^-46 |D|, which makes 2^-92.3 E, as t |D| < 101 E.
// The other low parts and the table err by 2^-101 E. The slope is below 1.12 |D|.
SB_INLINE Ball<Quick> tabled_gaussian_tail(Ball<Quick> t) {
  const Quick j = nearest_small(t.hi * 64.0), r = mul_add(j, Quick(-1. / 64), t.hi);
  const DoubleDouble<Quick> tail = row_of(kErfcSteps, low_bits(j) & 511);
  const DoubleDouble<Quick> slope = row_of(kErfcSlopes, low_bits(j) & 511);
  const Quick p = j * (-1. / 32) * r, q = -2.0 * r * r, s = abs(p) - q;
  Quick terms[10] = {1.0, p};  // n! h[n]
#pragma GCC unroll 8
  for (int n = 2; n < 10; ++n) terms[n] = mul_add(p, terms[n - 1], q * (n - 1.0) * terms[n - 2]);
  constexpr double kFactorials[] = {1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800};
  Quick c = 0.0;
#pragma GCC unroll 9
  for (int n = 9; n >= 1; --n) c = mul_add(terms[n], Quick(1 / kFactorials[n]), c);
  const Quick rest =
      mul_add(r, c, t.lo * mul_add(p, mul_add(p, Quick(0.5), Quick(1.0)), Quick(1.0)));
  const DoubleDouble<Quick> product = two_product(slope.hi, r);
  const DoubleDouble<Quick> sum = fast_two_sum(tail.hi, product.hi);
  const Quick lows = mul_add(slope.lo, r, tail.lo + product.lo) + sum.lo;
  const Quick across = mul_add(s * abs(r), Quick(0x1.2p-50), 1.25 * t.radius);
  return {fast_two_sum(sum.hi, mul_add(slope.hi, rest, lows)),
          mul_add(abs(slope.hi), across, tail.hi * 0x1p-92)};
}

SB_OUTLINE Enclosure<Quick> far_gaussian_tail(Ball<Quick> t) { return fitted_gaussian_tail(t); }

template <>
SB_INLINE Enclosure<Quick> gaussian_tail(Ball<Quick> t) {
  const auto inside = (t.hi >= 0.0) & (t.hi <= 7.0) & (t.radius <= 0x1p-40);
  return all(inside) ? Enclosure<Quick>{tabled_gaussian_tail(t)} : far_gaussian_tail(t);
}

}  // namespace core
}  // namespace samebits
