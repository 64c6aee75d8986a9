// Strided matrices in working memory.
#pragma once

#include "cpu/linalg/basic/number.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace samebits::linalg {

SB_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// A view. `at` reads an entry, conjugated if the view is; `()` is the stored one.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, columns = 0, down = 0, across = 0;
  bool is_conjugate = false;

  T& operator()(int64_t i, int64_t j = 0) const { return data[i * down + j * across]; }
  T at(int64_t i, int64_t j = 0) const {
    if constexpr (kIsComplex<T>) {
      if (is_conjugate) return conjugate((*this)(i, j));
    }
    return (*this)(i, j);
  }

  Matrix block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i * down + j * across, height, width, down, across, is_conjugate};
  }
  Matrix from(int64_t i, int64_t j = 0) const { return block(i, j, rows - i, columns - j); }
  Matrix top(int64_t height) const { return block(0, 0, height, columns); }
  Matrix left(int64_t width) const { return block(0, 0, rows, width); }
  Matrix row(int64_t i) const { return block(i, 0, 1, columns); }
  Matrix column(int64_t j) const { return block(0, j, rows, 1); }
  Matrix diagonal() const { return {data, lesser(rows, columns), 1, down + across, 0}; }
  Matrix transposed() const { return {data, columns, rows, across, down, is_conjugate}; }
  Matrix adjoint() const { return {data, columns, rows, across, down, !is_conjugate}; }
  Matrix upside_down() const {
    return {data + (rows - 1) * down, rows, columns, -down, across, is_conjugate};
  }
};

// The most lanes of any instruction set. A vector may be loaded from the last entry of a matrix.
constexpr int64_t kMostLanes = 8;

// A column-major matrix of zeros.
template <class T>
class Zeros : private Scratch<T, 512>, public Matrix<T> {
 public:
  using Matrix<T>::data;

  Zeros(int64_t rows, int64_t columns = 1) : Scratch<T, 512>(count(rows, columns)) {
    static_cast<Matrix<T>&>(*this) = {Scratch<T, 512>::data(), rows, columns, 1, stride(rows)};
    const size_t bytes = count(rows, columns) * sizeof(T);
    if (kFewBytes > 0 && bytes <= kFewBytes) {
      for (size_t i = 0; i < kFewBytes; i += 64)
        __builtin_memset(reinterpret_cast<char*>(data) + i, 0, 64);
    } else {
      __builtin_memset(static_cast<void*>(data), 0, bytes);
    }
  }

 private:
  // So many are inside the object, and are cleared without a call.
#ifdef SAMEBITS_SANITIZE
  static constexpr size_t kFewBytes = 0;
#else
  static constexpr size_t kFewBytes = 192;
#endif

  // Long columns are an odd number of cache lines apart, so that a row falls into all cache sets.
  static int64_t stride(int64_t rows) { return rows < 64 ? rows : ((rows + 7) & ~int64_t{7}) | 8; }
  static int64_t count(int64_t rows, int64_t columns) {
    int64_t entries;
    if (__builtin_mul_overflow(stride(rows), columns, &entries)) throw std::bad_alloc();
    return entries + kMostLanes;
  }
};

// Replaces each entry x with function(x).
template <class T, class Function>
void transform(const Matrix<T>& x, Function function) {
  for (int64_t j = 0; j < x.columns; ++j) {
    for (int64_t i = 0; i < x.rows; ++i) x(i, j) = function(x(i, j));
  }
}

template <class T>
SB_INLINE void exchange(T& x, T& y) {
  const T kept = x;
  x = y, y = kept;
}

template <class T>
void exchange_rows(const Matrix<T>& x, int64_t i, int64_t other) {
  if (i == other) return;
  for (int64_t j = 0; j < x.columns; ++j) exchange(x(i, j), x(other, j));
}

// Converts, and rounds once where To is narrower.
template <class To, class From>
void copy(const Matrix<To>& to, const Matrix<From>& from);

template <class T>
void fill(const Matrix<T>& x, double value);

// Multiply and divide each entry of a column.
template <class T>
void scale(const Matrix<T>& column, T factor);
template <class T>
void divide(const Matrix<T>& column, T divisor);

// Zeroes what is above the diagonal.
template <class T>
void keep_lower(const Matrix<T>& x);

// The largest real or imaginary part. NaN wins, and no entries give 0.
template <class T>
double largest_part(const Matrix<T>& x);

// Divides x by the `binade` of its largest part, and returns that. A matrix that is not finite
// becomes zero, and gives NaN.
template <class T>
double normalise(const Matrix<T>& x);

// The sum of the squared parts of scale * x, column by column.
template <class T>
double sum_of_squares(Precision precision, const Matrix<T>& x, double scale = 1);

// Its root, with a `safe_scale`.
template <class T>
double norm(Precision precision, const Matrix<T>& x);

// LAPACK's `info`: the position of the first zero on the diagonal, counted from 1, or else 0.
template <class T>
int32_t first_zero_pivot(const Matrix<T>& x) {
  for (int64_t i = 0; i < lesser(x.rows, x.columns); ++i) {
    if (x(i, i) == 0) return static_cast<int32_t>(i + 1);
  }
  return 0;
}

// Calls body(task) for independent tasks that take about `work` operations together. Much work is
// spread over the threads, and can be interrupted.
template <class Body>
void for_tasks(int64_t tasks, int64_t work, const Body& body) {
  constexpr int64_t kWorthInterrupts = 1 << 13, kWorthThreads = 1 << 17;
  if (work < kWorthThreads) {
    if (work >= kWorthInterrupts) check_interrupt();
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  const int64_t period = 1 + tasks * kWorthThreads / work;
  parallel_ranges(tasks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      if ((task - begin) % period == 0) check_interrupt();
      body(task);
    }
  });
}

}  // namespace samebits::linalg
