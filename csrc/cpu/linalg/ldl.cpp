// Symmetric indefinite factors. Each pivot's update is a sum of one or two terms.
#include <stdexcept>

#include "cpu/linalg/basic/product.h"
#include "cpu/linalg/elimination.h"

namespace samebits::linalg {
namespace {

// (1 + sqrt(17)) / 8, which gives the least bound on the growth of the entries.
constexpr double kAlpha = 0x1.47e0f66afed07p-1;

template <class T>
Matrix<T> flipped(const Matrix<T>& x, bool hermitian) {
  return hermitian ? x.adjoint() : x.transposed();
}

// Turns b into the solution for a 1 x 1 or 2 x 2 block, of which the lower triangle is read.
template <class T>
void solve_block(const Matrix<T>& block, const Matrix<T>& b, bool hermitian) {
  const auto own = [&](int64_t i) { return hermitian ? T(real(block(i, i))) : block(i, i); };
  if (block.rows == 1) return divide(b.transposed(), own(0));
  const Zeros<T> lu(2, 2);
  const Zeros<int32_t> pivots(2);
  lu(0, 0) = own(0), lu(1, 1) = own(1);
  lu(1, 0) = block(1, 0), lu(0, 1) = flipped(block, hermitian).at(0, 1);
  lu_factor<T>(Precision::full, lu, pivots);
  lu_solve<T>(Precision::full, lu, pivots, b, false);
}

struct Choice {
  int64_t size, row;  // of the block, and the one that becomes its last
};

// Bunch and Kaufman's. The size is 0 if the first column is zero, or starts with NaN.
template <class T>
Choice choose_pivot(const Matrix<T>& a) {
  const double own = taxicab(a(0, 0));
  double in_column = 0, in_row = 0;
  int64_t row = 0;
  for (int64_t i = 1; i < a.rows; ++i) {
    if (taxicab(a(i, 0)) > in_column) in_column = taxicab(a(i, 0)), row = i;
  }
  if (own != own || (own == 0 && in_column == 0)) return {0, 0};
  if (own >= kAlpha * in_column) return {1, 0};
  for (int64_t i = 0; i < a.rows; ++i) {
    if (i != row) in_row = max(taxicab(i < row ? a(row, i) : a(i, row)), in_row);
  }
  if (own >= kAlpha * in_column * (in_column / in_row)) return {1, 0};
  return {taxicab(a(row, row)) >= kAlpha * in_row ? 1 : 2, row};
}

// Exchanges both the rows and the columns i < other of a matrix that is held as its lower triangle.
template <class T>
void exchange_symmetrically(const Matrix<T>& a, int64_t i, int64_t other, bool hermitian) {
  const Matrix<T> mirror = flipped(a, hermitian);
  exchange_rows(a.left(i), i, other);
  exchange_rows(a.from(other + 1).transposed(), i, other);
  exchange(a(i, i), a(other, other));
  a(other, i) = mirror.at(i, other);
  for (int64_t j = i + 1; j < other; ++j) {
    const T kept = mirror.at(i, j);
    a(j, i) = mirror.at(j, other), a(other, j) = kept;
  }
}

}  // namespace

template <class T>
int32_t ldl_factor(Precision precision, const Matrix<T>& packed, const Pivots& pivots,
                   bool hermitian) {
  constexpr int64_t kBand = 32;  // columns updated at once, with a little of the upper triangle
  const int64_t n = packed.rows;
  const Zeros<T> memory(n, 4);
  int32_t info = 0;
  for (int64_t k = 0; k < n;) {
    if (n > 64) check_interrupt();
    const Matrix<T> a = packed.from(k, k);
    if (kIsComplex<T> && hermitian) transform(a.diagonal(), [](T x) { return T(real(x)); });
    const auto [size, row] = choose_pivot(a);
    pivots(k) = static_cast<int32_t>(size == 2 ? -(k + row + 1) : k + row + 1);
    if (size == 0) {
      ++k;
      if (info == 0) info = static_cast<int32_t>(k);
      continue;
    }
    pivots(k + size - 1) = pivots(k);
    if (row >= size) exchange_symmetrically(a, size - 1, row, hermitian);
    const Matrix<T> columns = a.from(size).left(size), rest = a.from(size, size);
    const Matrix<T> rows = memory.block(0, 0, rest.rows, size).transposed();
    const Matrix<T> solved = memory.block(0, 2, rest.rows, size).transposed();
    copy(rows, flipped(columns, hermitian));
    copy(solved, rows);
    solve_block(a.block(0, 0, size, size), solved, hermitian);
    copy(columns, flipped(solved, hermitian));
    // One real term needs no compensation: its fma is the exact result, rounded once.
    const Precision needed = size == 1 && !kIsComplex<T> ? Precision::single : precision;
    for (int64_t j = 0; j < rest.columns; j += kBand) {
      const int64_t count = lesser(kBand, rest.columns - j);
      subtract_product(needed, rest.from(j, j).left(count), columns.from(j),
                       rows.from(0, j).left(count));
    }
    k += size;
  }
  keep_lower(packed);
  return info;
}

template <class T>
void ldl_solve(Precision precision, const Matrix<T>& packed, const Pivots& pivots,
               const Matrix<T>& b, bool hermitian) {
  const int64_t n = packed.rows;
  const Zeros<int32_t> starts(n + 1);
  int64_t blocks = 0;
  const auto partner = [&](int64_t start) {
    const int64_t pivot = pivots(start);
    return (pivot < 0 ? -pivot : pivot) - 1;
  };
  for (int64_t start = 0, end; start < n; start = end) {
    end = start + (pivots(start) < 0 ? 2 : 1);
    if (end > n || partner(start) < 0 || partner(start) >= n) {
      throw std::runtime_error("invalid pivots");
    }
    starts(++blocks) = static_cast<int32_t>(end);
    const Matrix<T> columns = packed.from(start, start).left(end - start);
    const Matrix<T> rows = b.from(start).top(end - start);
    exchange_rows(b, end - 1, partner(start));
    subtract_product(precision, b.from(end), columns.from(rows.rows), rows);
    solve_block(columns.top(rows.rows), rows, hermitian);
  }
  for (; blocks > 0; --blocks) {
    const int64_t start = starts(blocks - 1), end = starts(blocks);
    const Matrix<T> below = packed.from(end, start).left(end - start);
    subtract_product(precision, b.from(start).top(end - start), flipped(below, hermitian),
                     b.from(end));
    exchange_rows(b, end - 1, partner(start));
  }
}

SB_REAL_AND_COMPLEX(ldl_factor);
SB_REAL_AND_COMPLEX(ldl_solve);

}  // namespace samebits::linalg
