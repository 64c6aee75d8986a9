// The Schur form of a Hessenberg matrix, by Francis's QR iteration.
#pragma once

#include "cpu/linalg/basic/matrix.h"

namespace samebits::linalg {

// Makes t triangular, but for a 2 x 2 block for each conjugate pair if it is real, and writes its
// eigenvalues in that order. The entries of t are finite, with a largest near 1.
//
// z t z^H stays what it was. If z has no rows, only what the values depend on is computed.
template <class T>
void to_schur(const Matrix<T>& t, const Matrix<T>& z, const Matrix<Complex>& values);

// Makes the blocks of a `real` Schur form triangular too, in its complex copy t.
void split_pairs(const Matrix<double>& real, const Matrix<Complex>& t, const Matrix<Complex>& z);

}  // namespace samebits::linalg
