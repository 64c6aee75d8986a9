#include "cpu/linalg/householder.h"

#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/elimination.h"

namespace samebits::linalg {
namespace {

// Both are parts of the formulas.
constexpr int64_t kPanel = 32;    // reflections that are applied together
constexpr int64_t kPending = 64;  // updates of rank 1 that wait to be subtracted together

// Multiplies c by one panel of reflections, or by its adjoint.
//
// The result is c - V W, where row j of W is tau v^H times what the reflections before it have made
// of c. That is a triangular system in V^H V, and needs only two passes over c. Where the first
// columns of c are the identity's, V^H c is read off V.
template <class T>
void apply_panel(const Reflections<T>& q, int64_t start, const Matrix<T>& c, bool adjoint,
                 bool starts_as_identity = false) {
  const int64_t count = lesser(kPanel, q.taus.rows - start);
  const Matrix<T> v = q.vectors.from(start, start).left(count), rows = c.from(start);
  const Zeros<T> system(count, count), w(count, c.columns);
  constexpr int64_t kBand = 12;  // of rows, so that little but the triangle is computed
  for (int64_t i = 0; i < count; i += kBand) {
    const int64_t height = lesser(kBand, count - i), first = adjoint ? 0 : i;
    const int64_t width = adjoint ? i + height : count - i;
    multiply(q.precision, system.block(i, first, height, width), v.adjoint().from(i).top(height),
             v.from(0, first).left(width));
  }
  for (int64_t j = 0; j < count; ++j) {
    system(j, j) = adjoint ? conjugate(q.taus(start + j)) : q.taus(start + j);
  }
  const int64_t known = starts_as_identity ? count : 0;
  copy(w.left(known), v.top(known).adjoint());
  multiply(q.precision, w.from(0, known), v.adjoint(), rows.from(0, known));
  substitute<T>(q.precision, system, w, adjoint ? Triangle::lower : Triangle::upper,
                Diagonal::multiplies);
  subtract_product<T>(q.precision, rows, v, w);
}

int64_t last_panel(int64_t count) { return (count + kPanel - 1) / kPanel * kPanel - kPanel; }

// c = H^H c, for reflection j alone. `room` has an entry for each column of c.
template <class T>
void reflect(const Reflections<T>& q, int64_t j, const Matrix<T>& c, const Matrix<T>& room) {
  const Matrix<T> v = q.vectors.from(j).column(j), w = room.top(c.columns);
  multiply(q.precision, w.transposed(), v.adjoint(), c);
  scale(w, conjugate(q.taus(j)));
  subtract_product(q.precision, c, v, w.transposed());
}

// The part of a matrix that is still to be reduced: base - left right.
//
// Updates of low rank wait in the two factors, so that the base is mostly only read.
template <class T>
class Trailing {
 public:
  Trailing(Precision precision, const Matrix<T>& base)
      : precision_(precision),
        base_(base),
        left_(base.rows, lesser(kPending, 2 * base.columns)),
        right_(base.columns, left_.columns),
        inner_(left_.columns) {}

  // Brings the first column up to date in its place, and removes it.
  void take_column() {
    subtract_product(precision_, base_.column(0), left(), right().column(0));
    base_ = base_.from(0, 1);
  }

  // Removes the first row, and leaves zeros in its place.
  void drop_row() {
    fill(base_.row(0).transposed(), 0);
    base_ = base_.from(1);
  }

  void take_row(const Matrix<T>& row) {
    subtract_product(precision_, base_.row(0), left().row(0), right());
    copy(row, base_.row(0));
    drop_row();
  }

  void times(const Matrix<T>& column, const Matrix<T>& result) const {
    multiply(precision_, result, base_, column);
    multiply(precision_, inner_.top(count_), right(), column);
    subtract_product(precision_, result, left(), inner_.top(count_));
  }

  void after(const Matrix<T>& row, const Matrix<T>& result) const {
    multiply(precision_, result, row, base_);
    multiply(precision_, inner_.top(count_).transposed(), row, left());
    subtract_product(precision_, result, inner_.top(count_).transposed(), right());
  }

  void subtract(const Matrix<T>& column, const Matrix<T>& row) {
    if (count_ == left_.columns) subtract_product(precision_, base_, left(), right()), count_ = 0;
    ++count_;
    copy(left().column(count_ - 1), column);
    copy(right().row(count_ - 1), row);
  }

 private:
  Matrix<T> left() const { return left_.from(left_.rows - base_.rows).left(count_); }
  Matrix<T> right() const {
    return right_.from(right_.rows - base_.columns).left(count_).transposed();
  }

  Precision precision_;
  Matrix<T> base_;
  Zeros<T> left_, right_, inner_;
  int64_t count_ = 0;
};

}  // namespace

template <class T>
double Reflections<T>::annihilate(int64_t j) const {
  const Matrix<T> x = vectors.from(j).column(j), tail = x.from(1);
  const double below = largest_part(tail);
  const T first = x(0);
  if (below == 0 && imaginary(first) == 0) {
    fill(tail, 0);
    x(0) = 1, taus(j) = 0;
    return real(first) + 0;
  }
  const double factor = safe_scale(max(below, larger_part(first)));
  const double length = sqrt(sum_of_squares(precision, x, factor));
  const double beta = real(first) * factor < 0 ? length : -length;
  const T gap = first * factor - T(beta);
  if (factor != 1) transform(tail, [factor](T entry) { return entry * factor; });
  divide(tail, gap);
  x(0) = 1, taus(j) = -gap / beta;
  return beta / factor;
}

template <class T>
void Reflections<T>::apply(const Matrix<T>& c, bool adjoint) const {
  const int64_t last = last_panel(taus.rows);
  for (int64_t start = 0; start <= last; start += kPanel) {
    apply_panel(*this, adjoint ? start : last - start, c, adjoint);
  }
}

template <class T>
void Reflections<T>::write_columns(const Matrix<T>& q) const {
  fill(q.diagonal(), 1);
  for (int64_t start = last_panel(taus.rows); start >= 0; start -= kPanel) {
    apply_panel(*this, start, q.from(0, start), false, true);
  }
}

template <class T>
Reflections<T> triangularise(Precision precision, const Matrix<T>& a, const Matrix<T>& taus,
                             const Matrix<T>& r) {
  const int64_t size = taus.rows;
  const Reflections<T> q = {precision, a.left(size), taus};
  const Zeros<T> room(kPanel);
  for (int64_t start = 0; start < size; start += kPanel) {
    const int64_t end = lesser(start + kPanel, size);
    for (int64_t j = start; j < end; ++j) {
      for (int64_t i = 0; i < j; ++i) exchange(r(i, j), a(i, j));
      r(j, j) = q.annihilate(j);
      if (j + 1 < end) reflect<T>(q, j, a.from(j, j + 1).left(end - j - 1), room);
    }
    if (end < a.columns) apply_panel(q, start, a.from(0, end), true);
  }
  if (size < a.columns) copy(r.from(0, size), a.from(0, size));
  return q;
}

template <class T>
Reflections<T> tridiagonalise(Precision precision, const Matrix<T>& a, const Matrix<T>& taus,
                              const Band& band) {
  const int64_t n = a.rows;
  const Reflections<T> q = {precision, a.from(1).left(n - 1), taus.top(n - 1)};
  Trailing<T> rest(precision, a);
  const Zeros<T> room(n);
  for (int64_t j = 0; j < n; ++j) {
    rest.take_column();
    band.d[j] = real(a(j, j));
    if (j + 1 == n) break;
    a(j, j) = 0;
    rest.drop_row();
    band.e[j] = q.annihilate(j);
    // H^H A H = A - v w^H - w v^H, where p = tau A v and w = p - tau (p^H v) v / 2.
    const Matrix<T> v = q.vectors.from(j).column(j), w = room.top(v.rows), share = room.row(n - 1);
    rest.times(v, w);
    scale(w, taus(j));
    multiply(precision, share, w.adjoint(), v);
    share(0) = share(0) * 0.5 * taus(j);
    subtract_product(precision, w, v, share);
    rest.subtract(v, w.adjoint());
    rest.subtract(w, v.adjoint());
  }
  return q;
}

template <class T>
void bidiagonalise(const Reflections<T>& q, const Reflections<T>& p, const Band& band) {
  Trailing<T> rest(q.precision, q.vectors);
  const Zeros<T> room(q.vectors.rows);
  for (int64_t j = 0; j < band.n; ++j) {
    rest.take_column();
    band.d[j] = q.annihilate(j);
    if (j + 1 == band.n) break;
    const Matrix<T> u = q.vectors.from(j).column(j), v = p.vectors.from(j).column(j);
    const Matrix<T> row = room.top(v.rows).transposed(), column = room.top(u.rows - 1);
    rest.after(u.adjoint(), row);
    scale(row.transposed(), conjugate(q.taus(j)));
    rest.subtract(u, row);
    rest.take_row(v.adjoint());
    band.e[j] = p.annihilate(j);
    rest.times(v, column);
    scale(column, p.taus(j));
    rest.subtract(column, v.adjoint());
  }
}

template <class T>
void to_hessenberg(const Matrix<T>& a, const Reflections<T>& q) {
  const Zeros<T> w(a.rows);
  for (int64_t j = 0; j < q.taus.rows; ++j) {
    const Matrix<T> v = q.vectors.from(j).column(j), columns = a.from(0, j + 1);
    copy(v, a.from(j + 1).column(j));
    fill(a.from(j + 1).column(j), 0);
    a(j + 1, j) = q.annihilate(j);
    reflect<T>(q, j, columns.from(j + 1), w);
    multiply<T>(q.precision, w, columns, v);
    scale<T>(w, q.taus(j));
    subtract_product<T>(q.precision, columns, w, v.adjoint());
  }
}

template struct Reflections<double>;
template struct Reflections<Complex>;
SB_REAL_AND_COMPLEX(triangularise);
SB_REAL_AND_COMPLEX(tridiagonalise);
SB_REAL_AND_COMPLEX(bidiagonalise);
SB_REAL_AND_COMPLEX(to_hessenberg);

}  // namespace samebits::linalg
