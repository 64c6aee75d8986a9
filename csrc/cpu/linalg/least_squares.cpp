#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/elimination.h"
#include "cpu/linalg/householder.h"
#include "cpu/linalg/spectral.h"

namespace samebits::linalg {
namespace {

// A matrix whose singular values are all above this share of the largest can be solved for by QR.
constexpr double kWellPosed = 0x1p-40;

// A copy of a matrix, or of its adjoint if it is wide.
template <class T>
struct Tall : Zeros<T> {
  bool is_adjoint;

  explicit Tall(const Matrix<T>& a)
      : Zeros<T>(a.rows < a.columns ? a.columns : a.rows, lesser(a.rows, a.columns)),
        is_adjoint(a.rows < a.columns) {
    copy<T, T>(*this, is_adjoint ? a.adjoint() : a);
  }
};

template <class T>
struct Factors {
  Zeros<T> taus, r;
  Reflections<T> q;
  bool is_adjoint;

  Factors(Precision precision, const Tall<T>& a)
      : taus(a.columns),
        r(a.columns, a.columns),
        q(triangularise<T>(precision, a, taus, r)),
        is_adjoint(a.is_adjoint) {}

  // Overwrites b, and writes x over zeros.
  void solve(const Matrix<T>& b, const Matrix<T>& x) const {
    if (is_adjoint) {
      substitute<T>(q.precision, r.adjoint(), b, Triangle::lower);
      copy(x.top(b.rows), b);
      q.apply(x);
    } else {
      q.apply(b, true);
      copy(x, b.top(x.rows));
      substitute<T>(q.precision, r, x, Triangle::upper);
    }
  }

  // Whether the smallest singular value is far below a share of the largest. The diagonal of r lies
  // between the two.
  bool is_surely_below(double share) const {
    const double limit = largest_part(r.diagonal()) * share / 16;
    for (int64_t i = 0; i < r.rows; ++i) {
      if (magnitude(r(i, i)) <= limit) return true;
    }
    return false;
  }

  // Whether the singular values that would be computed are surely all above a share of the largest.
  //
  // The Frobenius norm of the inverse of r bounds the smallest. That of r bounds the largest, and
  // the root of that of r^H r does so more closely. Up to a ratio of 2^30, the rounding errors of
  // all these are far below the margin.
  bool is_surely_above(double share) const {
    constexpr Precision kPlain = Precision::single;
    constexpr int64_t kBand = 48;  // of columns, so that few zeros are computed
    constexpr double kMargin = 1.0625;
    const int64_t n = r.rows;
    const Zeros<T> room(n, lesser(kBand, n));
    const auto over_bands = [&](auto squares_of) {
      double sum = 0;
      for (int64_t j = 0; j < n; j += kBand) {
        const int64_t end = lesser(j + kBand, n);
        sum += squares_of(room.block(0, 0, end, end - j), j);
      }
      return sqrt(sum);
    };
    const double inverse = over_bands([&](const Matrix<T>& band, int64_t j) {
      fill(band, 0), fill(band.from(j).diagonal(), 1);
      substitute<T>(kPlain, r.block(0, 0, band.rows, band.rows), band, Triangle::upper);
      return sum_of_squares(kPlain, band);
    });
    const double limit = 1 / (kMargin * max(0x1p-30, share) * inverse);
    if (norm<T>(kPlain, r) < limit) return true;
    const double gram = over_bands([&](const Matrix<T>& band, int64_t j) {
      const Matrix<T> corner = r.block(0, 0, band.rows, band.rows);
      multiply(kPlain, band, corner.adjoint(), corner.from(0, j));
      return 2 * sum_of_squares(kPlain, band.top(j)) + sum_of_squares(kPlain, band.from(j));
    });
    return sqrt(gram) < limit;
  }
};

// x = solve(b) / scale, corrected once by the solution for its residual.
template <class T, class Solve>
void refine(Precision precision, const Matrix<T>& a, const Matrix<T>& b, double scale,
            const Matrix<T>& x, Solve solve) {
  for (int pass = 0; pass < 2; ++pass) {
    const Zeros<T> rest(b.rows, b.columns), step(x.rows, x.columns);
    copy<T, T>(rest, b);
    if (pass > 0) subtract_product<T>(precision, rest, a, x);
    solve(rest, step);
    for (int64_t j = 0; j < x.columns; ++j) {
      for (int64_t i = 0; i < x.rows; ++i) x(i, j) = x(i, j) + step(i, j) / scale;
    }
  }
}

// The SVD of a over the scale that it returns.
template <class T>
double decompose(Precision precision, const Matrix<T>& a, const Matrix<T>& u,
                 const Matrix<double>& s, const Matrix<T>& v) {
  const Tall<T> tall(a);
  const double unit = normalise_for_svd<T>(tall);
  tall_svd<T>(precision, tall, tall.is_adjoint ? v : u, s, tall.is_adjoint ? u : v);
  return unit;
}

}  // namespace

template <class T>
int32_t least_squares_by_qr(Precision precision, const Matrix<T>& a, const Matrix<T>& b,
                            const Matrix<T>& x) {
  if (largest_part(a) == 0) return 0;  // with x = 0, as in LAPACK
  const Tall<T> tall(a);
  const Factors<T> factors(precision, tall);
  const Zeros<T> rest(b.rows, b.columns);
  copy<T, T>(rest, b);
  factors.solve(rest, x);
  return first_zero_pivot<T>(factors.r);
}

template <class T>
int64_t least_squares(Precision precision, const Matrix<T>& a, const Matrix<T>& b, double rcond,
                      const Matrix<T>& x, const Matrix<double>& values) {
  const int64_t size = lesser(a.rows, a.columns);
  const Zeros<T> none(a.rows + a.columns, 0);
  const Zeros<double> s(size);
  const double least = max(kWellPosed, rcond);
  const auto has_full_rank = [&] {
    const double unit = decompose<T>(precision, a, none, s, none);
    for (int64_t i = 0; i < values.rows; ++i) values(i) = s(i) * unit;
    return s(size - 1) > s(0) * least;
  };
  if (values.rows == 0 || has_full_rank()) {
    const Tall<T> tall(a);
    const double unit = normalise_for_svd<T>(tall);
    const Factors<T> factors(precision, tall);
    if (values.rows > 0 ||
        (!factors.is_surely_below(least) && (factors.is_surely_above(least) || has_full_rank()))) {
      refine(precision, a, b, unit, x,
             [&](const Matrix<T>& rest, const Matrix<T>& step) { factors.solve(rest, step); });
      return size;
    }
  }

  const Zeros<T> u(a.rows, size), v(a.columns, size), weights(size, b.columns);
  const double scale = decompose<T>(precision, a, u, s, v);
  int64_t rank = 0;
  while (rank < size && s(rank) > s(0) * rcond) ++rank;
  refine(precision, a, b, scale, x, [&](const Matrix<T>& rest, const Matrix<T>& step) {
    multiply(precision, weights.top(rank), u.left(rank).adjoint(), rest);
    for (int64_t i = 0; i < rank; ++i) transform(weights.row(i), [&](T y) { return y / s(i); });
    multiply(precision, step, v.left(rank), weights.top(rank));
  });
  return rank;
}

SB_REAL_AND_COMPLEX(least_squares_by_qr);
SB_REAL_AND_COMPLEX(least_squares);

}  // namespace samebits::linalg
