// Triangular systems, Cholesky, LU and LDL.
#include "cpu/linalg/elimination.h"
#include "python/linalg/routine.h"

namespace samebits::linalg {
namespace {

template <class T>
Coefficients<T> in_place(const Operand& a, int64_t index) {
  if (a.batch.dtype == Dtype::float64) return {a.stored<T>(index), {}};
  return {{}, a.stored<typename Coefficients<T>::Narrow>(index)};
}

void require_system(const Operand& a, const Operand& b, bool left) {
  require_shapes(side_of(a) == (left ? b.rows : b.columns));
}

void require_pivots(const Pivots& pivots, int64_t rows) {
  for (int64_t i = 0; i < pivots.rows; ++i) {
    require(1 <= pivots(i) && pivots(i) <= rows, "expected pivots from 1 to the number of rows");
  }
}

template <class T>
nb::object triangular(Batch& batch, Options options) {
  const bool upper = options.flag(0), left = options.flag(1), unit = options.flag(2);
  const Operand &a = batch.input(0), &b = batch.input(1), &out = batch.matrices(b.rows, b.columns);
  require_system(a, b, left);
  const Read side = left ? Read::plain : Read::transposed;
  return batch.run([&](int64_t i) {
    const Coefficients<T> t = in_place<T>(a, i);
    const Copy<T> x(b, i);
    substitute(batch.precision(), left ? t : t.transposed(), seen<T>(x, side),
               upper == left ? Triangle::upper : Triangle::lower,
               unit ? Diagonal::is_one : Diagonal::divides);
    out.write(i, x);
  });
}

// The transpose of a Hermitian matrix is its conjugate, whose factor is the transpose of U.
template <class T>
nb::object cholesky_factor(Batch& batch, Options options) {
  const Read how = options.flag(0) ? Read::transposed : Read::plain;
  const int64_t n = side_of(batch.input(0));
  const Operand &out = batch.matrices(n, n), &info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i, how);
    info_at(info, i) = cholesky<T>(batch.precision(), a);
    out.write(i, seen<T>(a, how));
  });
}

template <class T>
nb::object cholesky_solve(Batch& batch, Options options) {
  const bool upper = options.flag(0);
  const Operand &b = batch.input(1), &out = batch.matrices(b.rows, b.columns);
  require_system(batch.input(0), b, true);
  return batch.run([&](int64_t i) {
    const Coefficients<T> factor = in_place<T>(batch.input(0), i);
    const Copy<T> x(b, i);
    substitute<T>(batch.precision(), upper ? factor.adjoint() : factor, x, Triangle::lower);
    substitute<T>(batch.precision(), upper ? factor : factor.adjoint(), x, Triangle::upper);
    out.write(i, x);
  });
}

template <class T>
nb::object cholesky_inverse(Batch& batch, Options options) {
  const Read how = options.flag(0) ? Read::adjoint : Read::plain;
  const int64_t n = side_of(batch.input(0));
  const Operand &out = batch.matrices(n, n), &info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> factor(batch.input(0), i);
    const Zeros<T> x(n, n);
    info_at(info, i) = first_zero_pivot<T>(factor);
    invert_cholesky<T>(batch.precision(), seen<T>(factor, how), x);
    out.write(i, x);
  });
}

template <class T>
nb::object lu(Batch& batch, Options options) {
  const Operand& in = batch.input(0);
  const bool exchanges = options.flag(0);
  const Dtype dtype = options.flag(1) ? Dtype::float64 : batch.dtype();
  const Operand& out = batch.matrices_of(dtype, kIsComplex<T>, in.rows, in.columns);
  const Operand& pivots = batch.vectors(Dtype::int32, false, lesser(in.rows, in.columns));
  const Operand& info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> a(in, i);
    info_at(info, i) = lu_factor<T>(batch.precision(), a, pivots.stored<int32_t>(i), exchanges);
    out.write(i, a);
  });
}

template <class T>
nb::object lu_unpack(Batch& batch, Options options) {
  const Operand &in = batch.input(0), &swaps = batch.input(1);
  const bool has_data = options.flag(0), has_pivots = options.flag(1);
  const int64_t m = in.rows, size = lesser(m, in.columns);
  const auto result = [&](bool is_wanted, int64_t rows, int64_t columns) -> const Operand& {
    if (is_wanted) return batch.matrices(rows, columns, true);
    return batch.nothing(batch.dtype(), kIsComplex<T>);
  };
  const Operand &permutation = result(has_pivots, m, m), &lower = result(has_data, m, size);
  const Operand& upper = result(has_data, size, in.columns);
  require_shapes(!has_pivots || swaps.rows == size);
  return batch.run([&](int64_t i) {
    if (has_pivots) {
      const Pivots pivots = swaps.stored<int32_t>(i);
      const Zeros<int64_t> order(m);
      const Zeros<T> p(m, m);
      require_pivots(pivots, m);
      for (int64_t k = 0; k < m; ++k) order(k) = k;
      for (int64_t k = 0; k < size; ++k) exchange(order(k), order(pivots(k) - 1));
      for (int64_t k = 0; k < m; ++k) p(k, order(k)) = 1;
      permutation.write(i, p.transposed());
    }
    if (has_data) {
      const Copy<T> l(in, i), u(in, i, Read::transposed);
      keep_lower(l.left(size)), keep_lower(u.left(size));
      fill(l.diagonal(), 1);
      lower.write(i, l.left(size)), upper.write(i, u.left(size).transposed());
    }
  });
}

// x a = b is a^H x^H = b^H.
template <class T>
nb::object solve_with_lu(Batch& batch, Options options) {
  const bool left = options.flag(0), adjoint = options.flag(1);
  const Operand &b = batch.input(2), &out = batch.matrices(b.rows, b.columns, !left);
  const Read how = left ? Read::plain : Read::adjoint;
  require_system(batch.input(0), b, left);
  require_shapes(batch.input(1).rows == batch.input(0).rows);
  return batch.run([&](int64_t i) {
    const Copy<T> x(b, i, how);
    const Pivots pivots = batch.input(1).stored<int32_t>(i);
    require_pivots(pivots, x.rows);
    lu_solve<T>(batch.precision(), in_place<T>(batch.input(0), i), pivots, x, adjoint == left);
    out.write(i, seen<T>(x, how));
  });
}

template <class T>
nb::object solve(Batch& batch, Options options) {
  const bool left = options.flag(0);
  const Operand &b = batch.input(1), &out = batch.matrices(b.rows, b.columns, !left);
  const Read how = left ? Read::plain : Read::adjoint;
  const int64_t n = batch.input(0).rows;
  require_system(batch.input(0), b, left);
  const Operand &factors = batch.matrices(n, n), &swaps = batch.vectors(Dtype::int32, false, n);
  const Operand& info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i), x(b, i, how);
    const Pivots pivots = swaps.stored<int32_t>(i);
    info_at(info, i) = lu_factor<T>(batch.precision(), a, pivots);
    lu_solve<T>(batch.precision(), a, pivots, x, !left);
    out.write(i, seen<T>(x, how)), factors.write(i, a);
  });
}

template <class T>
nb::object inverse(Batch& batch, Options) {
  const int64_t n = side_of(batch.input(0));
  const Operand &out = batch.matrices(n, n), &info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i);
    const Zeros<T> x(n, n);
    const Zeros<int32_t> pivots(n);
    for (int64_t k = 0; k < n; ++k) x(k, k) = 1;
    info_at(info, i) = lu_factor<T>(batch.precision(), a, pivots);
    lu_solve<T>(batch.precision(), a, pivots, x, false);
    out.write(i, x);
  });
}

// The determinant, or else its sign and the logarithm of its size; and then the LU factors.
template <class T>
nb::object det(Batch& batch, Options options) {
  const bool in_parts = options.flag(0);
  const int64_t n = side_of(batch.input(0));
  const Operand& out = batch.numbers(batch.dtype(), kIsComplex<T>);
  const Operand* const logarithms = in_parts ? &batch.numbers(batch.dtype()) : nullptr;
  const Operand &factors = batch.matrices(n, n), &swaps = batch.vectors(Dtype::int32, false, n);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i);
    const Pivots pivots = swaps.stored<int32_t>(i);
    lu_factor<T>(batch.precision(), a, pivots);
    Determinant<T> result = determinant<T>(a, pivots);
    out.write(i, Matrix<T>{in_parts ? &result.sign : &result.value, 1, 1});
    factors.write(i, a);
    if (!in_parts) return;
    double logarithm = log_determinant<T>(a);
    logarithms->write(i, Matrix<double>{&logarithm, 1, 1});
  });
}

template <class T>
nb::object ldl(Batch& batch, Options options) {
  const bool hermitian = options.flag(0);
  const int64_t n = side_of(batch.input(0));
  const Operand &out = batch.matrices(n, n), &pivots = batch.vectors(Dtype::int32, false, n);
  const Operand& info = batch.numbers(Dtype::int32);
  return batch.run([&](int64_t i) {
    const Copy<T> a(batch.input(0), i);
    info_at(info, i) = ldl_factor<T>(batch.precision(), a, pivots.stored<int32_t>(i), hermitian);
    out.write(i, a);
  });
}

template <class T>
nb::object solve_with_ldl(Batch& batch, Options options) {
  const bool hermitian = options.flag(0);
  const Operand &b = batch.input(2), &out = batch.matrices(b.rows, b.columns);
  require_system(batch.input(0), b, true);
  require_shapes(batch.input(1).rows == b.rows);
  return batch.run([&](int64_t i) {
    const Copy<T> factors(batch.input(0), i), x(b, i);
    ldl_solve<T>(batch.precision(), factors, batch.input(1).stored<int32_t>(i), x, hermitian);
    out.write(i, x);
  });
}

}  // namespace

std::vector<Routine> eliminating_routines() {
  return {
      {"solve_triangular", "22", SB_BOTH(triangular)},
      {"cholesky", "2", SB_BOTH(cholesky_factor)},
      {"cholesky_solve", "22", SB_BOTH(cholesky_solve)},
      {"cholesky_inverse", "2", SB_BOTH(cholesky_inverse)},
      {"lu_factor", "2", SB_BOTH(lu)},
      {"lu_unpack", "2p", SB_BOTH(lu_unpack)},
      {"lu_solve", "fp2", SB_BOTH(solve_with_lu)},
      {"solve", "22", SB_BOTH(solve)},
      {"inv", "2", SB_BOTH(inverse)},
      {"det", "2", SB_BOTH(det)},
      {"ldl_factor", "2", SB_BOTH(ldl)},
      {"ldl_solve", "2p2", SB_BOTH(solve_with_ldl)},
  };
}

}  // namespace samebits::linalg
