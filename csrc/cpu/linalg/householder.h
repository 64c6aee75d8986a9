// Householder reflections H = I - tau v v^H, as LAPACK defines them, and the forms that they give.
#pragma once

#include "cpu/linalg/basic/matrix.h"

namespace samebits::linalg {

// The product Q of k reflections. Column j of `vectors` is zero above row j, and 1 there.
template <class T>
struct Reflections {
  Precision precision;
  Matrix<T> vectors;  // m x k
  Matrix<T> taus;     // k x 1

  // Turns column j of `vectors`, from row j on, into the v such that H^H takes it to beta e1.
  //
  // Returns beta, which is real. It has the opposite sign to the first entry's real part, and is
  // negative if that is zero. But a real multiple of e1 is left alone, with tau = 0.
  double annihilate(int64_t j) const;

  // c = Q c, or Q^H c.
  void apply(const Matrix<T>& c, bool adjoint = false) const;

  // Writes the first columns of Q over zeros.
  void write_columns(const Matrix<T>& q) const;
};

// a = Q r. The vectors are written over a; `taus` and the zeros r have min(m, n) rows.
template <class T>
Reflections<T> triangularise(Precision precision, const Matrix<T>& a, const Matrix<T>& taus,
                             const Matrix<T>& r);

// The two diagonals of a real symmetric tridiagonal, or upper bidiagonal, matrix.
struct Band {
  int64_t n;
  double *d, *e;
};

// Q^H a Q for a Hermitian a, given whole. Returns Q less its first row and column, which are those
// of the identity. Its vectors are written over a.
template <class T>
Reflections<T> tridiagonalise(Precision precision, const Matrix<T>& a, const Matrix<T>& taus,
                              const Band& band);

// Q^H a P, for an a that is not wide, and is itself the vectors of q. Those of p, which is P less
// its first row and column, are at first zero.
template <class T>
void bidiagonalise(const Reflections<T>& q, const Reflections<T>& p, const Band& band);

// Makes a into Q^H a Q, with zeros below the subdiagonal, and q into Q less its first row and
// column.
template <class T>
void to_hessenberg(const Matrix<T>& a, const Reflections<T>& q);

}  // namespace samebits::linalg
