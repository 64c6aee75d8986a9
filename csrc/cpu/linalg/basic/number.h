// The arithmetic of the factorisations: IEEE float64 operations in a fixed order.
#pragma once

#include <type_traits>

#include "arithmetic/lanes.h"

namespace samebits::linalg {

template <class V>
struct ComplexOf {
  V re, im;

  ComplexOf() = default;
  SB_INLINE ComplexOf(V real, V imaginary = V(0)) : re(real), im(imaginary) {}
};

using Complex = ComplexOf<double>;

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;

// That of the caller's dtype. The work is in float64 for both, and its sums carry about twice the
// caller's digits: plain ones for `single`, and compensated ones for `full`.
enum class Precision { single, full };

// Adds a * b to the sum high + low. Every sum of the factorisations takes its terms one at a time.
//
// The compensated step is that of Dot2 (Ogita, Rump and Oishi, 2005): Knuth's two_sum of high and
// the rounded product, in which one fma also recovers the product's own error. The two `mul_add`s
// are subtractions, given to the multipliers because the adders are the busier units.
template <bool kCompensated, class V>
SB_INLINE void add_term(V& high, V& low, V a, V b) {
  if constexpr (kCompensated) {
    const V sum = high + a * b, taken = sum - high;
    const V lost = mul_add(mul_add(taken, V(-1), sum), V(-1), high);
    low = low + (lost + fma(a, b, -taken));
    high = sum;
  } else {
    high = fma(a, b, high);
  }
}

template <bool kCompensated, class V>
SB_INLINE void add_term(ComplexOf<V>& high, ComplexOf<V>& low, ComplexOf<V> a, ComplexOf<V> b) {
  add_term<kCompensated>(high.re, low.re, a.re, b.re);
  add_term<kCompensated>(high.im, low.im, a.im, b.re);
  add_term<kCompensated>(high.re, low.re, -a.im, b.im);
  add_term<kCompensated>(high.im, low.im, a.re, b.im);
}

// The sum times a sign. Zero is +0. An infinite sum has lost its low part.
template <bool kCompensated, class V>
SB_INLINE V rounded(V high, V low, double sign = 1) {
  if constexpr (kCompensated) high = select(abs(low) < V(infinity()), high + low, high);
  return high * V(sign) + V(0);
}

template <bool kCompensated, class V>
SB_INLINE ComplexOf<V> rounded(ComplexOf<V> high, ComplexOf<V> low, double sign = 1) {
  return {rounded<kCompensated>(high.re, low.re, sign),
          rounded<kCompensated>(high.im, low.im, sign)};
}

template <class V>
SB_INLINE ComplexOf<V> operator-(ComplexOf<V> z) {
  return {-z.re, -z.im};
}
template <class V>
SB_INLINE ComplexOf<V> operator*(ComplexOf<V> z, double x) {
  return {z.re * V(x), z.im * V(x)};
}
SB_INLINE Complex operator+(Complex x, Complex y) { return {x.re + y.re, x.im + y.im}; }
SB_INLINE Complex operator-(Complex x, Complex y) { return {x.re - y.re, x.im - y.im}; }
SB_INLINE Complex operator/(Complex z, double x) { return {z.re / x, z.im / x}; }
SB_INLINE bool operator==(Complex x, Complex y) { return x.re == y.re && x.im == y.im; }
SB_INLINE bool operator!=(Complex x, Complex y) { return !(x == y); }

SB_INLINE double real(double x) { return x; }
SB_INLINE double real(Complex z) { return z.re; }
SB_INLINE double imaginary(double) { return 0; }
SB_INLINE double imaginary(Complex z) { return z.im; }
SB_INLINE double conjugate(double x) { return x; }
SB_INLINE Complex conjugate(Complex z) { return {z.re, -z.im}; }

// |re| + |im|, by which LAPACK compares pivots.
SB_INLINE double taxicab(double x) { return abs(x); }
SB_INLINE double taxicab(Complex z) { return abs(z.re) + abs(z.im); }

// max(|re|, |im|), which cannot overflow. NaN wins.
SB_INLINE double larger_part(double x) { return abs(x); }
SB_INLINE double larger_part(Complex z) { return z.re != z.re ? z.re : max(abs(z.re), abs(z.im)); }

// For exponents from -1022 to 1023.
SB_INLINE double power_of_two(int64_t exponent) {
  return from_bits(static_cast<uint64_t>(exponent + 1023) << 52);
}

// That of the largest normal power of two up to a size, or of the smallest; 0 if it is not finite.
SB_INLINE int64_t exponent_of(double size) {
  const int64_t field = static_cast<int64_t>(to_bits(size) >> 52 & 0x7ff);
  return field == 0x7ff ? 0 : field == 0 ? -1022 : field - 1023;
}
SB_INLINE double binade(double size) { return power_of_two(exponent_of(size)); }

// A power of two that brings a non-zero size to where its square is a normal float64.
SB_INLINE double safe_scale(double size) {
  return size < 0x1p-400 ? 0x1p700 : size > 0x1p400 ? 0x1p-700 : 1;
}

// These two are compensated sums.
double squared_magnitude(Complex z);
Complex operator*(Complex x, Complex y);
// x conj(y) / |y|^2, after a `safe_scale` of each. A real y divides each part, and an
// infinite one multiplies it by 0.
Complex operator/(Complex x, Complex y);

SB_INLINE double magnitude(double x) { return abs(x); }
double magnitude(Complex z);

// x / |x|, and 0 for 0.
SB_INLINE double phase(double x) { return (x > 0) - (x < 0); }
Complex phase(Complex z);

// The root with a real part that is not negative.
Complex square_root(Complex z);

// Instantiates a function template for real and complex numbers.
#define SB_REAL_AND_COMPLEX(function)                   \
  template decltype(function<double>) function<double>; \
  template decltype(function<Complex>) function<Complex>

}  // namespace samebits::linalg
