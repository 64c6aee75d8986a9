// Integers and powers of two, held in doubles. Everything here is exact unless it says otherwise.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// Doubles near this one are 1 apart, and adding it leaves an integer in the low bits.
constexpr double kIntegerShift = 0x1.8p52;

template <class V>
SB_INLINE V clamp(V x, double lower, double upper) {
  return min(V(upper), max(V(lower), x));  // keeps a NaN
}

// The nearest integer, for |x| <= 2^51. A zero result is +0.
template <class V>
SB_INLINE V nearest_small(V x) {
  return (x + kIntegerShift) - kIntegerShift;
}

// The nearest integer to any x.
template <class V>
SB_INLINE V nearest(V x) {
  const V shift = copysign(V(0x1p52), x);
  return select(abs(x) < 0x1p52, (x + shift) - shift, x);
}

template <class V>
SB_INLINE auto is_integer(V x) {
  return nearest(x) == x;
}

template <class V>
SB_INLINE auto is_odd(V x) {
  return abs(x - 2.0 * nearest(0.5 * x)) == 1.0;
}

// The low bits of an integer of at most 2^51, in two's complement.
template <class V>
SB_INLINE auto low_bits(V integer) {
  return to_bits(integer + kIntegerShift);
}

// x, negated where `sign` has its sign bit set.
template <class V>
SB_INLINE V times_sign(V x, V sign) {
  return from_bits(to_bits(x) ^ (to_bits(sign) & (uint64_t{1} << 63)));
}

// 2^exponent, for an integer in [-1022, 1023].
template <class V>
SB_INLINE V two_to(V exponent) {
  return from_bits(to_bits(exponent + (kIntegerShift + 1023)) << 52);
}

// x 2^exponent, with the integer exponent clamped to 2040 in size. It rounds once if |x| >= 2^-900,
// for then the first product is exact or the result is zero; in any case it errs by at most
// 2^-1074.
template <class V>
SB_INLINE V scale(V x, V exponent) {
  exponent = clamp(exponent, -2040, 2040);
  const V half = nearest_small(0.5 * exponent);
  return x * two_to(half) * two_to(exponent - half);
}

template <class V>
struct Binary {
  V significand, exponent;
};

// A positive normal x as significand 2^exponent, with the significand in [0.7071, 1.4143).
template <class V>
SB_INLINE Binary<V> split_normal(V x) {
  const uint64_t one = to_bits(1.0);
  const auto biased = (to_bits(x) + (one - to_bits(0x1.6a09e667f3bcdp-1))) >> 52;
  return {from_bits(to_bits(x) + one - (biased << 52)),
          from_bits(biased | to_bits(0x1p52)) - (0x1p52 + 1023)};
}

// The same for any positive finite x.
template <class V>
SB_INLINE Binary<V> split(V x) {
  const auto subnormal = x < 0x1p-1022;
  const Binary<V> parts = split_normal(select(subnormal, x * 0x1p64, x));
  return {parts.significand, parts.exponent - select(subnormal, V(64.0), V(0.0))};
}

}  // namespace samebits
