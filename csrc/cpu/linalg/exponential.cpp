// The matrix exponential: halved until the 1-norm is below 1, summed to degree 19, and squared
// back. The terms left out then sum to less than 1.1 / 20! < 2^-60.
#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/spectral.h"

namespace samebits::linalg {

template <class T>
void exponentiate(Precision precision, const Matrix<T>& a) {
  const int64_t n = a.rows;
  double size = 0;
  for (int64_t j = 0; j < n; ++j) {
    double sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += taxicab(a(i, j));
    if (!(sum < infinity())) return fill(a, not_a_number());
    size = max(sum, size);
  }
  const int64_t squarings = size < 1 ? 0 : exponent_of(size) + 1;

  // Each column is a matrix: the powers from 0 to 4, and two sums that take turns.
  const Zeros<T> flat(n * n, 7), coefficients(4, 5);
  const auto square = [&](int64_t k) { return Matrix<T>{&flat(0, k), n, n, 1, n}; };
  fill(square(0).diagonal(), 1);
  copy(square(1), a);
  transform(flat.column(1), [by = power_of_two(squarings - 1)](T x) { return x / by / 2; });
  multiply(precision, square(2), square(1), square(1));
  multiply(precision, square(3), square(2), square(1));
  multiply(precision, square(4), square(2), square(2));
  double factorial = 1;  // exact up to 22!
  for (int k = 0; k < 20; factorial *= ++k) coefficients(k % 4, k / 4) = 1 / factorial;

  // Horner's rule in the fourth power (Paterson and Stockmeyer).
  int64_t total = 5, next = 6;
  for (int block = 4; block >= 0; --block, exchange(total, next)) {
    multiply(precision, flat.column(next), flat.left(4), coefficients.column(block));
    if (block < 4) add_product(precision, square(next), square(total), square(4));
  }
  for (int64_t done = 0; done < squarings; ++done, exchange(total, next)) {
    multiply(precision, square(next), square(total), square(total));
  }
  copy(a, square(total));
}

SB_REAL_AND_COMPLEX(exponentiate);

}  // namespace samebits::linalg
