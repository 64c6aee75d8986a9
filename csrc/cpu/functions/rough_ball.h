// The balls of arithmetic/functions/ball.h with a centre of one double, so that a formula written
// over balls is also its own tier 1. It is for float32 arguments, of which nothing underflows.
#pragma once

#include "arithmetic/functions/cores.h"
#include "arithmetic/functions/estimates.h"

namespace samebits {

// A real number within radius * kRadiusSlack of hi. Each operation moves the radii as a ball's
// does, and rounds its centre once. A NaN in either part is no estimate.
template <class V>
struct RoughBall {
  V hi, radius;

  RoughBall() = default;
  SB_INLINE RoughBall(V value) : hi(value), radius(0.0) {}
  SB_INLINE RoughBall(V value, V radius) : hi(value), radius(radius) {}

  SB_INLINE static RoughBall rounded(V value, V radius) {
    return {value, mul_add(abs(value), V(kUnitRoundoff), radius)};
  }
  SB_INLINE static RoughBall constant(DoubleDouble<double> value, double factor = 1) {
    return rounded(value.hi * factor, 0.0);
  }

  SB_INLINE friend RoughBall operator+(RoughBall a, RoughBall b) {
    return rounded(a.hi + b.hi, a.radius + b.radius);
  }
  SB_INLINE friend RoughBall operator-(RoughBall a) { return {-a.hi, a.radius}; }
  SB_INLINE friend RoughBall operator-(RoughBall a, RoughBall b) { return a + -b; }
  SB_INLINE friend RoughBall operator*(RoughBall a, RoughBall b) {
    return rounded(a.hi * b.hi, mul_add(abs(a.hi) + a.radius, b.radius, abs(b.hi) * a.radius));
  }
  SB_INLINE friend RoughBall operator/(RoughBall a, RoughBall b) {
    const V q = a.hi / b.hi, least = max(V(0.0), abs(b.hi) - 2.0 * b.radius);
    return rounded(q, mul_add(abs(q), b.radius, a.radius) / least);
  }
  SB_INLINE friend RoughBall square_root(RoughBall a) {
    const V s = sqrt(a.hi);
    return rounded(s, a.radius / s);
  }

  // The guard leaves a sixteenth of the error for the slack, and for the roundings of its use.
  SB_INLINE Estimate<V> estimate() const {
    return {select(radius < 0x1.ep-33 * abs(hi), hi, V(not_a_number())), 0x1p-32};
  }
};

template <class Mask, class V>
SB_INLINE RoughBall<V> choose(Mask condition, RoughBall<V> yes, RoughBall<V> no) {
  return {select(condition, yes.hi, no.hi), select(condition, yes.radius, no.radius)};
}

// Term i of Horner's rule passes i steps of two roundings and one more sum, and its coefficient
// lacks the low part: (2 i + 2) u of its size, which is largest at the end of the domain.
template <class V, int kCount, int kHead>
SB_FUNCTION RoughBall<V> polynomial(const FinePolynomial<kCount, kHead>& table, RoughBall<V> x) {
  const double reach = max(-table.lower, table.upper);
  V value = 0.0;
  double roundings = 0;
  for (int i = kCount - 1; i >= 0; --i) {
    value = mul_add(value, x.hi, V(table.hi[i]));
    roundings = mul_add(roundings, reach, (2 * i + 2) * abs(table.hi[i]));
  }
  const auto inside = (x.hi >= table.lower) & (x.hi <= table.upper) & (x.radius <= 0x1p-40);
  const V radius = mul_add(x.radius, V(table.slope), V(table.error + roundings * kUnitRoundoff));
  return {value, select(inside, radius, V(infinity()))};
}

}  // namespace samebits
