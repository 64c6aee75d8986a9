// Gaussian elimination. What earlier panels take from an entry is one sum. Inside a panel the
// columns are eliminated one at a time, so that equal rows stay equal and cancel exactly.
#include "arithmetic/functions/names.h"
#include "cpu/functions/functions.h"
#include "cpu/linalg/basic/packs.h"
#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/elimination.h"

namespace samebits::linalg {
namespace {

constexpr int64_t kPanel = 32;  // a part of the formula

// A difference below this share of its first term is taken for the multiplier's rounding error,
// and set to zero, so that a small singular matrix is found singular. For float64 the share is the
// bound on that error; for float32 it allows for 128 of them, and is still far below the data's
// ulp.
template <bool kIsFull>
constexpr double kNoise = kIsFull ? 0x1p-53 : 0x1p-46;

template <class V>
SB_INLINE V denoised(V difference, V term, double noise) {
  return select(abs(difference) < V(noise) * abs(term), V(0), difference);
}

// a - l u.
template <bool kIsFull, class V>
SB_INLINE V eliminated(V a, V l, V u) {
  return denoised(fma(-l, u, a), a, kNoise<kIsFull>);
}

template <bool kIsFull, class V>
SB_INLINE ComplexOf<V> eliminated(ComplexOf<V> a, ComplexOf<V> l, ComplexOf<V> u) {
  ComplexOf<V> high = -a, low = V(0);
  add_term<kIsFull>(high, low, l, u);
  high = rounded<kIsFull>(high, low, -1);
  return {denoised(high.re, a.re, kNoise<kIsFull>), denoised(high.im, a.im, kNoise<kIsFull>)};
}

// NaN wins.
template <class T>
int64_t first_largest(const T* column, int64_t count) {
  int64_t position = 0;
  double largest = taxicab(column[0]);
  for (int64_t i = 1; i < count && largest == largest; ++i) {
    const double size = taxicab(column[i]);
    if (!(size <= largest)) largest = size, position = i;
  }
  return position;
}

template <class T>
SB_INLINE void make_multipliers(T* l, int64_t count, T pivot) {
  const T divisor = pivot == 0 ? T(1) : pivot;  // the column is then zero, or `info` tells
  int64_t start = 0;
  if constexpr (kIsComplex<T>) {  // z / z can miss 1 by an ulp
    for (int64_t i = 0; i < count; ++i) {
      if (l[i] != divisor || !(larger_part(divisor) < infinity())) continue;
      divide<T>({l + start, i - start, 1, 1}, divisor);
      l[i] = 1, start = i + 1;
    }
  } else if (count < kLanes) {
    for (int64_t i = 0; i < count; ++i) l[i] /= divisor;
    return;
  }
  divide<T>({l + start, count - start, 1, 1}, divisor);
}

// Eliminates the first column, whose pivot is in place.
template <bool kIsFull, class T>
SB_INLINE void eliminate(const Matrix<T> a) {
  T* const l = a.data;
  const int64_t odd = (a.rows - 1) % kLanes;  // rows at the top, so that the packs stay the same
  make_multipliers(l + 1, a.rows - 1, l[0]);
  for (int64_t j = 1; j < a.columns; ++j) {
    T* const column = &a(0, j);
    const T u = column[0];
    for (int64_t i = 1; i <= odd; ++i) {
      column[i] = eliminated<kIsFull>(column[i], l[i], u);
      asm("");  // keeps the loop scalar
    }
    for (int64_t i = odd + 1; i < a.rows; i += kLanes) {
      store(column + i, eliminated<kIsFull>(load(column + i), load(l + i), broadcast(u)));
    }
  }
}

template <class T>
void permute(const Matrix<T>& x, const Pivots& pivots, int64_t start, int64_t end) {
  for (int64_t j = 0; j < x.columns; ++j) {
    for (int64_t i = start; i < end; ++i) exchange(x(i, j), x(pivots(i) - 1, j));
  }
}

// x * 2^exponent, in two finite factors. The first product is exact unless the second is 0.
template <class T>
T times_power_of_two(T x, int64_t exponent) {
  exponent = exponent < -2044 ? -2044 : lesser(exponent, 2046);
  const int64_t half = (exponent + 2044) / 2 - 1022;
  return x * power_of_two(half) * power_of_two(exponent - half) + T(0);
}

}  // namespace

template <class T>
int32_t lu_factor(Precision precision, const Matrix<T>& a, const Pivots& pivots, bool exchanges) {
  const int64_t size = lesser(a.rows, a.columns);
  for (int64_t start = 0; start < size; start += kPanel) {
    const int64_t count = lesser(kPanel, size - start), end = start + count;
    const Matrix<T> columns = a.from(0, start).left(count), known = a.from(start).left(start);
    subtract_product(precision, columns.from(start), known, columns.top(start));
    for (int64_t j = start; j < end; ++j) {
      const int64_t chosen = exchanges ? j + first_largest(&a(j, j), a.rows - j) : j;
      pivots(j) = static_cast<int32_t>(chosen + 1);
      exchange_rows(columns, j, chosen);
      const Matrix<T> rest = columns.from(j, j - start);
      precision == Precision::full ? eliminate<true>(rest) : eliminate<false>(rest);
      if (a.rows > 1 << 10) check_interrupt();
    }
    permute(a.left(start), pivots, start, end);
    if (end == a.columns) break;
    const Matrix<T> right = a.from(0, end), rows = right.from(start).top(count);
    permute(right, pivots, start, end);
    subtract_product(precision, rows, known.top(count), right.top(start));
    substitute<T>(precision, columns.from(start).top(count), rows, Triangle::lower,
                  Diagonal::is_one);
  }
  return first_zero_pivot(a);
}

template <class T>
void lu_solve(Precision precision, const Coefficients<T>& lu, const Pivots& pivots,
              const Matrix<T>& b, bool adjoint) {
  if (adjoint) {
    substitute<T>(precision, lu.adjoint(), b, Triangle::lower);
    substitute<T>(precision, lu.adjoint(), b, Triangle::upper, Diagonal::is_one);
    for (int64_t j = 0; j < b.columns; ++j) {
      for (int64_t i = b.rows - 1; i >= 0; --i) exchange(b(i, j), b(pivots(i) - 1, j));
    }
  } else {
    permute(b, pivots, 0, b.rows);
    substitute<T>(precision, lu, b, Triangle::lower, Diagonal::is_one);
    substitute<T>(precision, lu, b, Triangle::upper);
  }
}

// Neighbours are multiplied in pairs, after a scaling that rules out overflow and underflow.
template <class T>
Determinant<T> determinant(const Matrix<T>& lu, const Pivots& pivots) {
  if (lu.rows == 0) return {1, 1};
  const Zeros<T> factors(lu.rows);
  for (int64_t i = 0; i < lu.rows; ++i) factors(i) = pivots(i) == i + 1 ? lu(i, i) : -lu(i, i);
  int64_t exponent = 0;
  for (int64_t count = lu.rows;; count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own = exponent_of(larger_part(factors(i)));
      factors(i) = factors(i) / power_of_two(own), exponent += own;
    }
    if (count == 1) return {times_power_of_two(factors(0), exponent), phase(factors(0))};
    for (int64_t i = 0; i < count; i += 2) {
      factors(i / 2) = i + 1 < count ? factors(i) * factors(i + 1) : factors(i);
    }
  }
}

template <class T>
double log_determinant(const Matrix<T>& lu) {
  const Zeros<double> sizes(lu.rows);
  for (int64_t i = 0; i < lu.rows; ++i) sizes(i) = magnitude(lu(i, i));
  Tally tally;
  samebits::evaluate<double>(static_cast<int>(FunctionCode::log), sizes.data, nullptr, sizes.data,
                             lu.rows, Dtype::float64, tally);
  double high = 0, low = 0;
  for (int64_t i = 0; i < lu.rows; ++i) add_term<true>(high, low, sizes(i), 1.0);
  return rounded<true>(high, low);
}

SB_REAL_AND_COMPLEX(log_determinant);
SB_REAL_AND_COMPLEX(lu_factor);
SB_REAL_AND_COMPLEX(lu_solve);
SB_REAL_AND_COMPLEX(determinant);

}  // namespace samebits::linalg
