// Tier 2 for powers and roots. Unlike the other functions these have many exact values, and one
// that is a tie has to be recognised: no radius would be small enough.
#pragma once

#include "arithmetic/functions/enclosures.h"

namespace samebits {
namespace enclosure {

// A positive finite x with an even exponent, and a significand in [0.7, 2.9).
template <class V>
SB_INLINE Binary<V> split_even(V x, V exponent = 0.0) {
  const Binary<V> parts = split(x);
  const V odd = select(is_odd(parts.exponent + exponent), V(1.0), V(0.0));
  return {parts.significand * (1.0 + odd), parts.exponent + exponent - odd};
}

template <class V>
SB_FUNCTION Enclosure<V> rsqrt(V x) {
  const Binary<V> parts = split_even(x);
  const Ball<V> inverse = Ball<V>(1.0) / square_root(Ball<V>(parts.significand));
  const Enclosure<V> result = {choose(parts.significand == 1.0, Ball<V>(1.0), inverse),
                               -0.5 * parts.exponent};
  return exactly((x <= 0.0) | (x == infinity()), 1.0 / sqrt(x), result);
}

// A leg below 2^-28 of the other adds less than 2^-57 of it. Ties of the narrow dtypes have short
// legs and a short root, whose squares are exact.
template <class V>
SB_FUNCTION Enclosure<V> hypot(V x, V y) {
  const V longer = max(abs(x), abs(y)), shorter = min(abs(x), abs(y));
  const Binary<V> parts = split(longer);
  const V a = parts.significand, b = scale(shorter, -parts.exponent);
  const Ball<V> aa = {two_product(a, a), 0.0}, bb = {two_product(b, b), 0.0}, sum = aa + bb;
  const Ball<V> root = square_root(sum);
  const auto exact =
      (aa.lo == 0.0) & (bb.lo == 0.0) & (sum.lo == 0.0) & (fma(root.hi, root.hi, -sum.hi) == 0.0);
  Enclosure<V> result = {choose(exact, Ball<V>(root.hi), root), parts.exponent};
  result = exactly(shorter == 0.0, longer, choose(b < 0x1p-29, beside(longer, V(1.0)), result));
  result = undefined((x != x) | (y != y), result);
  return exactly((abs(x) == infinity()) | (abs(y) == infinity()), V(infinity()), result);
}

// Finds x^y where it is a dyadic number of at most 54 bits, and clears `exact` in most other lanes.
// The lanes of `exact` hold a positive x other than 1, and a y other than 0, both finite.
//
// With y = n / 2^j in lowest terms, x^y is rational only if j square roots of x are exact; as x is
// not 1, at most 10 are. Then it is dyadic only if n > 0 or the root is a power of two. If the n-th
// power of an odd m >= 3 has 54 bits, the one before has at most 53, and n <= 34.
template <class V, class Mask>
SB_FUNCTION Enclosure<V> exact_power(V x, V y, Mask& exact) {
  Binary<V> base = split(x);
  for (Mask rooted = exact & !is_integer(y); any(rooted); rooted = exact & !is_integer(y)) {
    const Binary<V> even = split_even(base.significand, base.exponent);
    const V root = sqrt(even.significand);
    exact = exact & ((!rooted) | (fma(root, root, -even.significand) == 0.0));
    base = {select(rooted, root, base.significand),
            select(rooted, 0.5 * even.exponent, base.exponent)};
    y = select(rooted, 2.0 * y, y);
  }
  V factors = select(base.significand == 1.0, V(0.0), y);
  exact = exact & (factors >= 0.0) & (factors <= 34.0);
  Ball<V> power = V(1.0);
  for (; any(exact & (factors > 0.0)); factors = factors - 1.0) {
    exact = exact & ((factors <= 0.0) | (power.lo == 0.0));
    power = choose(factors > 0.0, Ball<V>(two_product(power.hi, base.significand), 0.0), power);
  }
  return {power, base.exponent * y};
}

// As |log x| >= 2^-53, an exponent beyond 2^70 saturates.
template <class V>
SB_FUNCTION Enclosure<V> pow(V x, V y) {
  const V size = abs(x);
  const auto one = (size == 1.0) | (y == 0.0);
  const auto finite = (size < infinity()) & (abs(y) < infinity());
  const auto ordinary = finite & (size > 0.0) & !one;
  auto exact = ordinary;
  Enclosure<V> result = exact_power(size, y, exact);
  if (any(ordinary & !exact)) {
    result = choose(exact, result, exp(core::log(Ball<V>(size)) * clamp(y, -0x1p70, 0x1p70)));
  }
  const V limit = select(times_sign(size - 1.0, y) > 0.0, V(infinity()), V(0.0));
  result = exactly(!ordinary, select(one, V(1.0), limit), result);
  result.ball = times_sign(result.ball, select(is_odd(y), x, V(1.0)));
  const auto unordered = ((x != x) & (y != 0.0)) | ((y != y) & (x != 1.0));
  return undefined(unordered | (finite & (x < 0.0) & !is_integer(y)), result);
}

}  // namespace enclosure
}  // namespace samebits
