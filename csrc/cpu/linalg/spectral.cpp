// Hermitian eigenvalues and singular values: reflections to two diagonals, and then QR sweeps.
#include "cpu/linalg/spectral.h"

#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/sweeps.h"

namespace samebits::linalg {
namespace {

// The positions in the order of their keys; of equal ones, the lowest first.
template <class Key>
void sort_positions(const Matrix<int64_t>& order, Key key) {
  for (int64_t i = 0; i < order.rows; ++i) {
    int64_t place = i;
    for (; place > 0 && key(i) < key(order(place - 1)); --place) order(place) = order(place - 1);
    order(place) = i;
  }
}

// One Newton step towards orthogonality, which many rotations have worn by several ulps:
// z + z (I - z^T z) / 2. The correction is so small that plain sums do for it.
void polish(const Matrix<double>& z) {
  constexpr int64_t kBand = 32;  // of columns, so that little but a triangle is computed
  const int64_t n = z.rows;
  const Zeros<double> defect(n, n), correction(n, n);
  fill(defect.diagonal(), 1);
  for (int64_t j = 0; j < n; j += kBand) {
    const int64_t count = lesser(kBand, n - j);
    const Matrix<double> band = defect.from(j, j).left(count);
    subtract_product(Precision::full, band, z.from(0, j).transposed(), z.from(0, j).left(count));
    copy(defect.from(j, j + count).top(count), band.from(count).transposed());
  }
  multiply<double>(Precision::single, correction, z, defect);
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = 0; i < n; ++i) z(i, j) += correction(i, j) * 0.5;
  }
}

template <class T>
void write_vectors(Precision precision, Rotations& rotations, const Matrix<int64_t>& order,
                   const Matrix<T>& vectors) {
  if constexpr (kIsComplex<T>) {
    const Zeros<double> z(order.rows, order.rows);
    write_vectors<double>(precision, rotations, order, z);
    copy<T, double>(vectors, z);
  } else {
    rotations.write(vectors, order);
    if (precision == Precision::full) polish(vectors);
  }
}

template <class T>
void spoil(const Matrix<T>& x) {
  fill(x, not_a_number());
}

}  // namespace

template <class T>
T standardise_phase(Precision precision, const Matrix<T>& column) {
  int64_t position = 0;
  double largest = 0;
  for (int64_t i = 0; i < column.rows; ++i) {
    double size = magnitude(column(i));
    if (precision == Precision::single) size = round_to_float32(size);
    if (size > largest) largest = size, position = i;
  }
  const T factor = conjugate(phase(column(position)));
  scale(column, factor);
  column(position) = real(column(position));
  return factor;
}

template <class T>
void eigh(Precision precision, const Matrix<T>& a, const Matrix<double>& values,
          const Matrix<T>& vectors) {
  const int64_t n = a.rows;
  for (int64_t j = 0; j < n; ++j) {
    a(j, j) = real(a(j, j));
    for (int64_t i = 0; i < j; ++i) a(i, j) = conjugate(a(j, i));
  }
  const double corner = real(a(0, 0)), scale = normalise(a);
  if (scale != scale) {  // LAPACK gives NaN for the sizes that need no iteration
    if (n > 2) throw Failure("linalg.eigh: the input contains non-finite values");
    spoil(vectors);
    return fill(values, n == 1 ? corner : scale);
  }
  const Zeros<T> taus(n);
  const Zeros<double> diagonals(n, 2);
  const Band band = {n, &diagonals(0, 0), &diagonals(0, 1)};
  const Reflections<T> q = tridiagonalise<T>(precision, a, taus, band);

  Rotations rotations(vectors.columns);
  diagonalise_symmetric(band, vectors.columns > 0 ? &rotations : nullptr);
  const Zeros<int64_t> order(n);
  sort_positions(order, [&](int64_t i) { return band.d[i]; });
  for (int64_t i = 0; i < n; ++i) values(i) = band.d[order(i)] * scale;
  if (vectors.columns == 0) return;
  write_vectors(precision, rotations, order, vectors);
  q.apply(vectors.from(1));
  for (int64_t j = 0; j < n; ++j) standardise_phase(precision, vectors.column(j));
}

template <class T>
void tall_svd(Precision precision, const Matrix<T>& a, const Matrix<T>& u,
              const Matrix<double>& values, const Matrix<T>& v) {
  const int64_t n = a.columns;
  const bool has_vectors = u.columns > 0;
  const Matrix<T> corner = u.block(0, 0, n, v.columns);
  const Zeros<T> taus(n, 2);
  fill(u.diagonal().from(v.columns), 1);
  if (a.rows >= 2 * n) {
    const Zeros<T> r(n, n);
    const Reflections<T> q = triangularise<T>(precision, a, taus.column(0), r);
    tall_svd<T>(precision, r, corner, values, v);
    if (has_vectors) q.apply(u);
    return;
  }
  const Zeros<T> vectors(n - 1, n - 1);
  const Zeros<double> diagonals(n, 2);
  const Band band = {n, &diagonals(0, 0), &diagonals(0, 1)};
  const Reflections<T> q = {precision, a, taus.column(0)};
  const Reflections<T> p = {precision, vectors, taus.column(1).top(n - 1)};
  bidiagonalise(q, p, band);

  Rotations left(v.columns), right(v.columns);
  diagonalise_bidiagonal(band, has_vectors ? &left : nullptr, has_vectors ? &right : nullptr);
  const Zeros<int64_t> order(n);
  sort_positions(order, [&](int64_t i) { return -abs(band.d[i]); });
  for (int64_t i = 0; i < n; ++i) values(i) = abs(band.d[order(i)]);
  if (!has_vectors) return;
  write_vectors(precision, left, order, corner);
  write_vectors(precision, right, order, v);
  for (int64_t j = 0; j < n; ++j) {
    if (band.d[order(j)] < 0) transform(v.column(j), [](T x) { return T(-real(x)); });
  }
  p.apply(v.from(1));
  q.apply(u);
}

template <class T>
double normalise_for_svd(const Matrix<T>& a) {
  if (const double size = largest_part(a); size != size) {
    throw Failure("linalg.svd: the input contains non-finite values");
  }
  return normalise(a);
}

template <class T>
void svd(Precision precision, const Matrix<T>& tall, bool is_adjoint, const Matrix<T>& u,
         const Matrix<double>& values, const Matrix<T>& v) {
  const double unit = normalise_for_svd(tall);
  if (unit != unit) return spoil(u), spoil(values), spoil(v);
  tall_svd(precision, tall, is_adjoint ? v : u, values, is_adjoint ? u : v);
  scale(values, unit);
  for (int64_t j = 0; j < v.columns; ++j) {
    const T factor = standardise_phase(precision, v.column(j));
    if (j < values.rows) scale(u.column(j), factor);
  }
}

SB_REAL_AND_COMPLEX(standardise_phase);
SB_REAL_AND_COMPLEX(eigh);
SB_REAL_AND_COMPLEX(tall_svd);
SB_REAL_AND_COMPLEX(normalise_for_svd);
SB_REAL_AND_COMPLEX(svd);

}  // namespace samebits::linalg
