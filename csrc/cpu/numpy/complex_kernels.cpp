#include <algorithm>

#include "arithmetic/functions/names.h"
#include "cpu/formulas/complex_product.h"
#include "cpu/functions/functions.h"
#include "cpu/numpy/kernels.h"
#include "cpu/vector.h"

namespace samebits::numpy {
namespace {

template <class T>
void apply(FunctionCode code, const T* x, const T* y, T* out, int count) {
  elementary(static_cast<int>(code), x, y, out, count, kDtypeOf<T>);
}

// a * b, in which a zero wins over an infinity or NaN.
double times(double a, double b) {
  if (a != 0 && b != 0) return a * b;
  return a == a && b == b ? copysign(0.0, a) * copysign(1.0, b) : a == a ? a : b;
}

}  // namespace

template <class T>
void complex_modulus(int, const T* z, const T*, T* out, int count, Dtype) {
  T im[kBlock];
  int i = 0;
  do {
    out[i] = z[2 * i], im[i] = z[2 * i + 1];
  } while (++i < count);
  apply(FunctionCode::hypot, out, im, out, count);
}

template <class T>
void complex_product(int, const T* x, const T* y, T* out, int count, Dtype) {
  multiply_pairs(x, y, out, 2 * count);
}

template <class T>
void complex_exp(int, const T* z, const T*, T* out, int count, Dtype) {
  constexpr double kLargestExponent = 709;  // exp is finite up to here
  double size[kBlock], cos[kBlock], sin[kBlock];
  int i = 0;
  do {
    size[i] = min(kLargestExponent, z[2 * i]), sin[i] = z[2 * i + 1];
  } while (++i < count);
  apply(FunctionCode::exp, size, size, size, count);
  apply(FunctionCode::cos, sin, sin, cos, count);
  apply(FunctionCode::sin, sin, sin, sin, count);
  for (i = 0; i < count; ++i) {
    const double x = z[2 * i], y = z[2 * i + 1];
    double re = times(size[i], cos[i]), im = times(size[i], sin[i]);
    if (x > kLargestExponent) {
      double excess = x - kLargestExponent;
      apply(FunctionCode::exp, &excess, &excess, &excess, 1);
      re = times(re, excess), im = times(im, excess);
    }
    if (!(abs(y) < infinity())) {  // C's Annex G
      im = x == -infinity() ? 0 : not_a_number();
      re = x == infinity() ? x : im;
    }
    out[2 * i] = static_cast<T>(re), out[2 * i + 1] = static_cast<T>(im);
  }
}

// The parts are in vectors of their own. Side by side, GCC 12 would fuse their products and sums
// into one instruction, whatever -ffp-contract says.
template <class T>
void complex_quotient(int, const T* x, const T* y, T* out, int count, Dtype) {
  using V = Vec<T>;
  for (int i = 0; i < count; i += V::size) {
    const int lanes = std::min(V::size, count - i);
    const auto part = [&](const T* first) {
      V values;
      for (int lane = 0; lane < V::size; ++lane) {
        values.raw[lane] = first[2 * (i + std::min(lane, lanes - 1))];
      }
      return values;
    };
    const V a = part(x), b = part(x + 1), c = part(y), d = part(y + 1);
    const auto is_flat = abs(c) >= abs(d);
    const V run = select(is_flat, c, d), rise = select(is_flat, d, c);
    const V slope = rise / run, scale = T(1) / (run + rise * slope);
    const auto by_zero = (c == T(0)) & (d == T(0));
    const V re = select(is_flat, a + b * slope, a * slope + b) * scale;
    const V im = select(is_flat, b - a * slope, b * slope - a) * scale;
    const V results[] = {select(by_zero, a * T(infinity()), re),
                         select(by_zero, b * T(infinity()), im)};
    for (int lane = 0; lane < lanes; ++lane) {
      for (int j : {0, 1}) out[2 * (i + lane) + j] = results[j][lane];
    }
  }
}

template <class T>
void complex_reciprocal(int code, const T* z, const T*, T* out, int count, Dtype dtype) {
  T ones[2 * kBlock];
  int i = 0;
  do {
    ones[2 * i] = 1, ones[2 * i + 1] = 0;
  } while (++i < count);
  complex_quotient(code, ones, z, out, count, dtype);
}

SB_INSTANTIATE_KERNEL(complex_modulus);
SB_INSTANTIATE_KERNEL(complex_product);
SB_INSTANTIATE_KERNEL(complex_exp);
SB_INSTANTIATE_KERNEL(complex_quotient);
SB_INSTANTIATE_KERNEL(complex_reciprocal);

}  // namespace samebits::numpy
