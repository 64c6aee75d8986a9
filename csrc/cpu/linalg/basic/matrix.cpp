#include "cpu/linalg/basic/matrix.h"

#include "cpu/linalg/basic/packs.h"

namespace samebits::linalg {
namespace {

template <class To, class From>
SB_INLINE void assign(To& to, From from, bool) {
  to = static_cast<To>(from);
}

template <class To, class From>
SB_INLINE void assign(ComplexOf<To>& to, ComplexOf<From> from, bool conjugates) {
  to = {static_cast<To>(from.re), static_cast<To>(conjugates ? -from.im : from.im)};
}

template <int kRows, class To, class From>
SB_INLINE int64_t copy_bands(const Matrix<To>& to, const Matrix<From>& from, int64_t start,
                             bool conjugates) {
  for (; start + kRows <= to.rows; start += kRows) {
    for (int64_t j = 0; j < to.columns; ++j) {
      To band[kRows];
      for (int i = 0; i < kRows; ++i) assign(band[i], from(start + i, j), conjugates);
      if (to.down == 1) {
        __builtin_memcpy(&to(start, j), band, sizeof band);
      } else {
        for (int i = 0; i < kRows; ++i) to(start + i, j) = band[i];
      }
      asm("");  // keeps the compiler from vectorising across the columns
    }
  }
  return start;
}

template <class To, class From>
SB_OUTLINE void copy_columns(const Matrix<To> to, const Matrix<From> from, bool conjugates) {
  if (to.down == 1 && from.down == 1 && to.rows > 16) {
    for (int64_t j = 0; j < to.columns; ++j) {
      To* __restrict const column = &to(0, j);
      const From* __restrict const values = &from(0, j);
      for (int64_t i = 0; i < to.rows; ++i) assign(column[i], values[i], conjugates);
    }
    return;
  }
  // A few rows at a time stay in the cache, whatever their stride.
  const int64_t done = copy_bands<4>(to, from, copy_bands<8>(to, from, 0, conjugates), conjugates);
  copy_bands<1>(to, from, done, conjugates);
}

SB_INLINE Pack<double> times(Pack<double> x, double y) { return x * y; }
SB_INLINE Pack<Complex> times(Pack<Complex> x, Complex y) {
  Pack<Complex> high = Doubles(0), low = high;
  add_term<true>(high, low, x, broadcast(y));
  return rounded<true>(high, low);
}

// Both divide the first entries of a contiguous column, and return how many.
int64_t divide_packs(const Matrix<double>& x, double y) {
  int64_t i = 0;
  for (; i + kLanes <= x.rows; i += kLanes) store(&x(i), load(&x(i)) / y);
  return i;
}

int64_t divide_packs(const Matrix<Complex>& x, Complex y) {
  if (y.im == 0) return divide_packs({&x.data->re, 2 * x.rows, 1, 1}, y.re) / 2;
  if (safe_scale(larger_part(y)) != 1) return 0;
  const double square = squared_magnitude(y);
  int64_t i = 0;
  for (; i + kLanes <= x.rows; i += kLanes) {
    const Pack<Complex> z = load(&x(i)), product = times(z, conjugate(y));
    const Doubles size = max(abs(z.re), abs(z.im));
    if (!all(((size >= 0x1p-400) | (size == 0.0)) & (size <= 0x1p400))) break;  // needs a scale
    store(&x(i), {product.re / square, product.im / square});
  }
  return i;
}

template <bool kCompensated, class T>
double add_squares(const Matrix<T>& x, double scale) {
  double high = 0, low = 0;
  for (int64_t j = 0; j < x.columns; ++j) {
    for (int64_t i = 0; i < x.rows; ++i) {
      const T y = x(i, j) * scale;
      add_term<kCompensated>(high, low, real(y), real(y));
      if constexpr (kIsComplex<T>) add_term<kCompensated>(high, low, y.im, y.im);
    }
  }
  return rounded<kCompensated>(high, low);
}

}  // namespace

template <class To, class From>
void copy(const Matrix<To>& to, const Matrix<From>& from) {
  const bool conjugates = to.is_conjugate != from.is_conjugate;
  if (to.rows * to.columns >= 36) {
    const bool by_rows = to.rows == 1 || (to.across == 1 && to.columns > 1);
    return by_rows ? copy_columns(to.transposed(), from.transposed(), conjugates)
                   : copy_columns(to, from, conjugates);
  }
  for (int64_t j = 0; j < to.columns; ++j) {
    for (int64_t i = 0; i < to.rows; ++i) {
      assign(to(i, j), from(i, j), conjugates);
      asm("");  // keeps the loop scalar: it is too short for anything else to pay
    }
  }
}

template <class T>
void scale(const Matrix<T>& column, T factor) {
  int64_t i = 0;
  for (; column.down == 1 && i + kLanes <= column.rows; i += kLanes) {
    store(&column(i), times(load(&column(i)), factor));
  }
  for (; i < column.rows; ++i) column(i) = column(i) * factor;
}

template <class T>
void divide(const Matrix<T>& column, T divisor) {
  int64_t i = 0;
  if (column.down == 1 && column.rows >= kLanes) i = divide_packs(column, divisor);
  for (; i < column.rows; ++i) column(i) = column(i) / divisor;
}

template <class T>
void fill(const Matrix<T>& x, double value) {
  transform(x, [value](T) { return T(value); });
}

template <class T>
void keep_lower(const Matrix<T>& x) {
  for (int64_t j = 1; j < x.columns; ++j) {
    for (int64_t i = 0; i < lesser(j, x.rows); ++i) x(i, j) = 0;
  }
}

// Sizes are in the order of their bits, with NaN last.
template <class T>
double largest_part(const Matrix<T>& x) {
  int64_t largest = 0;
  for (int64_t j = 0; j < x.columns; ++j) {
    for (int64_t i = 0; i < x.rows; ++i) {
      const int64_t size = bit_cast<int64_t>(abs(larger_part(x(i, j))));
      largest = size > largest ? size : largest;
    }
  }
  return bit_cast<double>(largest);
}

template <class T>
double normalise(const Matrix<T>& x) {
  const double size = largest_part(x);
  if (!(size < infinity())) return fill(x, 0), not_a_number();
  transform(x, [factor = 1 / binade(size)](T entry) { return entry * factor; });
  return binade(size);
}

template <class T>
double sum_of_squares(Precision precision, const Matrix<T>& x, double scale) {
  return precision == Precision::full ? add_squares<true>(x, scale) : add_squares<false>(x, scale);
}

template <class T>
double norm(Precision precision, const Matrix<T>& x) {
  const double scale = safe_scale(largest_part(x));
  return sqrt(sum_of_squares(precision, x, scale)) / scale;
}

#define SB_COPY(To, From) template void copy(const Matrix<To>&, const Matrix<From>&)
SB_COPY(double, double);
SB_COPY(double, float);
SB_COPY(float, double);
SB_COPY(Complex, double);
SB_COPY(Complex, Complex);
SB_COPY(Complex, ComplexOf<float>);
SB_COPY(ComplexOf<float>, Complex);
SB_REAL_AND_COMPLEX(fill);
SB_REAL_AND_COMPLEX(scale);
SB_REAL_AND_COMPLEX(divide);
SB_REAL_AND_COMPLEX(keep_lower);
SB_REAL_AND_COMPLEX(largest_part);
SB_REAL_AND_COMPLEX(normalise);
SB_REAL_AND_COMPLEX(sum_of_squares);
SB_REAL_AND_COMPLEX(norm);

}  // namespace samebits::linalg
