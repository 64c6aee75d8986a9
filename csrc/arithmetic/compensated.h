// A double-double sum that knows how wrong it is.
#pragma once

#include "arithmetic/error_free.h"

namespace samebits {

// Stands for whatever one underflowing operation lost, which is at most 2^-1075.
constexpr double kUnderflowSlack = 0x1p-1022;

// Slack is itself computed in floating point, from terms that are never negative. A chain of n
// roundings leaves it short by a factor of at most (1 + u)^n, which is below this for n < 2^46.
constexpr double kSlackMargin = 1 + 0x1p-6;

template <class V>
SB_INLINE auto is_finite(V x) {
  return abs(x) < V(infinity());
}

// What two_product(a, b) may have lost to underflow.
template <class V>
SB_INLINE V underflow_slack(V a, V b) {
  const auto underflows = (abs(a * b) < V(0x1p-968)) & (a != V(0.0)) & (b != V(0.0));
  return select(underflows, V(kUnderflowSlack), V(0.0));
}

// The true value is within kSlackMargin * slack of hi + lo. Slack gathers the errors that really
// occurred, so it is zero when the sum is exact, which settles ties and exact zeros. Overflow
// leaves a member infinite or NaN. `hi` alone is the plain double sum.
template <class V>
struct Compensated {
  V hi, lo, slack;

  SB_INLINE static Compensated zero() { return {V(0.0), V(0.0), V(0.0)}; }

  SB_INLINE void add_low(V x) {
    const DoubleDouble<V> sum = two_sum(lo, x);
    lo = sum.hi;
    slack += abs(sum.lo);
  }

  SB_INLINE void add(V x) {
    const DoubleDouble<V> sum = two_sum(hi, x);
    hi = sum.hi;
    add_low(sum.lo);
  }

  SB_INLINE void add(const Compensated& other) {
    add(other.hi);
    add_low(other.lo);
    slack += other.slack;
  }

  SB_INLINE void add_product(V a, V b) {
    const DoubleDouble<V> product = two_product(a, b);
    add(product.hi);
    add_low(product.lo);
    slack += underflow_slack(a, b);
  }

  // The same value with |lo| <= u * |hi|.
  SB_INLINE Compensated normalised() const {
    const DoubleDouble<V> sum = two_sum(hi, lo);
    return {sum.hi, sum.lo, slack};
  }
};

// A sum of three words, for results that cancel down to the second. Every step on `hi` is free of
// error, and hands what it drops to `rest`, whose slack is therefore that of the whole.
template <class V>
struct TwiceCompensated {
  V hi = V(0.0);
  Compensated<V> rest = Compensated<V>::zero();

  SB_INLINE void add_product(V a, V b) {
    const DoubleDouble<V> product = two_product(a, b), sum = two_sum(hi, product.hi);
    hi = sum.hi;
    rest.add(sum.lo);
    rest.add(product.lo);
    rest.slack += underflow_slack(a, b);
  }

  SB_INLINE Compensated<V> shortened() const {
    Compensated<V> result = {hi, V(0.0), V(0.0)};
    result.add(rest);
    return result;
  }
};

// error * factor, kept from underflowing to zero.
template <class V>
SB_INLINE V scaled_slack(V error, V factor) {
  return error * factor + select((error > V(0.0)) & (factor > V(0.0)), V(kUnderflowSlack), V(0.0));
}

template <class V>
SB_INLINE Compensated<V> times(const Compensated<V>& x, V factor) {
  Compensated<V> result = {V(0.0), V(0.0), scaled_slack(x.slack, abs(factor))};
  result.add_product(x.hi, factor);
  result.add_product(x.lo, factor);
  return result;
}

// Two steps of long division by a positive number. What remains of x, over the divisor, is the
// error. A divisor of zero gives NaN.
template <class V>
SB_INLINE Compensated<V> over(Compensated<V> x, V divisor) {
  x = x.normalised();
  const V hi = x.hi / divisor;
  x.add_product(-hi, divisor);
  x = x.normalised();
  const V lo = x.hi / divisor;
  x.add_product(-lo, divisor);
  return {hi, lo, scaled_slack(abs(x.hi) + abs(x.lo) + x.slack, V(1.0) / divisor)};
}

// With q = sqrt(hi) rounded and r = hi + lo - q^2, |r| <= 3.1u * q^2, so sqrt(q^2 + r) is within
// r^2 / (7q^3) < u * |t| of q + t, where t = r / 2q. The fma is exact and t takes two roundings:
// 4u * |t| covers all. Slack moves the root by |sqrt(x) - sqrt(y)| <= |x - y| / sqrt(y).
// A value so small that these steps could underflow gives NaN, unless it is exactly zero.
template <class V>
SB_INLINE Compensated<V> square_root(Compensated<V> x) {
  x = x.normalised();
  const auto is_zero = (x.hi == V(0.0)) & (x.slack == V(0.0));
  const V q = select(x.hi >= V(0x1p-900), sqrt(x.hi), V(not_a_number()));
  const V r = fma(-q, q, x.hi) + x.lo;
  const V t = r / (q + q);
  const V slack = scaled_slack(mul_add(abs(r), V(2 * kUnitRoundoff), x.slack), V(1.0) / q) +
                  select(r != V(0.0), V(kUnderflowSlack), V(0.0));
  return {select(is_zero, V(0.0), q), select(is_zero, V(0.0), t), select(is_zero, V(0.0), slack)};
}

// n * squares - total^2, which is n times the sum of squared distances from the mean. For the
// total, (t + e)^2 is within |e| * (2|t| + |e|) of t^2.
template <class V>
SB_INLINE Compensated<V> spread(Compensated<V> total, const Compensated<V>& squares, V n) {
  total = total.normalised();
  Compensated<V> result = times(squares, n);
  result.add_product(-total.hi, total.hi);
  result.add_product(V(-2.0) * total.hi, total.lo);
  result.add_product(-total.lo, total.lo);
  result.slack += scaled_slack(total.slack, V(2.0) * (abs(total.hi) + total.slack));
  return result;
}

// The variance of n terms. Rounding n - correction changes the quotient by a factor within 1 + 2u.
template <class V>
SB_INLINE Compensated<V> variance_of(const Compensated<V>& total, const Compensated<V>& squares,
                                     double n, double correction) {
  const DoubleDouble<double> freedom = two_sum(n, -correction);
  Compensated<V> x = over(spread(total, squares, V(n)), V(n));
  if (freedom.lo != 0) x.slack += scaled_slack(abs(x.hi) + abs(x.lo), V(2 * kUnitRoundoff));
  return over(x, V(max(freedom.hi, 0.0)));
}

// The lowest bit of x that is set, or infinity for zero. bits & (bits - 1) clears that bit, which
// is in the fraction unless x is a power of two.
template <class V>
SB_INLINE V quantum_of(V x) {
  using W = decltype(to_bits(x));
  const V size = abs(x);
  const W bits = to_bits(size);
  const V lowest = select((bits << 12) == W(0), size, size - from_bits(bits & (bits - W(1))));
  return select(x == V(0.0), V(infinity()), lowest);
}

}  // namespace samebits
