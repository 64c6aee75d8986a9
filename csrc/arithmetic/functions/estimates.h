// Tier 1: functions of float32 arguments, estimated in double with a relative error bound.
//
// Bounds are multiples of e = 2^-37, the error of most polynomials in tables.h. Each derivation
// gives the first-order terms, and leaves at least e/32 = 2^11 u for the higher orders and for the
// roundings it does not name: a few dozen, fused or not, none amplified by more than 4.
//
// The bound holds for results between 2^-151 and 2^129 in size. Beyond, all of float32, bfloat16
// and float16 give zero or infinity, and the estimate only has the right sign and lies beyond too.
// A NaN is no estimate: the next tier decides. A NaN argument gives one.
#pragma once

#include "arithmetic/functions/scaling.h"
#include "arithmetic/functions/tables.h"

namespace samebits {

template <class V>
struct Estimate {
  V value;
  double error;  // relative, with room for the roundings in value * (1 +- error)
};

template <int kFrom = 0, class V, int kCount>
SB_INLINE V horner(const double (&coefficients)[kCount], V x) {
  if constexpr (kFrom == kCount - 1) {
    return V(coefficients[kFrom]);
  } else {
    return mul_add(horner<kFrom + 1>(coefficients, x), x, V(coefficients[kFrom]));
  }
}

namespace estimate {

constexpr double e = 0x1p-37;

// Exponentials

// 2^t is power (1 + fraction * ratio), where |fraction| <= 1/2 and ratio errs by e.
template <class V>
struct Exponential {
  V power, fraction, ratio;

  // fraction * ratio is in [-0.293, 0.415], so this errs by 0.415 e.
  SB_INLINE V value() const { return power * mul_add(fraction, ratio, V(1.0)); }
  // The first term is at most 1.415 times the sum, at power 2 and fraction -1/2: 1.415 e.
  SB_INLINE V minus_one() const { return mul_add(power * fraction, ratio, power - 1.0); }
};

// For t = x * factor. A relative error d in t adds 105 d to that of 2^t, and at most 105 d to that
// of 2^t - 1; the product and the constant factor make d = 2 u, which is 0.004 e. At the lower
// clamp the power is exactly zero, so masked entries make no subnormal number.
template <class V>
SB_INLINE Exponential<V> exponential(V x, double factor) {
  const double ends[] = {-1023 / factor, 400 / factor};
  x = clamp(x, ends[factor < 0], ends[factor > 0]);
  const V shifted = mul_add(x, V(factor), V(kIntegerShift + 1023));
  const V fraction = mul_add(x, V(factor), (kIntegerShift + 1023) - shifted);
  return {from_bits(to_bits(shifted) << 52), fraction, horner(kExp2, fraction)};
}

template <class V>
SB_INLINE Estimate<V> exp(V x) {
  return {exponential(x, kLog2E.hi).value(), e / 2};
}

template <class V>
SB_INLINE Estimate<V> exp2(V x) {
  return {exponential(x, 1).value(), e / 2};
}

template <class V>
SB_INLINE Estimate<V> expm1(V x) {
  return {copysign(exponential(x, kLog2E.hi).minus_one(), x), 1.5 * e};
}

// In sinh and tanh, no term changes by more than q does, and no sum cancels.
template <class V>
SB_INLINE Estimate<V> sinh(V x) {
  const V q = exponential(abs(x), kLog2E.hi).minus_one();
  return {copysign(0.5 * (q + q / (q + 1.0)), x), 1.5 * e};
}

template <class V>
SB_INLINE Estimate<V> tanh(V x) {
  const V q = exponential(abs(x), 2 * kLog2E.hi).minus_one();
  return {copysign(q / (q + 2.0), x), 1.5 * e};
}

template <class V>
SB_INLINE Estimate<V> cosh(V x) {
  const V growth = exponential(abs(x), kLog2E.hi).value();
  return {0.5 * (growth + 1.0 / growth), e / 2};
}

// numerator / (1 + exp(-x)), to 0.42 e.
template <class V>
SB_INLINE V gated(V numerator, V x) {
  const Exponential<V> decay = exponential(x, -kLog2E.hi);
  return numerator / mul_add(decay.power, mul_add(decay.fraction, decay.ratio, V(1.0)), V(1.0));
}

template <class V>
SB_INLINE Estimate<V> sigmoid(V x) {
  return {gated(V(1.0), x), e / 2};
}

template <class V>
SB_INLINE Estimate<V> silu(V x) {
  return {gated(max(V(-200.0), x), x), e / 2};
}

// The gate's argument errs by 4 u and matters up to 110 in size, which adds 0.007 e.
template <class V>
SB_INLINE Estimate<V> gelu_tanh(V x) {
  const V argument = x * mul_add(x * x, V(kGeluCubic.hi), V(kGeluLinear.hi));
  return {gated(max(V(-200.0), x), argument), e / 2};
}

// Logarithms. Here l = 2^-44 = e/128 is the error of the polynomial, and 16 u bounds the roundings.

// log(m 2^k) = k log 2 + 2 atanh((m - 1) / (m + 1)). The second term is no larger than the sum,
// and the first at most twice the sum, so this errs by l + 16 u.
template <class V>
SB_INLINE V logarithm(Binary<V> parts, V m_minus_one) {
  const V z = m_minus_one / (parts.significand + 1.0);
  return mul_add(z, horner(kLog, z * z), parts.exponent * kLn2.hi);
}

// `result` where x is positive and finite, and elsewhere log x.
template <class V>
SB_INLINE V with_ends_of_log(V x, V result) {
  const auto ordinary = (x > 0.0) & (x < infinity());
  if (all(ordinary)) return result;
  const V end = select(x == 0.0, V(-infinity()), select(x < 0.0, V(not_a_number()), x));
  return select(ordinary, result, end);
}

template <class V>
SB_INLINE Estimate<V> log(V x) {
  const Binary<V> parts = split_normal(x);
  return {with_ends_of_log(x, logarithm(parts, parts.significand - 1.0)), e / 16};
}

template <class V>
SB_INLINE Estimate<V> log2(V x) {
  return {log(x).value * kLog2E.hi, e / 16};
}

template <class V>
SB_INLINE Estimate<V> log10(V x) {
  return {log(x).value * kLog10E.hi, e / 16};
}

// With k = 0 the numerator is x itself. Otherwise the result exceeds 0.34, and rounding 1 + x
// moves it by u. For x >= 0 it changes less than x does, so the three after it share its bound.
template <class V>
SB_INLINE Estimate<V> log1p(V x) {
  const Binary<V> parts = split_normal(1.0 + x);
  const V numerator = select(parts.exponent == 0.0, x, parts.significand - 1.0);
  return {copysign(with_ends_of_log(1.0 + x, logarithm(parts, numerator)), x), e / 16};
}

template <class V>
SB_INLINE Estimate<V> asinh(V x) {
  return {copysign(log1p(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x))).value, x), e / 16};
}

template <class V>
SB_INLINE Estimate<V> acosh(V x) {
  return {log1p((x - 1.0) + sqrt(x - 1.0) * sqrt(x + 1.0)).value, e / 16};
}

template <class V>
SB_INLINE Estimate<V> atanh(V x) {
  return {copysign(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))).value, x), e / 16};
}

// Powers

// The exponent errs by d = l + 19 u, and 105 d is 0.86 e. The exponential adds 0.415 e.
template <class V>
SB_INLINE Estimate<V> pow(V x, V y) {
  const V size = exponential(y * log(abs(x)).value, kLog2E.hi).value();
  if (all(x > 0.0)) return {size, 1.5 * e};
  const V result = select(is_odd(y), copysign(size, x), size);
  return {select((x >= 0.0) | is_integer(y), result, V(not_a_number())), 1.5 * e};
}

template <class V>
SB_INLINE Estimate<V> rsqrt(V x) {
  return {1.0 / sqrt(x), e / 32};
}

template <class V>
SB_INLINE Estimate<V> hypot(V x, V y) {
  return {sqrt(mul_add(x, x, y * y)), e / 32};
}

// Trigonometry

// sin(x - k pi), negated for odd `parity`, with k the whole or half number that leaves at most
// pi/2 + 2^-21. For |x| < 2^30, k kPiHead is exact. The tail's own error, its product and the
// first sum add at most 2^-73.6 |k| + 2 u |r| to r, which the guard keeps below 0.09 e |r|. The
// sine changes less than r does, and its polynomial errs by e/4: in all 0.34 e.
template <class V>
SB_INLINE V reduced_sine(V x, V k, V parity) {
  const V r = mul_add(k, V(-kPiTail), mul_add(k, V(-kPiHead), x));
  const V sine = times_sign(r * horner(kSin, r * r), from_bits(low_bits(parity) << 63));
  return select((abs(x) < 0x1p30) & (abs(r) >= 0x1p-33 * abs(k)), sine, V(not_a_number()));
}

template <class V>
SB_INLINE Estimate<V> sin(V x) {
  const V k = nearest_small(x * kInversePi.hi);
  return {reduced_sine(x, k, k), 0.375 * e};
}

template <class V>
SB_INLINE Estimate<V> cos(V x) {
  const V k = nearest_small(mul_add(x, V(kInversePi.hi), V(0.5)));
  return {reduced_sine(x, k - 0.5, k), 0.375 * e};
}

template <class V>
SB_INLINE Estimate<V> tan(V x) {
  return {sin(x).value / cos(x).value, 0.75 * e};
}

// A multiple of pi/4 plus or minus an angle of at most pi/8, which is no larger than the sum and
// errs by e. The result changes less than y/x does, so the three after it share its bound.
template <class V>
SB_INLINE Estimate<V> atan2(V y, V x) {
  const auto steep = abs(y) > abs(x);
  const V rise = select(steep, abs(x), abs(y)), run = select(steep, abs(y), abs(x));
  const auto diagonal = rise > 0.4142 * run;
  const V z = select(diagonal, rise - run, rise) / select(diagonal, rise + run, run);
  V angle = mul_add(z, horner(kAtan, z * z), select(diagonal, V(kPi.hi / 4), V(0.0)));
  angle = select(steep, kPi.hi / 2 - angle, angle);
  return {copysign(select(x < 0.0, kPi.hi - angle, angle), y), 1.125 * e};
}

template <class V>
SB_INLINE Estimate<V> atan(V x) {
  return atan2(x, V(1.0));
}

template <class V>
SB_INLINE Estimate<V> asin(V x) {
  return atan2(x, sqrt((1.0 - x) * (1.0 + x)));
}

template <class V>
SB_INLINE Estimate<V> acos(V x) {
  return atan2(sqrt((1.0 - x) * (1.0 + x)), x);
}

// The error function and its relatives

// erfc(t) for t = size * unit in [0, 10.5], given the square of the unit. The square of a float32
// is exact, so the exponential errs by 0.42 e and the polynomial by e. erfc(10.5) is below 2^-163.
template <class V>
SB_INLINE V gaussian_tail(V size, double unit, double square) {
  const V v = 1.0 / mul_add(size, V(unit), V(kErfcShift));
  return exponential(size * size, -square * kLog2E.hi).value() *
         (v * horner(kErfc, v - kErfcCentre));
}

// Above 1, erfc is less than a fifth of erf.
template <class V>
SB_INLINE Estimate<V> erf(V x) {
  const V central = x * horner(kErf, x * x);
  const auto far = abs(x) > 1.0;
  if (!any(far)) return {central, 1.125 * e};
  const V tail = gaussian_tail(min(V(10.5), abs(x)), 1, 1);
  return {select(far, copysign(1.0 - tail, x), central), 1.125 * e};
}

// In erfc and gelu, a tail is taken only from something at least twice its size.
template <class V>
SB_INLINE Estimate<V> erfc(V x) {
  const V tail = gaussian_tail(min(V(10.5), abs(x)), 1, 1);
  return {select(x < 0.0, 2.0 - tail, tail), 1.5 * e};
}

template <class V>
SB_INLINE Estimate<V> gelu(V x) {
  const V size = min(V(14.75), abs(x));
  return {mul_add(-0.5 * size, gaussian_tail(size, kRootHalf.hi, 0.5), max(V(0.0), x)), 1.5 * e};
}

// For any double that is not subnormal. w errs by 3 u + (l + 16 u) w, and the ratio changes by at
// most 0.27 times the first part and 0.6 times the second's share of w: 0.005 e beside its own e.
template <class V>
SB_INLINE Estimate<V> erfinv(V x) {
  const V w = -log((1.0 - x) * (1.0 + x)).value;
  V ratio = horner(kErfinv, w - 2.0);
  if (any(w > 4.0)) {
    const V tail = select(w == infinity(), w, horner(kErfinvTail, 1.0 / sqrt(w) - 0.25));
    ratio = select(w > 4.0, tail, ratio);
  }
  return {x * ratio, 1.125 * e};
}

// Gamma functions, by Stirling's series at z = x + 8

// gain - loss, where each errs by 2 l, roundings included. The guard keeps that below 2^-30 of the
// difference. Down to x = -2^-7, z stays in the polynomials' domain and no sum cancels by over 3%.
template <class V>
SB_INLINE Estimate<V> difference(V x, V gain, V loss) {
  const auto inside = (x > -0x1p-7) & (abs(x) > 0.0);
  const auto sound = inside & (abs(gain - loss) >= 0x1p-13 * (abs(gain) + abs(loss)));
  return {select(sound, gain - loss, V(not_a_number())), 0x1.1p-30};
}

// x (x + 1) ... (x + 7), and its derivative. No float32 makes it overflow.
template <class V>
struct RisingFactorial {
  V value, derivative = 1.0;

  SB_INLINE explicit RisingFactorial(V x) : value(x) {
    for (double i = 1; i < 8; ++i) {
      derivative = mul_add(derivative, x + i, value);
      value = value * (x + i);
    }
  }
};

// The gain is above 8, and 1.9 times it bounds (z - 1/2) log z. So it errs by less than 2 l, even
// with the 15 u that the rounded factorial adds to the loss.
template <class V>
SB_INLINE Estimate<V> lgamma(V x) {
  const V z = x + 8.0, inverse = 1.0 / z;
  const V rest = mul_add(inverse, horner(kLgamma, inverse * inverse), kLogRootTwoPi.hi - z);
  const V loss = log(abs(RisingFactorial<V>(x).value)).value;
  return difference(x, mul_add(z - 0.5, log(z).value, rest), loss);
}

// The gain is above 2, and 1.04 times it bounds log z.
template <class V>
SB_INLINE Estimate<V> digamma(V x) {
  const V z = x + 8.0, inverse = 1.0 / z;
  const V rest = inverse * mul_add(inverse, horner(kDigamma, inverse * inverse), V(0.5));
  const RisingFactorial<V> factorial(x);
  return difference(x, log(z).value - rest, factorial.derivative / factorial.value);
}

}  // namespace estimate
}  // namespace samebits
