// Matrix products in which each entry is one sum of `add_term`s, in the order of the inner index.
#pragma once

#include "cpu/linalg/basic/matrix.h"

namespace samebits::linalg {

// c = sign * (sign * c + a b). No entry of c is also one of a or b.
template <class T>
struct Product {
  Precision precision;
  Matrix<T> c, a, b;
  double sign;
  bool starts_at_zero = false;
  // A sum can be taken in stretches, with the same bits. Its low part, at first zero, waits here.
  Matrix<T> low = {};
  bool is_last = true;
};

template <class T>
void evaluate(const Product<T>& product);

// c = a b.
template <class T>
void multiply(Precision precision, const Matrix<T>& c, const Matrix<T>& a, const Matrix<T>& b) {
  evaluate<T>({precision, c, a, b, 1, true});
}

// c += a b, and c -= a b. Without terms, c stays as it is.
template <class T>
void add_product(Precision precision, const Matrix<T>& c, const Matrix<T>& a, const Matrix<T>& b) {
  if (a.columns > 0) evaluate<T>({precision, c, a, b, 1});
}
template <class T>
void subtract_product(Precision precision, const Matrix<T>& c, const Matrix<T>& a,
                      const Matrix<T>& b) {
  if (a.columns > 0) evaluate<T>({precision, c, a, b, -1});
}

}  // namespace samebits::linalg
