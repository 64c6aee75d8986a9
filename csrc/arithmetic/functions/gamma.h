// Tier 2 for lgamma and digamma: reflection to a positive argument, eight steps of the recurrence
// where that is below 8, and Stirling's series. Next to a zero the terms cancel, and the radius
// says so.
#pragma once

#include "arithmetic/functions/enclosures.h"

namespace samebits {
namespace enclosure {

// For t = x or, if x < 0, t = 1 - x: Gamma(t) = Gamma(z) / factorial, with z >= 8.
template <class V>
struct Recurrence {
  Ball<V> z, factorial = V(1.0), derivative = V(0.0);

  SB_FUNCTION explicit Recurrence(V x) : z(choose(x < 0.0, exact_sum(V(1.0), -x), Ball<V>(x))) {
    const auto small = z.hi < 8.0;
    if (!any(small)) return;
    Ball<V> product = z, slope = V(1.0);
    for (double i = 1; i < 8; ++i) {
      slope = slope * (z + V(i)) + product;
      product = product * (z + V(i));
    }
    factorial = choose(small, product, factorial);
    derivative = choose(small, slope, derivative);
    z = choose(small, z + V(8.0), z);
  }
};

// By pi x, for a finite x below 2^52 in size, up to a half turn.
template <class V>
SB_INLINE core::Rotation<V> half_turns(V x) {
  const V quarters = 2.0 * (x - nearest(x)), whole = nearest_small(quarters);
  return core::quarter_turns(whole, Ball<V>(quarters - whole));
}

template <class V>
SB_FUNCTION Enclosure<V> lgamma(V x) {
  const auto pole = ((x <= 0.0) & is_integer(x)) | (x == infinity());
  if (all(pole)) return {V(infinity())};
  const Recurrence<V> shifted(x);
  const Ball<V> z = shifted.z, inverse = Ball<V>(1.0) / z;
  Ball<V> ball = (z - V(0.5)) * core::log(z) - z + Ball<V>::constant(kLogRootTwoPi) +
                 inverse * polynomial(kFineLgamma, inverse * inverse) -
                 core::log(shifted.factorial);
  if (any(x < 0.0)) {
    const Ball<V> sine = half_turns(x).sin;
    ball =
        choose(x < 0.0, core::log(Ball<V>::constant(kPi) / times_sign(sine, sine.hi)) - ball, ball);
  }
  return exactly(pole, V(infinity()), exactly((x == 1.0) | (x == 2.0), V(0.0), Enclosure<V>{ball}));
}

template <class V>
SB_FUNCTION Enclosure<V> digamma(V x) {
  const auto pole = (x < 0.0) & is_integer(x);
  if (all(pole)) return {V(not_a_number())};
  const Recurrence<V> shifted(x);
  const Ball<V> inverse = Ball<V>(1.0) / shifted.z;
  const Ball<V> rest = inverse * (inverse * polynomial(kFineDigamma, inverse * inverse) + V(0.5));
  Ball<V> ball = core::log(shifted.z) - rest - shifted.derivative / shifted.factorial;
  if (any(x < 0.0)) {
    const core::Rotation<V> turn = half_turns(x);
    ball = choose(x < 0.0, ball - Ball<V>::constant(kPi) * turn.cos / turn.sin, ball);
  }
  const Enclosure<V> result = exactly(x == 0.0, -copysign(V(infinity()), x), Enclosure<V>{ball});
  return undefined(pole, exactly(x == infinity(), x, result));
}

}  // namespace enclosure
}  // namespace samebits
