#include "cpu/linalg/basic/number.h"

namespace samebits::linalg {

double squared_magnitude(Complex z) {
  double high = 0, low = 0;
  add_term<true>(high, low, z.re, z.re);
  add_term<true>(high, low, z.im, z.im);
  return rounded<true>(high, low);
}

Complex operator*(Complex x, Complex y) {
  Complex high = 0, low = 0;
  add_term<true>(high, low, x, y);
  return rounded<true>(high, low);
}

Complex operator/(Complex x, Complex y) {
  if (y.im == 0) return x / y.re;
  if (larger_part(y) == infinity()) return x * 0.0;
  const double above = safe_scale(larger_part(x)), below = safe_scale(larger_part(y));
  y = y * below;
  const Complex quotient = (x * above) * conjugate(y) / squared_magnitude(y);
  return above == below ? quotient : quotient / above * below;
}

double magnitude(Complex z) {
  if (z.im == 0) return abs(z.re);
  const double scale = safe_scale(larger_part(z));
  return sqrt(squared_magnitude(z * scale)) / scale;
}

Complex phase(Complex z) {
  z = z * safe_scale(larger_part(z));
  return z == 0 ? 0 : z / magnitude(z);
}

Complex square_root(Complex z) {
  const double larger = sqrt((magnitude(z) + abs(z.re)) / 2);
  if (larger == 0) return 0;
  const double smaller = z.im / (2 * larger);
  return z.re >= 0 ? Complex(larger, smaller) : Complex(abs(smaller), copysign(larger, z.im));
}

}  // namespace samebits::linalg
