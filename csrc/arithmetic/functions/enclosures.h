// Tier 2: functions of any double, enclosed in balls to about 2^-70.
//
// The balls carry their own errors, so what is argued here is only where a formula is replaced: by
// a special value, by its value at a clamped argument, or by a neighbour that rounds alike. A NaN
// argument of a unary function is the caller's to handle.
#pragma once

#include "arithmetic/functions/cores.h"
#include "arithmetic/functions/estimates.h"

namespace samebits {
namespace enclosure {

template <class Mask, class V>
SB_INLINE Enclosure<V> exactly(Mask condition, V value, Enclosure<V> otherwise) {
  return choose(condition, Enclosure<V>{value}, otherwise);
}

template <class Mask, class V>
SB_INLINE Enclosure<V> undefined(Mask condition, Enclosure<V> otherwise) {
  return exactly(condition, V(not_a_number()), otherwise);
}

// x, scaled if need be to keep it far above the floor of the radii.
template <class V>
SB_INLINE Enclosure<V> lifted(V x) {
  const auto tiny = abs(x) < 0x1p-400;
  return {select(tiny, x * 0x1p400, x), select(tiny, V(-400.0), V(0.0))};
}

// Stands for x 2^exponent (1 + d), for any d with the sign of `side` and 0 < |d| < 2^-54. No double
// and no midpoint of two is that close, so all of these round alike in every dtype.
template <class V>
SB_INLINE Enclosure<V> beside(V x, V side, double exponent = 0) {
  Enclosure<V> result = lifted(x);
  result.ball.lo = times_sign(clamp(result.ball.hi, -0x1p1000, 0x1p1000) * 0x1p-60, side);
  return {result.ball, result.exponent + exponent};
}

// For an odd function x (1 + c x^2 + ...) with |c| <= 1/3, given its value at |x|.
template <class V>
SB_INLINE Enclosure<V> odd(V x, double c, Enclosure<V> at_size) {
  return choose(abs(x) < 0x1p-27, beside(x, V(c)),
                Enclosure<V>{times_sign(at_size.ball, x), at_size.exponent});
}

template <class V>
SB_INLINE Enclosure<V> times(Enclosure<V> a, Ball<V> b, double exponent = 0) {
  return {a.ball * b, a.exponent + exponent};
}

template <class V>
SB_INLINE Ball<V> unscaled(Enclosure<V> a) {
  return scale(a.ball, a.exponent);
}

// Exponentials. exp(-750) rounds to zero in every dtype, and exp(750) / 2 to infinity.

template <class V>
SB_FUNCTION Enclosure<V> exp(Ball<V> x) {
  const auto saturated = abs(x.hi) > 750.0;
  const Enclosure<V> result = core::exp(choose(saturated, Ball<V>(0.0), x)).enclosure();
  return exactly(saturated, select(x.hi > 0.0, V(infinity()), V(0.0)), result);
}

template <class V>
SB_FUNCTION Enclosure<V> exp(V x) {
  return exp(Ball<V>(x));
}

template <class V>
SB_FUNCTION Enclosure<V> exp2(V x) {
  x = clamp(x, -1100, 1100);
  const Enclosure<V> power = {V(1.0), x};
  return choose(is_integer(x), power, exp(Ball<V>::constant(kLn2) * x));
}

// Below -50 it rounds to -1. The other two thresholds drop x/2 and 2^-exponent, which are below
// 2^-54 and below the floor.
template <class V>
SB_FUNCTION Enclosure<V> expm1(V x) {
  const core::Exponential<V> growth = core::exp(Ball<V>(clamp(x, -50, 750)));
  const V one = two_to(-min(growth.exponent, V(910.0)));
  const Ball<V> ball = growth.excess + exact_sum(V(1.0), -one);
  return choose(abs(x) < 0x1p-54, beside(x, x), Enclosure<V>{ball, growth.exponent});
}

// (exp(|x|) + sign exp(-|x|)) / 2.
template <class V>
SB_INLINE Enclosure<V> hyperbolic(V x, double sign) {
  const Enclosure<V> growth = core::exp(Ball<V>(min(V(750.0), abs(x)))).enclosure();
  const V ratio = sign * two_to(-min(2.0 * growth.exponent, V(910.0)));
  return {growth.ball + Ball<V>(ratio) / growth.ball, growth.exponent - 1.0};
}

template <class V>
SB_FUNCTION Enclosure<V> sinh(V x) {
  return odd(x, 1. / 6, hyperbolic(x, -1));
}

template <class V>
SB_FUNCTION Enclosure<V> cosh(V x) {
  return hyperbolic(x, 1);
}

// Beyond 30 it is within 2 exp(-60) < 2^-85 of 1.
template <class V>
SB_FUNCTION Enclosure<V> tanh(V x) {
  const Ball<V> decay = core::exp(Ball<V>(-2.0 * min(V(30.0), abs(x)))).ball();
  return odd(x, -1. / 3, Enclosure<V>{(Ball<V>(1.0) - decay) / (decay + V(1.0))});
}

// Activations

// 1 / (1 + exp(-x)), for |x| <= 1000.
template <class V>
SB_FUNCTION Enclosure<V> gate(Ball<V> x) {
  const Enclosure<V> decay = core::exp(-times_sign(x, x.hi)).enclosure();
  const Enclosure<V> numerator = choose(x.hi < 0.0, decay, Enclosure<V>{V(1.0)});
  return {numerator.ball / (unscaled(decay) + V(1.0)), numerator.exponent};
}

// For x g(x), where g(x) = 1/2 + c x + ... with 0 < c < 1/2, and g is within 2^-54 of 1 above
// `upper`. Below `lower` the product rounds to -0.
template <class V, class Gate>
SB_INLINE Enclosure<V> gated(V x, double lower, double upper, Gate g) {
  const V inside = select((x < lower) | (x > upper), V(1.0), x);
  const Enclosure<V> result =
      choose(abs(x) < 0x1p-54, beside(x, x, -1), times(g(inside), Ball<V>(inside)));
  return exactly(x < lower, V(-0.0), choose(x > upper, beside(x, V(-1.0)), result));
}

// It is below exp(x), and within exp(-50) < 2^-72 of 1 above 50.
template <class V>
SB_FUNCTION Enclosure<V> sigmoid(V x) {
  return exactly(x < -750.0, V(0.0), gate(Ball<V>(select(x < -750.0, V(0.0), min(V(50.0), x)))));
}

// The gate's tail is below exp(-|x|): 2^-57 at 40, and 2^-1086 / 760 at 760.
template <class V>
SB_FUNCTION Enclosure<V> silu(V x) {
  return gated(x, -760, 40, [](V t) { return gate(Ball<V>(t)); });
}

// The gate's argument is 49 at 8, and 794 at 22.
template <class V>
SB_FUNCTION Enclosure<V> gelu_tanh(V x) {
  return gated(x, -22, 8, [](V t) {
    return gate((Ball<V>::constant(kGeluCubic) * t * t + Ball<V>::constant(kGeluLinear)) * t);
  });
}

// erfc(x) for |x| <= 27.7.
template <class V>
SB_INLINE Enclosure<V> complement(Ball<V> x) {
  const Enclosure<V> tail = core::gaussian_tail(times_sign(x, x.hi));
  return choose(x.hi < 0.0, Enclosure<V>{Ball<V>(2.0) - unscaled(tail)}, tail);
}

// The gate's tail is below exp(-x^2 / 2) / |x|: 2^-61 at 9, and 2^-1097 / 39 at 39.
template <class V>
SB_FUNCTION Enclosure<V> gelu(V x) {
  return gated(x, -39, 9, [](V t) {
    const Enclosure<V> twice = complement(Ball<V>::constant(kRootHalf) * -t);
    return Enclosure<V>{twice.ball, twice.exponent - 1.0};
  });
}

// The error function. erfc(t) < exp(-t^2), which is 2^-1091 at 27.5 and 2^-70 at 7.

template <class V>
SB_FUNCTION Enclosure<V> erfc(V x) {
  return complement(Ball<V>(clamp(x, -7, 27.5)));
}

template <class V>
SB_FUNCTION Enclosure<V> erf(V x) {
  const auto far = abs(x) > 1.0;
  Enclosure<V> result = times(lifted(x), polynomial(kFineErf, Ball<V>(x) * x));
  if (any(far)) {
    const Ball<V> tail = unscaled(core::gaussian_tail(Ball<V>(min(V(7.0), abs(x)))));
    result = choose(far, Enclosure<V>{times_sign(Ball<V>(1.0) - tail, x)}, result);
  }
  return exactly(x == 0.0, x, result);
}

// One Newton step d from the estimate y. With g = erfinv, g'' = 2 g g'^2, so the remainder is
// y d^2 up to the change of g g'^2 along the step, which is tiny for |d| <= 2^-30 y and y < 6.
// Below 2^-45 the series is sqrt(pi)/2 x (1 + pi x^2 / 12 + ...).
template <class V>
SB_FUNCTION Enclosure<V> erfinv(V x) {
  const V size = abs(x), y = estimate::erfinv(size).value;
  const Ball<V> square = Ball<V>(y) * y, slope = Ball<V>::constant(kHalfRootPi);
  Ball<V> residual = Ball<V>(size) - polynomial(kFineErf, square) * y;
  if (any(y >= 1.0)) {
    const Ball<V> tail = unscaled(core::gaussian_tail(Ball<V>(y)));
    residual = choose(y >= 1.0, tail - exact_sum(V(1.0), -size), residual);
  }
  const Ball<V> step = residual * slope * core::exp(square).ball();
  const V reach = abs(step.hi) + 2.0 * step.radius;
  const V remainder = select(reach <= 0x1p-30 * y, 2.0 * y * reach * reach, V(infinity()));
  const Enclosure<V> far = {times_sign(widened(step + y, remainder), x)};
  const Enclosure<V> near = times(lifted(x), widened(slope, V(0x1p-90)));
  const Enclosure<V> result = exactly(x == 0.0, x, choose(size < 0x1p-45, near, far));
  return undefined(size > 1.0, exactly(size == 1.0, x * infinity(), result));
}

// Logarithms

// `result`, or log x where that is not finite or is zero.
template <class V>
SB_INLINE Enclosure<V> with_ends_of_log(V x, Ball<V> result) {
  const auto exact = (x <= 0.0) | (x == 1.0) | (x == infinity());
  return exactly(exact, estimate::with_ends_of_log(x, V(0.0)), Enclosure<V>{result});
}

template <class V>
SB_FUNCTION Enclosure<V> log(V x) {
  return with_ends_of_log(x, core::log(Ball<V>(x)));
}

template <class V>
SB_FUNCTION Enclosure<V> log2(V x) {
  return with_ends_of_log(x, core::log(Ball<V>(x)) * Ball<V>::constant(kLog2E));
}

template <class V>
SB_FUNCTION Enclosure<V> log10(V x) {
  return with_ends_of_log(x, core::log(Ball<V>(x)) * Ball<V>::constant(kLog10E));
}

template <class V>
SB_FUNCTION Enclosure<V> log1p(V x) {
  const Enclosure<V> result = {core::log(exact_sum(V(1.0), x), Ball<V>(x), V(0.0))};
  return exactly((x <= -1.0) | (x == infinity()), estimate::with_ends_of_log(1.0 + x, x),
                 choose(abs(x) < 0x1p-54, beside(x, -x), result));
}

// log(x + sqrt(x^2 + sign)) for x >= 0. Above 2^60 the argument is 2 x to a relative 2^-120.
template <class V>
SB_INLINE Enclosure<V> area(V x, double sign) {
  const auto huge = x > 0x1p60;
  const Ball<V> sum = square_root(Ball<V>(two_product(x, x), 0.0) + V(sign)) + x;
  const Ball<V> argument = choose(huge, widened(Ball<V>(x), x * 0x1p-120), sum);
  return exactly(x == infinity(), x,
                 Enclosure<V>{core::log(argument, select(huge, V(1.0), V(0.0)))});
}

template <class V>
SB_FUNCTION Enclosure<V> asinh(V x) {
  return odd(x, -1. / 6, area(abs(x), 1));
}

template <class V>
SB_FUNCTION Enclosure<V> acosh(V x) {
  return undefined(x < 1.0, exactly(x == 1.0, V(0.0), area(x, -1)));
}

template <class V>
SB_FUNCTION Enclosure<V> atanh(V x) {
  const Ball<V> ratio = exact_sum(V(1.0), abs(x)) / exact_sum(V(1.0), -abs(x));
  const Enclosure<V> result = odd(x, 1. / 3, Enclosure<V>{core::log(ratio), -1.0});
  return undefined(abs(x) > 1.0, exactly(abs(x) == 1.0, x * infinity(), result));
}

// Trigonometry

template <class V>
SB_FUNCTION Enclosure<V> sin(V x) {
  return undefined(abs(x) == infinity(), odd(x, -1. / 6, Enclosure<V>{core::rotation(abs(x)).sin}));
}

template <class V>
SB_FUNCTION Enclosure<V> cos(V x) {
  return undefined(abs(x) == infinity(), Enclosure<V>{core::rotation(abs(x)).cos});
}

template <class V>
SB_FUNCTION Enclosure<V> tan(V x) {
  const core::Rotation<V> turn = core::rotation(abs(x));
  return undefined(abs(x) == infinity(), odd(x, 1. / 3, Enclosure<V>{turn.sin / turn.cos}));
}

// Beyond 2^200 the angle changes by less than the radius of pi has to spare.
template <class V>
SB_FUNCTION Enclosure<V> atan(V x) {
  return odd(x, -1. / 3, Enclosure<V>{core::angle(Ball<V>(min(V(0x1p200), abs(x))), Ball<V>(1.0))});
}

template <class V>
SB_INLINE Ball<V> other_leg(V x) {
  return square_root(exact_sum(V(1.0), -x) * exact_sum(V(1.0), x));
}

template <class V>
SB_FUNCTION Enclosure<V> asin(V x) {
  return undefined(abs(x) > 1.0,
                   odd(x, 1. / 6, Enclosure<V>{core::angle(Ball<V>(abs(x)), other_leg(x))}));
}

template <class V>
SB_FUNCTION Enclosure<V> acos(V x) {
  const Enclosure<V> result = {core::angle(other_leg(x), Ball<V>(x))};
  return undefined(abs(x) > 1.0, exactly(x == 1.0, V(0.0), result));
}

// Zero and infinity count as powers of two far out of range, with y's zero the smaller, which gives
// every special case. A slope beyond 2^+-200 is clamped as in atan, but next to the positive axis
// the angle is the slope itself, to a relative 2^-390.
template <class V>
SB_FUNCTION Enclosure<V> atan2(V y, V x) {
  const auto parts = [](V size, double zero) {
    const auto end = (size == 0.0) | (size == infinity());
    const Binary<V> finite = split(size);
    return Binary<V>{select(end, V(1.0), finite.significand),
                     select(end, select(size == 0.0, V(zero), V(5000.0)), finite.exponent)};
  };
  const Binary<V> rise = parts(abs(y), -9000), run = parts(abs(x), -5000);
  const V gap = rise.exponent - run.exponent, across = copysign(run.significand, x);
  const Ball<V> height = rise.significand * two_to(clamp(gap, -200, 200));
  const Enclosure<V> slope = {Ball<V>(rise.significand) / across, gap};
  const Enclosure<V> size = choose((gap < -200.0) & (across > 0.0), slope,
                                   Enclosure<V>{core::angle(height, Ball<V>(across))});
  return undefined((x != x) | (y != y), Enclosure<V>{times_sign(size.ball, y), size.exponent});
}

}  // namespace enclosure
}  // namespace samebits
