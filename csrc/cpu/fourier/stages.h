// The stages of a complex transform in float64, with one signal in each lane.
//
// Decimation in frequency: a stage of radix r splits each of S pending transforms of length r * m
// into r of length m. It reads an array of shape (S, r, m), and writes one of shape (r, S, m).
#pragma once

#include <vector>

#include "cpu/vector.h"

namespace samebits {

template <class V>
struct Complex {
  V re, im;

  // GCC would copy the whole in pieces of 16 bytes, which the next load of a vector has to wait
  // for.
  Complex() = default;
  SB_INLINE Complex(V real, V imaginary) : re(real), im(imaginary) {}
  SB_INLINE Complex(const Complex& z) : re(z.re), im(z.im) {}
  SB_INLINE Complex& operator=(const Complex& z) { return re = z.re, im = z.im, *this; }

  SB_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  SB_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  SB_INLINE Complex operator*(V factor) const { return {re * factor, im * factor}; }
  SB_INLINE Complex conj() const { return {re, -im}; }
  SB_INLINE Complex times_i() const { return {-im, re}; }
  SB_INLINE Complex over_i() const { return {im, -re}; }
  SB_INLINE Complex swapped() const { return {im, re}; }
};

using Root = Complex<double>;

// The product with a root of unity, or with another entry of a table.
template <class V, class W>
SB_INLINE Complex<V> turned(Complex<V> z, Complex<W> w) {
  return {fma(z.re, V(w.re), -(z.im * V(w.im))), fma(z.re, V(w.im), z.im * V(w.re))};
}

constexpr int kLargestRadix = 61;

struct Stage {
  int radix;
  int64_t pending, m;
  bool has_twiddles;        // all but the last of a whole transform do
  std::vector<Root> roots;  // of order `radix`
};

// Runs the stages on x, with y as working space, and returns the one that holds the result. For
// each stage and each j below m, `twiddles` has those of the outputs 1 to r - 1.
template <class W>
Complex<Doubles>* run_stages(const std::vector<Stage>& stages, const Complex<W>* twiddles,
                             Complex<Doubles>* x, Complex<Doubles>* y);

}  // namespace samebits
