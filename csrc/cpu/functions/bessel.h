// The Bessel functions J, Y and K of the orders 0 and 1, and the Airy function. Each formula is an
// identity between polynomials that check their own domains, written once for rough balls, which
// are tier 1 for float32, and for balls. The ends of a function's domain are left to MPFR.
#pragma once

#include "arithmetic/functions/enclosures.h"
#include "cpu/functions/rough_ball.h"
#include "cpu/functions/tables.h"

namespace samebits {
namespace bessel {

// value 2^exponent.
template <class N>
struct Scaled {
  N value;
  decltype(N::hi) exponent = 0.0;
};

template <class N>
struct Wave {
  N sin, cos;
};

// factor exp(x), for x <= 2. Where x is clamped the factor is between 0 and 1,
// and the result rounds to zero all the same: exp(-800) < 2^-1154, and exp(-110) < 2^-158.
template <class V>
SB_FUNCTION Scaled<Ball<V>> times_exp(Ball<V> factor, Ball<V> x) {
  const Enclosure<V> power = core::exp(choose(x.hi < -800.0, Ball<V>(-800.0), x)).enclosure();
  return {factor * power.ball, power.exponent};
}

// The estimate's derivation holds for any double in this range. A radius d below 1 moves the
// result by less than 2 d of it, and a larger one fails the guard of RoughBall::estimate.
template <class V>
SB_FUNCTION Scaled<RoughBall<V>> times_exp(RoughBall<V> factor, RoughBall<V> x) {
  x = choose(x.hi < -110.0, RoughBall<V>(-110.0), x);
  const Estimate<V> power = estimate::exp(x.hi);
  return {factor * RoughBall<V>(power.value, power.value * (2.0 * x.radius + power.error))};
}

// Of an exact, positive number.
template <class V>
SB_INLINE Ball<V> logarithm(Ball<V> x) {
  return core::log(x);
}

// The estimate errs by 2^-44 + 16 u.
template <class V>
SB_FUNCTION RoughBall<V> logarithm(RoughBall<V> x) {
  const V value = estimate::log(x.hi).value;
  return {value, abs(value) * 0x1.1p-44};
}

// The centre's high part turns exactly. Its low part d moves each result by d times the other, to
// within d^2, and the slopes are at most 1.
template <class V>
SB_FUNCTION Wave<Ball<V>> wave(Ball<V> x) {
  const core::Rotation<V> turn = core::rotation(x.hi);
  if (all((x.lo == 0.0) & (x.radius == 0.0))) return {turn.sin, turn.cos};
  const V error = mul_add(x.lo, x.lo, x.radius);
  return {widened(turn.sin + turn.cos * x.lo, error), widened(turn.cos - turn.sin * x.lo, error)};
}

// The estimates' derivation holds for any double.
template <class V>
SB_FUNCTION Wave<RoughBall<V>> wave(RoughBall<V> x) {
  const auto around = [&](Estimate<V> at) {
    return RoughBall<V>(at.value, mul_add(abs(at.value), V(at.error), x.radius));
  };
  return {around(estimate::sin(x.hi)), around(estimate::cos(x.hi))};
}

// A polynomial of tables.h that takes t less the middle of its range.
template <class Table, class N>
SB_INLINE N centred(const Table& table, N t) {
  return polynomial(table, t - N(table.upper));
}

// The same of x^2 for the order 0, and times x for the order 1.
template <int kOrder, class Even, class Odd, class N>
SB_INLINE N of_order(const Even& even, const Odd& odd, N x) {
  if constexpr (kOrder == 0) return centred(even, x * x);
  return x * centred(odd, x * x);
}

// sqrt(2) (P cos w - Q sin w) for w = x - pi/4 - quarters pi/2 (DLMF 10.17.3).
template <int kQuarters, class P, class Q, class N>
SB_FUNCTION N oscillation(const P& p_table, const Q& q_table, N x) {
  const N inverse = N(1.0) / x, square = inverse * inverse;
  const N p = centred(p_table, square), q = inverse * centred(q_table, square);
  const Wave<N> turn = wave(x);
  if constexpr (kQuarters == 0) return (p + q) * turn.cos + (p - q) * turn.sin;
  if constexpr (kQuarters == 1) return (p + q) * turn.sin - (p - q) * turn.cos;
  return (q - p) * turn.sin - (p + q) * turn.cos;
}

// J, or Y of the second kind, for x > 0. Y lags a quarter turn behind J.
template <int kOrder, bool kSecondKind, class N>
SB_FUNCTION N cylinder(N x) {
  const auto is_near = x.hi <= 8.0;
  N near = x, far = x;
  if (any(is_near)) {
    near = of_order<kOrder>(kJ0, kJ1, x);
    if constexpr (kSecondKind) {
      near = near * logarithm(x);
      if constexpr (kOrder == 1) near = near - N(1.0) / x;
      near = N::constant(kInversePi, 2) * near + of_order<kOrder>(kY0, kY1, x);
    }
  }
  if (all(is_near)) return near;
  if constexpr (kOrder == 0) far = oscillation<kSecondKind>(kP0, kQ0, x);
  if constexpr (kOrder == 1) far = oscillation<1 + kSecondKind>(kP1, kQ1, x);
  return choose(is_near, near, far * N::constant(kInverseRootPi) / square_root(x));
}

// K, or K exp(x), for x > 0 (DLMF 10.31.1 and 10.40.2).
template <int kOrder, bool kScaled, class N>
SB_FUNCTION Scaled<N> modified(N x) {
  const auto is_near = x.hi <= 2.0;
  const N inverse = N(1.0) / x;
  N near = x, far = x;
  if (any(is_near)) {
    const N singular = logarithm(x) * of_order<kOrder>(kI0, kI1, x);
    near = of_order<kOrder>(kK0, kK1, x) + (kOrder == 0 ? -singular : singular + inverse);
  }
  if (!all(is_near)) {
    far = kOrder == 0 ? centred(kDecay0, inverse) : centred(kDecay1, inverse);
    far = far * N::constant(kRootHalfPi) / square_root(x);
  }
  const N growth = kScaled ? choose(is_near, x, N(0.0)) : choose(is_near, N(0.0), -x);
  return times_exp(choose(is_near, near, far), growth);
}

// DLMF 9.7.5 and 9.7.9, with the phase 2/3 |x|^(3/2).
template <class N>
SB_FUNCTION Scaled<N> airy(N x) {
  const auto decays = x.hi > 4.0, waves = x.hi < -4.0;
  N result = x;
  if (!all(decays | waves)) result = polynomial(kAiry, x);
  if (!any(decays | waves)) return {result};
  const N size = abs(x.hi), root = square_root(size), phase = N::constant(kTwoThirds) * size * root;
  const N height = N::constant(kInverseRootPi, 0.5) / square_root(root);
  if (any(waves)) {
    const N swing = oscillation<0>(kPThird, kQThird, phase) * N::constant(kRootHalf, 2);
    result = choose(waves, height * swing, result);
  }
  if (!any(decays)) return {result};
  result = choose(decays, height * centred(kDecayThird, N(1.0) / phase), result);
  return times_exp(result, choose(decays, -phase, N(0.0)));
}

template <class N>
SB_INLINE Scaled<N> j0(N x) {
  return {cylinder<0, false>(N(abs(x.hi)))};
}

template <class N>
SB_INLINE Scaled<N> j1(N x) {
  const N at_size = cylinder<1, false>(N(abs(x.hi)));
  return {choose(x.hi < 0.0, -at_size, at_size)};
}

}  // namespace bessel

// Both tiers of a function of `x`, which is undefined below `lowest`.
#define SB_BESSEL_TIERS(name, lowest, ...)                                               \
  namespace estimate {                                                                   \
  template <class V>                                                                     \
  SB_INLINE Estimate<V> name(V argument) {                                               \
    const RoughBall<V> x = argument;                                                     \
    return bessel::Scaled<RoughBall<V>>{__VA_ARGS__}.value.estimate();                   \
  }                                                                                      \
  }                                                                                      \
  namespace enclosure {                                                                  \
  template <class V>                                                                     \
  SB_FUNCTION Enclosure<V> name(V argument) {                                            \
    const Ball<V> x = argument;                                                          \
    const bessel::Scaled<Ball<V>> result = {__VA_ARGS__};                                \
    const auto ordinary = (argument > lowest) & (argument < infinity());                 \
    const Ball<V> ball = widened(result.value, select(ordinary, V(0.0), V(infinity()))); \
    return undefined(argument < lowest, Enclosure<V>{ball, result.exponent});            \
  }                                                                                      \
  }
SB_BESSEL_TIERS(j0, -infinity(), bessel::j0(x))
SB_BESSEL_TIERS(j1, -infinity(), bessel::j1(x))
SB_BESSEL_TIERS(y0, 0.0, bessel::cylinder<0, true>(x))
SB_BESSEL_TIERS(y1, 0.0, bessel::cylinder<1, true>(x))
SB_BESSEL_TIERS(k0, 0.0, bessel::modified<0, false>(x))
SB_BESSEL_TIERS(k1, 0.0, bessel::modified<1, false>(x))
SB_BESSEL_TIERS(k0e, 0.0, bessel::modified<0, true>(x))
SB_BESSEL_TIERS(k1e, 0.0, bessel::modified<1, true>(x))
SB_BESSEL_TIERS(airy_ai, -infinity(), bessel::airy(x))
#undef SB_BESSEL_TIERS

}  // namespace samebits
