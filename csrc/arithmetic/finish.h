// From an estimate of a sum to the rounded result, or to the knowledge that it is undecided.
#pragma once

#include "arithmetic/compensated.h"
#include "arithmetic/rounding.h"

namespace samebits {

// The result is (alpha * sum + beta * bias) / divisor, or its square root, rounded to `dtype`.
// The divisor is a whole number.
struct Finish {
  double alpha = 1;
  double beta = 0;  // zero: there is no bias
  bool divides = false;
  bool root = false;
  Dtype dtype = Dtype::float32;

  // Whether plain double arithmetic can neither overflow nor underflow here, given a sum of
  // products of float32 values, which is zero or between 2^-298 and 2^320 in size.
  SB_INLINE bool is_moderate() const { return is_moderate(alpha) && is_moderate(beta); }

 private:
  SB_INLINE static bool is_moderate(double x) {
    return x == 0 || (abs(x) >= 0x1p-200 && abs(x) <= 0x1p200);
  }
};

// The numerator in plain double arithmetic. Where nothing can overflow, an infinity or a NaN here
// is the result.
template <class V>
SB_INLINE V plain_numerator(const Finish& finish, V sum, V bias) {
  return V(finish.alpha) * sum + (finish.beta != 0 ? V(finish.beta) * bias : V(0.0));
}

// The result if it is infinite or NaN because an input is, and otherwise zero. Of a finite sum,
// only the sign is read, and only if alpha is not finite.
SB_INLINE double unbounded_result(const Finish& finish, double sum, double bias) {
  double result = is_finite(sum) && is_finite(finish.alpha) ? 0 : finish.alpha * sum;
  if (finish.beta != 0 && !(is_finite(finish.beta) && is_finite(bias))) {
    result += finish.beta * bias;
  }
  return result;
}

// A divisor for the first two tiers, which decide nothing that is divided by zero.
SB_INLINE double exact_or_zero(int64_t divisor) {
  return divisor <= int64_t{1} << 53 ? static_cast<double>(divisor) : 0;
}

template <class V>
struct Interval {
  V lower, upper;
};

// Tier 1: encloses the result of a moderate finish, for a sum within kSlackMargin * slack of `sum`.
//
// With size = |alpha * sum| + |beta * bias|, the products, their sum, the reciprocal, the product
// with it and each end of the interval err by at most u * size each, before division. The rounding
// of a root is worth 2u * size under it. That makes 7u * size, and the radius takes 8u.
// A divisor of zero makes an end NaN.
template <class V>
SB_INLINE Interval<V> enclose(const Finish& finish, V sum, V slack, V bias, V divisor) {
  V x = V(finish.alpha) * sum + V(0.0);  // a zero is +0
  V size = abs(x);
  if (finish.beta != 0) {
    const V term = V(finish.beta) * bias;
    x += term;
    size += abs(term);
  }
  V radius = mul_add(slack, V(kSlackMargin * abs(finish.alpha)), size * V(8 * kUnitRoundoff));
  if (finish.divides) {
    const V reciprocal = V(1.0) / divisor;
    x *= reciprocal;
    radius *= reciprocal;
  }
  if (finish.root) return {sqrt(x - radius), sqrt(x + radius)};
  return {x - radius, x + radius};
}

// The test of tier 1.
template <class V>
SB_INLINE auto round_roughly(const Finish& finish, const Compensated<V>& x, V bias, V divisor,
                             V& result) {
  const Interval<V> ends = enclose(finish, x.hi, x.slack + abs(x.lo), bias, divisor);
  return rounds_alike(ends.lower, ends.upper, finish.dtype, result);
}

// a + b if that is a double, and otherwise its neighbour with an odd significand. No rounding
// boundary of a format with 51 bits or fewer lies between the two (Boldo and Melquiond).
template <class V>
SB_INLINE V sum_rounded_to_odd(V a, V b) {
  const DoubleDouble<V> sum = two_sum(a, b);
  const auto towards_zero = to_bits(sum.hi) - ((to_bits(sum.hi) ^ to_bits(sum.lo)) >> 63);
  return select(sum.lo != V(0.0), from_bits(towards_zero | uint64_t{1}), sum.hi);
}

// The test of tier 2, for any finish. Rounding lo - radius and lo + radius errs by at most
// u * (|lo| + radius), which the radius includes unless there is nothing to round.
template <class V>
SB_INLINE auto round_carefully(const Finish& finish, Compensated<V> x, V bias, V divisor,
                               V& result) {
  if (finish.alpha != 1) x = times(x, V(finish.alpha));
  if (finish.beta == 1) {
    x.add(bias);
  } else if (finish.beta != 0) {
    x.add_product(V(finish.beta), bias);
  }
  const bool wide = finish.dtype == Dtype::float64;
  if (!finish.root && all((x.lo == V(0.0)) & (x.slack == V(0.0)))) {
    // The numerator is a double, and dividing it rounds twice without harm. A boundary m of a
    // narrow format times a small divisor is a double too. Any other numerator is more than a
    // factor 1 + u away from that, so its quotient does not round to m.
    if (!finish.divides || all((divisor >= V(1.0)) & (divisor <= V(0x1p27)))) {
      const V numerator = x.hi + V(0.0);
      result = round_to(finish.divides ? numerator / divisor : numerator, finish.dtype);
      return is_finite(x.hi);
    }
  }
  if (finish.divides) x = over(x, divisor);
  if (finish.root) x = square_root(x);
  x = x.normalised();
  const V padded = mul_add(abs(x.lo), V(4 * kUnitRoundoff), x.slack * V(kSlackMargin));
  const V radius = select(x.slack == V(0.0), V(0.0), padded);
  const V below = x.lo - radius, above = x.lo + radius;
  const V lower = wide ? x.hi + below : sum_rounded_to_odd(x.hi, below);
  const V upper = wide ? x.hi + above : sum_rounded_to_odd(x.hi, above);
  const auto finite = is_finite(below);
  const auto alike = rounds_alike(lower, upper, finish.dtype, result);
  return static_cast<decltype(is_finite(below))>(finite & alike);
}

}  // namespace samebits
