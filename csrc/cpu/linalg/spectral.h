// Eigenvalues, singular values and what is made of them, for one matrix that is not empty.
//
// The input is overwritten, and results are written over zeros. Vectors are left out if they are
// given no columns, and the values do not depend on that.
#pragma once

#include "cpu/linalg/basic/matrix.h"

namespace samebits::linalg {

// Makes the first largest entry of a column, as the caller's dtype shows it, real and positive.
// Returns the factor that does so.
template <class T>
T standardise_phase(Precision precision, const Matrix<T>& column);

// Reads the lower triangle. The values rise.
template <class T>
void eigh(Precision precision, const Matrix<T>& a, const Matrix<double>& values,
          const Matrix<T>& vectors);

// a = u diag(values) v^H, for an a that is not wide, and has been through `normalise`. The values
// fall. u has at least as many columns as a.
template <class T>
void tall_svd(Precision precision, const Matrix<T>& a, const Matrix<T>& u,
              const Matrix<double>& values, const Matrix<T>& v);

// `normalise`, for a matrix whose singular values are wanted: NaN is an error.
template <class T>
double normalise_for_svd(const Matrix<T>& a);

// The whole of it, with the signs fixed, for a matrix that is `tall`, or else its adjoint.
template <class T>
void svd(Precision precision, const Matrix<T>& tall, bool is_adjoint, const Matrix<T>& u,
         const Matrix<double>& values, const Matrix<T>& v);

// The values of a matrix that is not finite are NaN.
template <class T>
void eig(Precision precision, const Matrix<T>& a, const Matrix<Complex>& values,
         const Matrix<Complex>& vectors);

// The x that minimises |a x - b|, for full rank. Returns `info`. Leaves a and b as they are.
template <class T>
int32_t least_squares_by_qr(Precision precision, const Matrix<T>& a, const Matrix<T>& b,
                            const Matrix<T>& x);

// The shortest such x, over the singular values above rcond times the largest. Returns their
// number, and writes all of them unless `values` has no rows. It is found by QR if they all count
// and are above 2^-40 of the largest, and else by the SVD; and corrected once by its residual.
template <class T>
int64_t least_squares(Precision precision, const Matrix<T>& a, const Matrix<T>& b, double rcond,
                      const Matrix<T>& x, const Matrix<double>& values);

// In place.
template <class T>
void exponentiate(Precision precision, const Matrix<T>& a);

}  // namespace samebits::linalg
