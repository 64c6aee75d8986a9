// Ball arithmetic in double-double: each number carries a bound on its own error, so a formula
// written over balls needs no error analysis.
#pragma once

#include "arithmetic/error_free.h"
#include "arithmetic/functions/scaling.h"
#include "arithmetic/functions/tables.h"
#include "arithmetic/rounding.h"

namespace samebits {

// Every operation adds this to the radius. It covers all underflow, and keeps radii normal.
constexpr double kRadiusFloor = 0x1p-900;

// Radii are computed in round-to-nearest and from high parts alone, so each operation may make one
// too small by a few u. Thousands of operations stay within this factor, which applies at the end.
constexpr double kRadiusSlack = 1 + 0x1p-10;

// A real number within radius * kRadiusSlack of hi + lo, where |lo| <= u |hi|. Overflow and
// division by a ball around zero leave a part infinite or NaN, and such a ball decides nothing.
template <class V>
struct Ball {
  V hi, lo, radius;

  Ball() = default;
  SB_INLINE Ball(V value) : hi(value), lo(0.0), radius(0.0) {}
  SB_INLINE Ball(DoubleDouble<V> value, V radius) : hi(value.hi), lo(value.lo), radius(radius) {}

  // A constant from tables.h, times a power of two. It errs by u^2.
  SB_INLINE static Ball constant(DoubleDouble<double> value, double factor = 1) {
    return {{value.hi * factor, value.lo * factor}, abs(value.hi * factor) * 0x1p-104};
  }

  // Only the two sums of low parts round.
  SB_INLINE friend Ball operator+(Ball a, Ball b) {
    const DoubleDouble<V> high = two_sum(a.hi, b.hi);
    const V low = a.lo + b.lo, rest = high.lo + low;
    const V rounding = mul_add(abs(low) + abs(rest), V(kUnitRoundoff), V(kRadiusFloor));
    return {two_sum(high.hi, rest), a.radius + b.radius + rounding};
  }
  SB_INLINE friend Ball operator-(Ball a) { return {{-a.hi, -a.lo}, a.radius}; }
  SB_INLINE friend Ball operator-(Ball a, Ball b) { return a + -b; }

  // In units of u^2: 1 for the dropped a.lo b.lo, 1 for each cross product, and 2 and 3 for the
  // sums. Errors d in a and e in b move the product by (a + d) e + b d.
  SB_INLINE friend Ball operator*(Ball a, Ball b) {
    const DoubleDouble<V> high = two_product(a.hi, b.hi);
    const V rest = mul_add(a.hi, b.lo, mul_add(a.lo, b.hi, high.lo));
    const V radius = mul_add(abs(a.hi) + a.radius, b.radius, own_error(high.hi));
    return {fast_two_sum(high.hi, rest), mul_add(abs(b.hi), a.radius, radius)};
  }

  // The remainder of q is exact. In units of u^2: 2, 1 and 3 for the rest of the numerator, 3 for
  // dividing it, and 3 for leaving b.lo out of that divisor. Errors d in a and e in b move the
  // quotient by (d - q e) / (b + e), and twice the radius bounds e with room for its slack.
  SB_INLINE friend Ball operator/(Ball a, Ball b) {
    const V q = a.hi / b.hi;
    const V rest = mul_add(-q, b.lo, fma(-q, b.hi, a.hi) + a.lo) / b.hi;
    const V least = max(V(0.0), abs(b.hi) - 2.0 * b.radius);
    const V radius = mul_add(abs(q), b.radius, a.radius + kRadiusFloor) / least;
    return {fast_two_sum(q, rest), radius + own_error(q)};
  }

  // For a number that is not negative. One Newton step from s errs by less than 6 u^2, and
  // |sqrt x - sqrt y| <= |x - y| / sqrt y. Below s = 2^-450 the radius alone exceeds both roots.
  SB_INLINE friend Ball square_root(Ball a) {
    const V s = sqrt(a.hi), divisor = max(V(0x1p-450), s);
    const V rest = (fma(-s, s, a.hi) + a.lo) / (2.0 * divisor);
    return {fast_two_sum(s, rest), (a.radius + kRadiusFloor) / divisor + own_error(s)};
  }

  // 64 u^2, which bounds each count above.
  SB_INLINE static V own_error(V result) {
    return mul_add(abs(result), V(0x1p-100), V(kRadiusFloor));
  }
};

template <class Mask, class V>
SB_INLINE Ball<V> choose(Mask condition, Ball<V> yes, Ball<V> no) {
  return {{select(condition, yes.hi, no.hi), select(condition, yes.lo, no.lo)},
          select(condition, yes.radius, no.radius)};
}

template <class V>
SB_INLINE Ball<V> exact_sum(V a, V b) {
  return {two_sum(a, b), 0.0};
}

template <class V>
SB_INLINE Ball<V> widened(Ball<V> a, V error) {
  return {{a.hi, a.lo}, a.radius + error};
}

template <class V>
SB_INLINE Ball<V> times_sign(Ball<V> a, V sign) {
  return {{times_sign(a.hi, sign), times_sign(a.lo, sign)}, a.radius};
}

template <class V>
SB_INLINE Ball<V> scale(Ball<V> a, V exponent) {
  return {{scale(a.hi, exponent), scale(a.lo, exponent)}, scale(a.radius, exponent) + kRadiusFloor};
}

// The function that a table stands for; its radius is infinite outside the table's domain.
//
// The generator adds two rounding terms to the table's error. The tail is Horner's rule at x.hi,
// with 3 u a step: two roundings, and x.lo left out. The head, of h steps, keeps each step's errors
// in `low`. With S the sum of the sizes of the terms so far, a step adds four parts of at most u S,
// so |low| <= 4 h u S, and it makes six roundings and drops low * x.lo: 28 h^2 u^2 S in all.
template <class V, int kCount, int kHead>
SB_FUNCTION Ball<V> polynomial(const FinePolynomial<kCount, kHead>& table, Ball<V> x) {
  V high = table.hi[kCount - 1], low = 0.0;
  for (int i = kCount - 2; i >= kHead; --i) high = mul_add(high, x.hi, V(table.hi[i]));
  for (int i = kHead - 1; i >= 0; --i) {
    const DoubleDouble<V> product = two_product(high, x.hi);
    const DoubleDouble<V> sum = two_sum(product.hi, V(table.hi[i]));
    low = mul_add(low, x.hi, mul_add(high, x.lo, product.lo + table.lo[i]) + sum.lo);
    high = sum.hi;
  }
  const auto inside = (x.hi >= table.lower) & (x.hi <= table.upper) & (x.radius <= 0x1p-60);
  const V radius = mul_add(x.radius, V(table.slope), V(table.error));
  return {two_sum(high, low), select(inside, radius, V(infinity()))};
}

// ball 2^exponent, which reaches past both ends of double. With radius zero, hi may be any double,
// NaN included, and the true value rounds as hi + lo does. Unless it is zero or the exponent is,
// |hi| >= 2^-900.
template <class V>
struct Enclosure {
  Ball<V> ball;
  V exponent = 0.0;
};

template <class Mask, class V>
SB_INLINE Enclosure<V> choose(Mask condition, Enclosure<V> yes, Enclosure<V> no) {
  return {choose(condition, yes.ball, no.ball), select(condition, yes.exponent, no.exponent)};
}

// (hi + lo) 2^exponent, rounded once.
template <class V>
SB_INLINE V round_sum(V hi, V lo, V exponent, Dtype dtype) {
  const DoubleDouble<V> sum = two_sum(hi, lo);
  hi = select(lo == 0.0, hi, sum.hi);
  lo = times_sign(select(lo == 0.0, lo, sum.lo), hi);  // positive where the sum is beyond hi
  if (dtype != Dtype::float64) {
    // Rounding to odd first makes the second rounding harmless.
    const auto bits = to_bits(hi);
    const V odd = select(lo > 0.0, from_bits(bits | uint64_t{1}),
                         from_bits((bits - uint64_t{1}) | uint64_t{1}));
    return round_to(scale(select(abs(lo) > 0.0, odd, hi), exponent), dtype);
  }
  const V result = scale(hi, exponent);
  if (!any((abs(result) <= 0x1p-1022) & (abs(lo) > 0.0))) return result;
  // A subnormal result was rounded twice. That matters only if hi was a tie, and lo points away
  // from the even neighbour.
  const V dropped = hi - scale(result, -exponent), outward = times_sign(dropped, hi);
  const auto tie = abs(scale(dropped, exponent + 1075.0)) == 1.0;
  const auto away = ((outward > 0.0) & (lo > 0.0)) | ((outward < 0.0) & (lo < 0.0));
  return select(tie & away, scale(hi + dropped, exponent), result);
}

// Rounds the enclosure into `result`, and tells whether all of it rounds to those bits. The term
// in |lo| makes up for rounding lo +- radius.
template <class V>
SB_INLINE auto rounds_alike(Enclosure<V> enclosure, Dtype dtype, V& result)
    -> decltype(result == result) {
  const Ball<V> ball = enclosure.ball;
  const auto exact = ball.radius == 0.0;
  const V radius = select(exact, ball.radius, ball.radius * kRadiusSlack + abs(ball.lo) * 0x1p-52);
  const auto normal =
      (abs(ball.hi) > 0x1p-100) & (abs(ball.hi) < 0x1p100) & (abs(enclosure.exponent) < 900.0);
  if (dtype == Dtype::float64 && all(normal)) {  // the sums round, and scaling them is exact
    const V lower = ball.hi + (ball.lo - radius);
    result = lower * two_to(enclosure.exponent);
    return lower == ball.hi + (ball.lo + radius);
  }
  result = round_sum(ball.hi, ball.lo - radius, enclosure.exponent, dtype);
  const V upper = round_sum(ball.hi, ball.lo + radius, enclosure.exponent, dtype);
  const auto sound = (radius < infinity()) & (abs(ball.hi) < infinity());
  return exact | (sound & (to_bits(result) == to_bits(upper)));
}

}  // namespace samebits
