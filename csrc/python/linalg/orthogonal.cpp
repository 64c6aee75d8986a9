// QR, eigenvalues, singular values, least squares and the exponential.
#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/householder.h"
#include "cpu/linalg/spectral.h"
#include "python/linalg/routine.h"

namespace samebits::linalg {
namespace {

template <class T>
nb::object qr(Batch& batch, Options options) {
  const bool has_q = options.flag(0), is_complete = options.flag(1);
  const Operand& in = batch.input(0);
  const int64_t size = lesser(in.rows, in.columns), inner = is_complete ? in.rows : size;
  const Operand& q_out =
      has_q ? batch.matrices(in.rows, inner) : batch.nothing(batch.dtype(), kIsComplex<T>);
  const Operand& r_out = batch.matrices(inner, in.columns);
  return batch.run([&](int64_t i) {
    const Copy<T> a(in, i);
    const Zeros<T> taus(size), r(inner, in.columns), q(in.rows, has_q ? inner : 0);
    const Reflections<T> reflections = triangularise<T>(batch.precision(), a, taus, r.top(size));
    if (has_q) reflections.write_columns(q), q_out.write(i, q);
    r_out.write(i, r);
  });
}

template <class T>
nb::object geqrf(Batch& batch, Options) {
  const Operand &in = batch.input(0), &out = batch.matrices(in.rows, in.columns);
  const int64_t size = lesser(in.rows, in.columns);
  const Operand& taus_out = batch.vectors(batch.dtype(), kIsComplex<T>, size);
  return batch.run([&](int64_t i) {
    const Copy<T> a(in, i);
    const Zeros<T> taus(size), r(size, in.columns);
    triangularise<T>(batch.precision(), a, taus, r);
    for (int64_t j = 0; j < size; ++j) copy(a.column(j).top(j + 1), r.column(j).top(j + 1));
    out.write(i, a), taus_out.write(i, taus);
  });
}

// The reflections that the first two inputs hold, as `geqrf` leaves them.
template <class T>
struct Unpacked {
  Copy<T> packed, taus;
  Reflections<T> q;

  Unpacked(const Batch& batch, int64_t index)
      : packed(batch.input(0), index),
        taus(batch.input(1), index),
        q{batch.precision(), packed.left(taus.rows), taus} {
    keep_lower(q.vectors);
    fill(q.vectors.diagonal(), 1);
  }
};

template <class T>
nb::object householder_product(Batch& batch, Options) {
  const Operand &in = batch.input(0), &out = batch.matrices(in.rows, in.columns);
  require_shapes(batch.input(1).rows <= in.columns && in.columns <= in.rows);
  return batch.run([&](int64_t i) {
    const Zeros<T> q(in.rows, in.columns);
    Unpacked<T>(batch, i).q.write_columns(q);
    out.write(i, q);
  });
}

template <class T>
nb::object ormqr(Batch& batch, Options options) {
  const bool left = options.flag(0), adjoint = options.flag(1);
  const Operand &in = batch.input(0), &c = batch.input(2), &out = batch.matrices(c.rows, c.columns);
  const Read how = left ? Read::plain : Read::adjoint;
  require_shapes(batch.input(1).rows <= lesser(in.rows, in.columns) &&
                 in.rows == (left ? c.rows : c.columns));
  return batch.run([&](int64_t i) {
    const Copy<T> x(c, i, how);
    Unpacked<T>(batch, i).q.apply(x, adjoint == left);
    out.write(i, seen<T>(x, how));
  });
}

template <class T>
nb::object hermitian_eig(Batch& batch, Options options) {
  const Read how = options.flag(0) ? Read::adjoint : Read::plain;
  const bool has_vectors = options.flag(1);
  const int64_t n = side_of(batch.input(0));
  const Operand& values_out = batch.vectors(batch.dtype(), false, n);
  const Operand& out =
      has_vectors ? batch.matrices(n, n) : batch.nothing(batch.dtype(), kIsComplex<T>);
  return batch.run([&](int64_t i) {
    if (n == 0) return;
    const Zeros<double> values(n);
    const Zeros<T> vectors(n, out.columns);
    eigh<T>(batch.precision(), Copy<T>(batch.input(0), i, how), values, vectors);
    values_out.write(i, values);
    if (has_vectors) out.write(i, vectors);
  });
}

template <class T>
nb::object singular_values(Batch& batch, Options options) {
  const bool is_full = options.flag(0), has_vectors = options.flag(1);
  const Operand& in = batch.input(0);
  const int64_t m = in.rows, n = in.columns, size = lesser(m, n);
  const auto result = [&](int64_t rows, int64_t columns) -> const Operand& {
    return has_vectors ? batch.matrices(rows, columns)
                       : batch.nothing(batch.dtype(), kIsComplex<T>);
  };
  const Operand& u_out = result(m, is_full ? m : size);
  const Operand& values_out = batch.vectors(batch.dtype(), false, size);
  const Operand& vh_out = result(is_full ? n : size, n);
  return batch.run([&](int64_t i) {
    const Zeros<double> values(size);
    const Zeros<T> u(m, u_out.columns), v(n, vh_out.rows);
    if (size == 0) {
      fill(u.diagonal(), 1), fill(v.diagonal(), 1);
    } else {
      const Copy<T> tall(in, i, m < n ? Read::adjoint : Read::plain);
      svd<T>(batch.precision(), tall, m < n, u, values, v);
    }
    values_out.write(i, values);
    if (has_vectors) u_out.write(i, u), vh_out.write(i, v.adjoint());
  });
}

template <class T>
nb::object general_eig(Batch& batch, Options options) {
  const bool has_vectors = options.flag(0);
  const int64_t n = side_of(batch.input(0));
  const Operand& values_out = batch.vectors(batch.dtype(), true, n);
  const Operand& out = has_vectors ? batch.matrices_of(batch.dtype(), true, n, n)
                                   : batch.nothing(batch.dtype(), true);
  return batch.run([&](int64_t i) {
    if (n == 0) return;
    const Zeros<Complex> values(n), vectors(n, out.columns);
    eig<T>(batch.precision(), Copy<T>(batch.input(0), i), values, vectors);
    values_out.write(i, values);
    if (has_vectors) out.write(i, vectors);
  });
}

// The solution, its squared residuals, the rank (or `info`, by QR) and the singular values.
template <class T>
nb::object lstsq(Batch& batch, Options options) {
  const bool by_qr = options.flag(0), has_squares = options.flag(1), has_values = options.flag(2);
  const double rcond = options.number(3);
  const Operand &in = batch.input(0), &side = batch.input(1);
  const int64_t size = lesser(in.rows, in.columns);
  const auto result = [&](bool is_wanted, int64_t length) -> const Operand& {
    if (is_wanted) return batch.vectors(batch.dtype(), false, length);
    return batch.nothing(batch.dtype(), false);
  };
  require_shapes(in.rows == side.rows);
  const Operand& out = batch.matrices(in.columns, side.columns);
  const Operand& squares_out = result(has_squares, side.columns);
  const Operand& code = batch.numbers(by_qr ? Dtype::int32 : Dtype::int64);
  const Operand& values_out = result(has_values, size);
  return batch.run([&](int64_t i) {
    const Precision precision = batch.precision();
    const Copy<T> a(in, i), b(side, i);
    const Zeros<T> x(out.rows, out.columns);
    const Zeros<double> squares(squares_out.rows), values(values_out.rows);
    if (by_qr) {
      info_at(code, i) = least_squares_by_qr<T>(precision, a, b, x);
    } else {
      code.stored<int64_t>(i)(0) = size ? least_squares<T>(precision, a, b, rcond, x, values) : 0;
    }
    out.write(i, x);
    if (has_values) values_out.write(i, values);
    if (!has_squares) return;
    subtract_product<T>(precision, b, a, x);
    for (int64_t j = 0; j < b.columns; ++j) squares(j) = sum_of_squares(precision, b.column(j));
    squares_out.write(i, squares);
  });
}

template <class T>
nb::object exponential(Batch& batch, Options) {
  const int64_t n = side_of(batch.input(0));
  const Operand& out = batch.matrices(n, n, true);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i);
    exponentiate<T>(batch.precision(), a);
    out.write(i, a);
  });
}

}  // namespace

std::vector<Routine> orthogonal_routines() {
  return {
      {"qr", "2", SB_BOTH(qr)},
      {"geqrf", "2", SB_BOTH(geqrf)},
      {"householder_product", "21", SB_BOTH(householder_product)},
      {"ormqr", "212", SB_BOTH(ormqr)},
      {"eigh", "2", SB_BOTH(hermitian_eig)},
      {"svd", "2", SB_BOTH(singular_values)},
      {"eig", "2", SB_BOTH(general_eig)},
      {"lstsq", "22", SB_BOTH(lstsq)},
      {"matrix_exp", "2", SB_BOTH(exponential)},
  };
}

}  // namespace samebits::linalg
