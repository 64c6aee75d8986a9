// The five functions of balls from which tier 2 derives the rest. Each is an identity, which holds
// however the reduction falls, and a polynomial, which checks its own domain.
#pragma once

#include "arithmetic/functions/ball.h"

namespace samebits {
namespace core {

// exp(x) = (1 + excess) 2^exponent.
template <class V>
struct Exponential {
  Ball<V> excess;
  V exponent;

  SB_INLINE Enclosure<V> enclosure() const { return {excess + V(1.0), exponent}; }
  SB_INLINE Ball<V> ball() const { return scale(excess + V(1.0), exponent); }
};

// For |x| <= 1000.
template <class V>
SB_FUNCTION Exponential<V> exp(Ball<V> x) {
  const V k = nearest_small(x.hi * kLog2E.hi);
  const Ball<V> r = x - Ball<V>::constant(kLn2) * k;
  return {r * polynomial(kFineExp, r), k};
}

// log(x 2^exponent) for a positive x. `excess` is x - 1, which a caller may know better than x.
template <class V>
SB_FUNCTION Ball<V> log(Ball<V> x, Ball<V> excess, V exponent) {
  const V k = split(x.hi).exponent;
  const Ball<V> m = scale(x, -k);
  const Ball<V> z = choose(k == 0.0, excess, m - V(1.0)) / (m + V(1.0));
  return Ball<V>::constant(kLn2) * (k + exponent) + z * polynomial(kFineLog, z * z);
}

template <class V>
SB_INLINE Ball<V> log(Ball<V> x, V exponent = 0.0) {
  return log(x, x - V(1.0), exponent);
}

template <class V>
struct Rotation {
  Ball<V> sin, cos;
};

// By (whole + fraction) pi/2, for an integer of at most 2^51 and |fraction| <= 1/2.
template <class V>
SB_FUNCTION Rotation<V> quarter_turns(V whole, Ball<V> fraction) {
  const Ball<V> r = fraction * Ball<V>::constant(kPi, 0.5), square = r * r;
  const Ball<V> sin = r * polynomial(kFineSin, square), cos = polynomial(kFineCos, square);
  const auto odd = is_odd(whole);
  return {times_sign(choose(odd, cos, sin), from_bits(low_bits(whole) << 62)),
          times_sign(choose(odd, sin, cos), from_bits(low_bits(whole + 1.0) << 62))};
}

// By any finite x (Payne and Hanek). Write x = n 2^(32 b), with |n| < 2^86 and n an integer unless
// b = 0. Modulo 4, x 2/pi is then n times row b of the table, to within |n| 2^-210. The products
// split exactly into doubles, and each of those into an integer and a fraction.
template <class V>
SB_FUNCTION Rotation<V> rotation(V x) {
  const V b =
      min(max(nearest_small((split_normal(abs(x)).exponent - 68.5) / 32.0), V(0.0)), V(30.0));
  const V n = x * two_to(-32.0 * b);
  const auto row = (low_bits(b) & uint64_t{31}) << 2;
  V whole = 0.0;
  Ball<V> fraction = widened(Ball<V>(0.0), abs(n) * 0x1p-210);
  const auto take = [&](V part) {
    part = part - 4.0 * nearest(0.25 * part);
    whole = whole + nearest_small(part);
    fraction = fraction + (part - nearest_small(part));
  };
  for (int i = 0; i < 4; ++i) {
    const DoubleDouble<V> product = two_product(n, lookup(kQuarterTurns + i, row));
    take(product.hi);
    take(product.lo);
  }
  const V carry = nearest_small(fraction.hi);
  return quarter_turns(whole + carry, fraction - carry);
}

// atan2(y, x) for y >= 0, not both zero.
template <class V>
SB_FUNCTION Ball<V> angle(Ball<V> y, Ball<V> x) {
  const Ball<V> width = times_sign(x, x.hi);
  const auto steep = y.hi > width.hi;
  const Ball<V> rise = choose(steep, width, y), run = choose(steep, y, width);
  const auto diagonal = rise.hi > 0.4142 * run.hi;
  const Ball<V> z = choose(diagonal, rise - run, rise) / choose(diagonal, rise + run, run);
  // The angle is `eighths` of a turn plus or minus atan z.
  V eighths = select(diagonal, V(1.0), select(steep, V(2.0), V(0.0)));
  eighths = select(x.hi < 0.0, 4.0 - eighths, eighths);
  const V sign = select(steep, V(-1.0), V(1.0)) * select(x.hi < 0.0, V(-1.0), V(1.0));
  return Ball<V>::constant(kPi, 0.25) * eighths +
         times_sign(z * polynomial(kFineAtan, z * z), sign);
}

// erfc(t) for t in [0, 27.7].
template <class V>
SB_FUNCTION Enclosure<V> fitted_gaussian_tail(Ball<V> t) {
  const Ball<V> v = Ball<V>(1.0) / (t + V(kFineErfcShift));
  const Enclosure<V> decay = exp(-(t * t)).enclosure();
  return {decay.ball * v * polynomial(kFineErfc, v - V(kFineErfcCentre)), decay.exponent};
}

// The same. A lane type may have a faster way for part of that range.
template <class V>
SB_INLINE Enclosure<V> gaussian_tail(Ball<V> t) {
  return fitted_gaussian_tail(t);
}

}  // namespace core
}  // namespace samebits
