// Substitution and Cholesky's factor. Their blocks change no bit: a sum goes on where it stopped.
#include "cpu/linalg/basic/packs.h"
#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/elimination.h"

namespace samebits::linalg {
namespace {

constexpr int64_t kBlock = 16, kRightHandSides = 48;

// The definition, for a lower triangle.
template <bool kCompensated, class T>
void entry_by_entry(const Matrix<T> a, const Matrix<T> x, Diagonal diagonal) {
  for (int64_t i = 0; i < x.rows; ++i) {
    for (int64_t j = 0; j < x.columns; ++j) {
      T high = -x(i, j), low = 0;
      for (int64_t k = 0; k < i; ++k) add_term<kCompensated>(high, low, a.at(i, k), x(k, j));
      const T rest = i > 0 ? rounded<kCompensated>(high, low, -1) : x(i, j);
      x(i, j) = diagonal == Diagonal::is_one    ? rest
                : diagonal == Diagonal::divides ? rest / a.at(i, i)
                                                : rest * a.at(i, i);
    }
  }
}

// Finishes the rows of a block. The rows of x and `low` are contiguous, and padded to whole packs.
template <bool kCompensated, class T>
void finish_rows(const Matrix<T> a, const Matrix<T> x, const Matrix<T> low, bool is_first,
                 Diagonal diagonal) {
  for (int64_t i = 0; i < a.rows; ++i) {
    const T pivot = a.at(i, i);
    for (int64_t j = 0; j < x.columns; j += kLanes) {
      Pack<T> rest = load(&x(i, j));
      if (i > 0 || !is_first) {
        Pack<T> high = -rest, lost = kCompensated && !is_first ? load(&low(i, j)) : broadcast(T(0));
        for (int64_t k = 0; k < i; ++k) {
          add_term<kCompensated>(high, lost, broadcast(a.at(i, k)), load(&x(k, j)));
        }
        rest = rounded<kCompensated>(high, lost, -1);
      }
      if constexpr (!kIsComplex<T>) {
        if (diagonal != Diagonal::is_one) {
          rest = diagonal == Diagonal::divides ? rest / pivot : rest * pivot;
        }
      }
      store(&x(i, j), rest);
    }
    if (kIsComplex<T> && diagonal != Diagonal::is_one) {
      (diagonal == Diagonal::divides ? divide<T> : scale<T>)(x.row(i).transposed(), pivot);
    }
  }
}

// A triangle as a lower one: an upper one has its rows and columns in reverse.
template <class T>
class Lower {
 public:
  Lower(const Coefficients<T>& a, int64_t n, bool is_upper)
      : a_(a), n_(n), is_upper_(is_upper), room_(a.is_stored ? n * lesser(kBlock, n) : 0) {}

  // Rows from `start` to `end`, as far as column `end`.
  Matrix<T> rows(int64_t start, int64_t end) const {
    const int64_t count = end - start, i = is_upper_ ? n_ - end : start, j = is_upper_ ? i : 0;
    Matrix<T> block = {room_.data, count, end, 1, count};
    if (!a_.is_stored) {
      block = a_.wide.block(i, j, count, end);
    } else if (a_.narrow.data) {
      copy(block, a_.narrow.block(i, j, count, end));
    } else {
      copy(block, a_.wide.block(i, j, count, end));
    }
    return is_upper_ ? block.upside_down().transposed().upside_down().transposed() : block;
  }

 private:
  const Coefficients<T>& a_;
  int64_t n_;
  bool is_upper_;
  Zeros<T> room_;
};

template <class T>
void by_blocks(Precision precision, const Lower<T>& a, const Matrix<T>& b, Diagonal diagonal) {
  const int64_t n = b.rows, padded = (b.columns + kLanes - 1) / kLanes * kLanes;
  const Zeros<T> memory(padded, n > kBlock ? n + kBlock : n);
  const Matrix<T> x = memory.transposed().block(0, 0, n, b.columns);
  copy(x, b);
  for (int64_t start = 0; start < n; start += kBlock) {
    const int64_t count = lesser(kBlock, n - start);
    const Matrix<T> rows = x.from(start).top(count), low = x.block(n, 0, count, x.columns);
    const Matrix<T> coefficients = a.rows(start, start + count);
    if (start > 0) {
      if (precision == Precision::full) fill(low.transposed(), 0);
      evaluate<T>({precision, rows, coefficients.left(start), x.top(start), -1, false, low, false});
    }
    const auto finish = precision == Precision::full ? finish_rows<true, T> : finish_rows<false, T>;
    finish(coefficients.from(0, start), rows, low, start == 0, diagonal);
  }
  copy(b, x);
}

}  // namespace

template <class T>
void substitute(Precision precision, const Coefficients<T>& a, const Matrix<T>& b,
                Triangle triangle, Diagonal diagonal) {
  const int64_t n = b.rows, work = n * n * b.columns;
  if (work == 0) return;
  const bool is_upper = triangle == Triangle::upper, is_full = precision == Precision::full;
  const Matrix<T> x = is_upper ? b.upside_down() : b;
  if (work <= (is_full || kIsComplex<T> ? 32 : 64)) {
    const Lower<T> lower(a, n, is_upper);
    return is_full ? entry_by_entry<true>(lower.rows(0, n), x, diagonal)
                   : entry_by_entry<false>(lower.rows(0, n), x, diagonal);
  }
  for_tasks((x.columns + kRightHandSides - 1) / kRightHandSides, work / 2, [&](int64_t group) {
    const Matrix<T> rest = x.from(0, group * kRightHandSides);
    by_blocks(precision, Lower<T>(a, n, is_upper), rest.left(lesser(kRightHandSides, rest.columns)),
              diagonal);
  });
}

template <class T>
int32_t cholesky(Precision precision, const Matrix<T>& a) {
  const int64_t n = a.rows;
  const bool carries = precision == Precision::full && n > kBlock;
  const Zeros<T> lows(carries ? n : 0, kBlock);
  int32_t info = 0;
  for (int64_t start = 0; start < n; start += kBlock) {
    const int64_t count = lesser(kBlock, n - start);
    const Matrix<T> before = a.from(start).left(start), panel = a.from(start, start).left(count);
    const Matrix<T> low = carries ? lows.block(0, 0, n - start, count) : Matrix<T>();
    if (start > 0) {
      fill(low, 0);
      evaluate<T>({precision, panel, before, before.top(count).adjoint(), -1, false, low, false});
    }
    for (int64_t j = 0; j < count; ++j) {
      const Matrix<T> column = panel.from(j).column(j), known = panel.from(j).left(j);
      if (start + j > 0) {
        evaluate<T>({precision, column, known, known.row(0).adjoint(), -1, false,
                     carries ? low.from(j).column(j) : low});
      }
      const double pivot = real(column(0)), root = pivot > 0 ? sqrt(pivot) : infinity();
      transform(column.from(1), [root](T x) { return x / root; });
      column(0) = pivot > 0 ? root : pivot;
      if (!(pivot > 0) && info == 0) info = static_cast<int32_t>(start + j + 1);
    }
  }
  keep_lower(a);
  return info;
}

template <class T>
void invert_cholesky(Precision precision, const Matrix<T>& lower, const Matrix<T>& inverse) {
  const int64_t n = lower.rows;
  const Zeros<T> x(n, n);
  fill(x.diagonal(), 1);
  substitute<T>(precision, lower, x, Triangle::lower);
  for (int64_t j = 0; j < n; j += kRightHandSides) {
    const Matrix<T> band = x.from(0, j).left(lesser(kRightHandSides, n - j));
    multiply(precision, inverse.from(j, j).left(band.columns), x.from(0, j).adjoint(), band);
  }
  for (int64_t j = 0; j < n; ++j) {
    inverse(j, j) = real(inverse(j, j));
    for (int64_t i = 0; i < j; ++i) inverse(i, j) = conjugate(inverse(j, i)) + T(0);
  }
}

SB_REAL_AND_COMPLEX(substitute);
SB_REAL_AND_COMPLEX(invert_cholesky);
SB_REAL_AND_COMPLEX(cholesky);

}  // namespace samebits::linalg
