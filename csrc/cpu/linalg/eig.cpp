// Eigenvalues and eigenvectors of general matrices.
#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/schur.h"
#include "cpu/linalg/spectral.h"
#include "cpu/linalg/sweeps.h"

namespace samebits::linalg {
namespace {

// An order of rows and columns that puts the eigenvalues that can be read off at the ends.
//
// Of those that remain, the rows with nothing beside the diagonal go to the end; if there are none,
// such columns go to the front; and so on until there are neither.
template <class T>
void find_isolating_order(const Matrix<T>& a, const Matrix<int64_t>& order) {
  const int64_t n = a.rows;
  const Zeros<int64_t> links(n, 2), leaving(n);  // of each row, and of each column
  for (int64_t j = 0; j < n; ++j) {
    order(j) = j;
    for (int64_t i = 0; i < n; ++i) {
      if (i != j && a(i, j) != 0) ++links(i, 0), ++links(j, 1);
    }
  }
  for (int64_t start = 0, end = n, side = 0; side < 2;) {
    int64_t count = 0, kept = start;
    for (int64_t k = start; k < end; ++k) {
      const int64_t i = order(k);
      (links(i, side) == 0 ? leaving(count++) : order(kept++)) = i;
    }
    if (count == 0) {
      ++side;
      continue;
    }
    for (int64_t k = kept - 1; side == 1 && k >= start; --k) order(k + count) = order(k);
    for (int64_t k = 0; k < count; ++k) {
      const int64_t gone = order((side == 0 ? kept : start) + k) = leaving(k);
      for (int64_t i = 0; i < n; ++i) {
        links(i, 0) -= a(i, gone) != 0, links(i, 1) -= a(gone, i) != 0;
      }
    }
    side == 0 ? end -= count : start += count;
    side = 0;
  }
}

// Makes a into D^-1 a D, whose rows have about the norms of its columns, and writes the exponents
// of D over zeros. Each pass goes half of the way, since all the rows move at once.
template <class T>
void balance(const Matrix<T>& a, const Matrix<int64_t>& exponents) {
  constexpr int kPasses = 100, kLargestExponent = 900;
  const int64_t n = a.rows;
  const Zeros<int64_t> steps(n);
  for (int pass = 0; pass < kPasses; ++pass) {
    if (n > 32) check_interrupt();
    bool moves = false;
    for (int64_t i = 0; i < n; ++i) {
      const double row = norm(Precision::single, a.row(i).transposed());
      const double column = norm(Precision::single, a.column(i));
      steps(i) = row > 0 && column > 0 ? (exponent_of(row) - exponent_of(column)) / 4 : 0;
      const int64_t moved = exponents(i) + steps(i);
      if (moved > kLargestExponent || moved < -kLargestExponent) return;
      moves |= steps(i) != 0;
    }
    if (!moves) return;
    for (int64_t j = 0; j < n; ++j) {
      exponents(j) += steps(j);
      for (int64_t i = 0; i < n; ++i) a(i, j) = a(i, j) * power_of_two(steps(j) - steps(i));
    }
  }
}

// The eigenvectors of a triangular t, of any length, by back substitution for all the values at
// once.
void triangular_eigenvectors(Precision precision, const Matrix<Complex>& t,
                             const Matrix<Complex>& x) {
  constexpr int64_t kBand = 32;  // of columns, so that few of the zeros of x are multiplied
  const int64_t n = t.rows;
  fill(x.diagonal(), 1);
  for (int64_t start = 0; start < n; start += kBand) {
    const int64_t end = lesser(start + kBand, n);
    for (int64_t i = end - 2; i >= 0; --i) {
      const int64_t first = i < start ? start : i + 1;
      multiply(precision, x.block(i, first, 1, end - first), t.block(i, i + 1, 1, end - i - 1),
               x.block(i + 1, first, end - i - 1, end - first));
      for (int64_t j = first; j < end; ++j) {
        const double smallest = max(taxicab(t(j, j)) * (2 * kUnitRoundoff), kNegligible);
        const Complex gap = t(j, j) - t(i, i);
        x(i, j) = x(i, j) / (taxicab(gap) < smallest ? Complex(smallest) : gap);
        // So that the next row cannot overflow.
        if (const double size = larger_part(x(i, j)); size > 1 / kUnitRoundoff) {
          transform(x.column(j), [by = binade(size)](Complex y) { return y / by; });
        }
      }
    }
  }
}

// z x, for the eigenvectors x of a Schur form t.
template <class T>
void schur_eigenvectors(Precision precision, const Matrix<T>& t, const Matrix<T>& z,
                        const Matrix<Complex>& vectors) {
  const int64_t n = t.rows;
  if constexpr (kIsComplex<T>) {
    constexpr int64_t kBand = 32;
    const Zeros<Complex> memory(n, n);
    const Matrix<Complex> x = memory.transposed();
    triangular_eigenvectors(precision, t, x);
    for (int64_t start = 0; start < n; start += kBand) {
      const int64_t count = lesser(kBand, n - start), end = start + count;
      multiply(precision, vectors.from(0, start).left(count), z.left(end),
               x.block(0, start, end, count));
    }
  } else {
    const Zeros<Complex> complex_t(n, n), complex_z(n, n);
    copy<Complex>(complex_t, t), copy<Complex>(complex_z, z);
    split_pairs(t, complex_t, complex_z);
    schur_eigenvectors<Complex>(precision, complex_t, complex_z, vectors);
  }
}

}  // namespace

template <class T>
void eig(Precision precision, const Matrix<T>& a, const Matrix<Complex>& values,
         const Matrix<Complex>& vectors) {
  const int64_t n = a.rows, reflections = n > 2 ? n - 2 : 0;
  if (!(largest_part(a) < infinity())) {
    if (vectors.columns > 0) {
      throw std::runtime_error("linalg.eig: the input must not contain infinities or NaN");
    }
    return transform(values, [](Complex) { return Complex(not_a_number(), not_a_number()); });
  }
  const Zeros<int64_t> order(n), exponents(n);
  const Zeros<T> t(n, n), taus(reflections), z(vectors.columns, vectors.columns);
  find_isolating_order(a, order);
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = 0; i < n; ++i) t(i, j) = a(order(i), order(j));
  }
  balance<T>(t, exponents);
  const double scale = normalise<T>(t);

  const Reflections<T> q = {precision, a.block(0, 0, n - 1, reflections), taus};
  fill(q.vectors, 0);
  to_hessenberg<T>(t, q);
  if (z.rows > 0) z(0, 0) = 1, q.write_columns(z.from(1, 1));
  to_schur<T>(t, z, values);
  transform(values, [scale](Complex x) { return x * scale; });
  if (z.rows == 0) return;

  schur_eigenvectors<T>(precision, t, z, vectors);
  const Zeros<Complex> balanced(n);
  for (int64_t j = 0; j < n; ++j) {
    const Matrix<Complex> x = vectors.column(j);
    if (j > 0 && t(j, j - 1) != 0) {  // the second of a conjugate pair
      copy(x, vectors.column(j - 1).transposed().adjoint());
      continue;
    }
    copy<Complex>(balanced, x);
    for (int64_t i = 0; i < n; ++i) x(order(i)) = balanced(i) * power_of_two(exponents(i));
    normalise(x);
    standardise_phase(precision, x);
    if (!kIsComplex<T> && (j + 1 == n || t(j + 1, j) == 0)) {
      transform(x, [](Complex y) { return Complex(y.re); });
    }
    transform(x, [length = norm(precision, x)](Complex y) { return y / length; });
  }
}

SB_REAL_AND_COMPLEX(eig);

}  // namespace samebits::linalg
