// Triangular systems, and the factorisations that eliminate. All work in place on column-major
// matrices. Pivots and `info` count from 1, as in LAPACK.
#pragma once

#include "cpu/linalg/basic/matrix.h"

namespace samebits::linalg {

enum class Triangle { lower, upper };
// What a row's residual is to the diagonal entry.
enum class Diagonal { divides, is_one, multiplies };

// A square matrix: in working memory, or else as a tensor stores it, to be read a block at a time.
template <class T>
struct Coefficients {
  using Narrow = std::conditional_t<kIsComplex<T>, ComplexOf<float>, float>;

  Matrix<T> wide;
  Matrix<Narrow> narrow;  // in place of `wide`, if it has data
  bool is_stored = false;

  Coefficients(const Matrix<T>& working) : wide(working) {}
  Coefficients(const Matrix<T>& stored, const Matrix<Narrow>& stored_narrow)
      : wide(stored), narrow(stored_narrow), is_stored(true) {}

  Coefficients transposed() const { return with(wide.transposed(), narrow.transposed()); }
  Coefficients adjoint() const { return with(wide.adjoint(), narrow.adjoint()); }

 private:
  Coefficients with(const Matrix<T>& a, const Matrix<Narrow>& b) const {
    return is_stored ? Coefficients(a, b) : Coefficients(a);
  }
};

// Turns the b of a x = b into x. Only the triangle named is read, and any strides will do.
//
// Row i is b[i] - sum of a[i, j] x[j], in the order in which the x[j] were found, over a[i, i].
template <class T>
void substitute(Precision precision, const Coefficients<T>& a, const Matrix<T>& b,
                Triangle triangle, Diagonal diagonal = Diagonal::divides);

// Turns the lower triangle into the L of L L^H, zeroes the rest, and returns `info`.
//
// Column j is a[i, j] - sum of l[i, k] conj(l[j, k]), over the root of its first entry. A pivot
// that is not positive stays, as in LAPACK, and its column is divided by infinity.
template <class T>
int32_t cholesky(Precision precision, const Matrix<T>& a);

// Writes x^H x over zeros, where x is the inverse of the lower triangle, by substitution. Its upper
// triangle is a mirror of the lower.
template <class T>
void invert_cholesky(Precision precision, const Matrix<T>& lower, const Matrix<T>& inverse);

using Pivots = Matrix<int32_t>;

// Gaussian elimination, with partial pivoting if it `exchanges` rows. Leaves L and U in one matrix,
// and returns `info`.
template <class T>
int32_t lu_factor(Precision precision, const Matrix<T>& a, const Pivots& pivots,
                  bool exchanges = true);

// Turns the b of a x = b, or of a^H x = b, into x.
template <class T>
void lu_solve(Precision precision, const Coefficients<T>& lu, const Pivots& pivots,
              const Matrix<T>& b, bool adjoint);

template <class T>
struct Determinant {
  T value, sign;
};

template <class T>
Determinant<T> determinant(const Matrix<T>& lu, const Pivots& pivots);

// log|det|: a compensated sum of correctly rounded logarithms.
template <class T>
double log_determinant(const Matrix<T>& lu);

// Symmetric elimination of the lower triangle with Bunch and Kaufman's pivots, in LAPACK's packing.
template <class T>
int32_t ldl_factor(Precision precision, const Matrix<T>& a, const Pivots& pivots, bool hermitian);

template <class T>
void ldl_solve(Precision precision, const Matrix<T>& packed, const Pivots& pivots,
               const Matrix<T>& b, bool hermitian);

}  // namespace samebits::linalg
