// `entry_by_entry` is the definition. The rest takes the same steps for many entries at once.
#include "cpu/linalg/basic/product.h"

#include "cpu/linalg/basic/packs.h"

namespace samebits::linalg {
namespace {

template <bool kCompensated, class T>
void entry_by_entry(const Product<T>& p) {
  const bool carries = kCompensated && p.low.data;
  for (int64_t j = 0; j < p.c.columns; ++j) {
    for (int64_t i = 0; i < p.c.rows; ++i) {
      T high = p.starts_at_zero ? T(0) : p.c(i, j) * p.sign, low = carries ? p.low(i, j) : T(0);
      for (int64_t k = 0; k < p.a.columns; ++k) {
        add_term<kCompensated>(high, low, p.a.at(i, k), p.b.at(k, j));
      }
      if (carries && !p.is_last) p.low(i, j) = low, low = 0;
      p.c(i, j) = rounded<kCompensated>(high, low, p.sign);
    }
  }
}

template <class T>
SB_OUTLINE Pack<T> load_apart(const T* from, int64_t stride, int64_t count) {
  return gather([=](int i) { return from[lesser(i, count - 1) * stride]; });
}

template <class T>
SB_OUTLINE void store_apart(T* to, int64_t stride, int64_t count, Pack<T> x) {
  for (int i = 0; i < kLanes && i < count; ++i) to[i * stride] = lane(x, i);
}

// The pack that starts at (i, j) and runs down the column. Lanes past its end are not stored.
template <class T>
SB_INLINE Pack<T> load_at(const Matrix<T>& x, int64_t i, int64_t j) {
  return x.down == 1 ? load(&x(i, j)) : load_apart(&x(i, j), x.down, x.rows - i);
}

template <class T>
SB_INLINE void store_at(const Matrix<T>& x, int64_t i, int64_t j, Pack<T> value) {
  if (x.down == 1 && i + kLanes <= x.rows) return store(&x(i, j), value);
  store_apart<T>(&x(i, j), x.down, x.rows - i, value);
}

// A strip of up to kPacks packs of rows, kColumns columns at a time, with the sums in registers.
// If kSwapped, this is the transposed product: the order of a complex term's factors matters.
template <class T, bool kCompensated, bool kSwapped, int kPacks, int kColumns, bool kStrided>
void strip(const Product<T>& p) {
  if constexpr (kPacks > 1) {
    if (p.c.rows <= (kPacks - 1) * kLanes) {
      return strip<T, kCompensated, kSwapped, kPacks - 1, kColumns, kStrided>(p);
    }
  }
  const Matrix<T> a = p.a, b = p.b, c = p.c;
  const Pack<T> zero = broadcast(T(0));
  const double sign = p.sign;
  const bool carries = kCompensated && p.low.data;
  int64_t offsets[kPacks * kLanes];
  for (int i = 0; kStrided && i < kPacks * kLanes; ++i) offsets[i] = lesser(i, a.rows - 1) * a.down;

  for (int64_t first = 0; first < c.columns; first += kColumns) {
    Pack<T> high[kColumns][kPacks], low[kColumns][kPacks];
    int64_t column[kColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      column[j] = lesser(first + j, c.columns - 1);
#pragma GCC unroll 4
      for (int i = 0; i < kPacks; ++i) {
        high[j][i] = p.starts_at_zero ? zero : load_at(c, i * kLanes, column[j]) * sign;
        low[j][i] = carries ? load_at(p.low, i * kLanes, column[j]) : zero;
      }
    }
    for (int64_t k = 0; k < a.columns; ++k) {
      const T* const entries = &a(0, k);
      Pack<T> x[kPacks];
#pragma GCC unroll 4
      for (int i = 0; i < kPacks; ++i) {
        if constexpr (kStrided) {
          x[i] = gather([&](int lane) { return entries[offsets[i * kLanes + lane]]; });
        } else {
          x[i] = load(entries + i * kLanes);
        }
        if constexpr (kIsComplex<T>) x[i].im = a.is_conjugate ? -x[i].im : x[i].im;
      }
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const Pack<T> y = broadcast(b.at(k, column[j]));
#pragma GCC unroll 4
        for (int i = 0; i < kPacks; ++i) {
          add_term<kCompensated>(high[j][i], low[j][i], kSwapped ? y : x[i], kSwapped ? x[i] : y);
        }
      }
    }
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      if (first + j >= c.columns) break;
#pragma GCC unroll 4
      for (int i = 0; i < kPacks; ++i) {
        if (carries && !p.is_last) {
          store_at(p.low, i * kLanes, first + j, low[j][i]);
          low[j][i] = zero;
        }
        store_at(c, i * kLanes, first + j, rounded<kCompensated>(high[j][i], low[j][i], sign));
      }
    }
  }
}

// With one term there is nothing to keep in registers, so this runs down whole columns.
template <class T, bool kCompensated, bool kSwapped>
void rank_one(const Product<T>& p) {
  const Matrix<T> a = p.a, b = p.b, c = p.c;
  const double sign = p.sign;
  for (int64_t j = 0; j < c.columns; ++j) {
    const Pack<T> y = broadcast(b.at(0, j));
    T* const column = &c(0, j);
    const auto updated = [&](int64_t i) {
      Pack<T> x = load(a.data + i), high = load(column + i) * sign, low = broadcast(T(0));
      if constexpr (kIsComplex<T>) x.im = a.is_conjugate ? -x.im : x.im;
      add_term<kCompensated>(high, low, kSwapped ? y : x, kSwapped ? x : y);
      return rounded<kCompensated>(high, low, sign);
    };
    // The last pack may overlap the one before it, so it is computed first.
    const Pack<T> last = updated(c.rows - kLanes);
    for (int64_t i = 0; i + kLanes < c.rows; i += kLanes) store(column + i, updated(i));
    store(column + c.rows - kLanes, last);
  }
}

template <class T>
struct Kernel {
  void (*run)(const Product<T>&);
  int64_t rows;
};

// The shapes fill 16 registers.
template <class T, bool kCompensated, bool kSwapped>
Kernel<T> kernel_for(const Product<T>& p) {
  constexpr bool kIsLight = !kIsComplex<T> && !kCompensated;
  constexpr int kWide = kIsLight ? 3 : 1, kColumns = kIsComplex<T> && kCompensated ? 2 : 4;
  constexpr int kThin = kIsLight ? 4 : kIsComplex<T> ? 1 : 2, kApart = kIsLight ? 2 : 1;
  if (p.c.columns > 1) {
    return {strip<T, kCompensated, kSwapped, kWide, kColumns, false>, kWide * kLanes};
  }
  if (p.a.down == 1) return {strip<T, kCompensated, kSwapped, kThin, 1, false>, kThin * kLanes};
  return {strip<T, kCompensated, kSwapped, kApart, 1, true>, kApart * kLanes};
}

template <class T>
Product<T> part_of(Product<T> p, int64_t i, int64_t j, int64_t rows, int64_t columns) {
  rows = lesser(rows, p.c.rows - i), columns = lesser(columns, p.c.columns - j);
  p.c = p.c.block(i, j, rows, columns);
  p.a = p.a.from(i).top(rows);
  p.b = p.b.from(0, j).left(columns);
  if (p.low.data) p.low = p.low.block(i, j, rows, columns);
  return p;
}

template <class T>
void by_strips(const Product<T>& p, Kernel<T> kernel) {
  const bool is_reused = p.c.columns > 16 && p.a.columns > 32;
  if (p.c.columns == 1 || (p.a.down == 1 && !is_reused)) {
    Product<T> part = p;
    for (int64_t i = 0; i < p.c.rows; i += kernel.rows) {
      part.c.rows = part.a.rows = part.low.rows = lesser(kernel.rows, p.c.rows - i);
      part.c.data = &p.c(i), part.a.data = &p.a(i);
      if (p.low.data) part.low.data = &p.low(i);
      kernel.run(part);
    }
    return;
  }
  const Zeros<T> packed(kernel.rows, p.a.columns);
  for (int64_t i = 0; i < p.c.rows; i += kernel.rows) {
    Product<T> part = part_of(p, i, 0, kernel.rows, p.c.columns);
    copy(packed.top(part.c.rows), part.a);
    part.a = packed.top(part.c.rows);
    kernel.run(part);
  }
}

// A large matrix times a column is read a few whole columns at a time, which the cache foresees.
template <class T>
void by_stretches(const Product<T>& p, Kernel<T> kernel) {
  constexpr int64_t kStretch = 16;
  const Zeros<T> low(p.c.rows);
  for (int64_t k = 0; k < p.a.columns; k += kStretch) {
    const int64_t count = lesser(kStretch, p.a.columns - k);
    by_strips<T>({p.precision, p.c, p.a.from(0, k).left(count), p.b.from(k).top(count), p.sign,
                  p.starts_at_zero && k == 0, p.low.data ? p.low : low,
                  p.is_last && k + count == p.a.columns},
                 kernel);
  }
}

template <class T, bool kSwapped>
void by_blocks(const Product<T>& p) {
  const bool is_full = p.precision == Precision::full;
  const int64_t m = p.c.rows, n = p.c.columns, k = p.a.columns;
  if (k == 1 && m >= kLanes && p.a.down == 1 && p.c.down == 1 && !p.starts_at_zero && !p.low.data) {
    constexpr int64_t kWidth = 16;
    return for_tasks((n + kWidth - 1) / kWidth, m * n, [&](int64_t task) {
      const Product<T> part = part_of(p, 0, task * kWidth, m, kWidth);
      is_full ? rank_one<T, true, kSwapped>(part) : rank_one<T, false, kSwapped>(part);
    });
  }
  const Kernel<T> kernel =
      is_full ? kernel_for<T, true, kSwapped>(p) : kernel_for<T, false, kSwapped>(p);
  if (m * n * k < 1 << 13) return by_strips(p, kernel);
  const bool streams = n == 1 && p.a.down == 1 && m * k > 1 << 16;
  const int64_t height = streams || n * k < 1 << 10 ? 384 : 48, width = 128,
                down = (m + height - 1) / height;
  for_tasks(down * ((n + width - 1) / width), m * n * k, [&](int64_t task) {
    const Product<T> part = part_of(p, task % down * height, task / down * width, height, width);
    streams ? by_stretches(part, kernel) : by_strips(part, kernel);
  });
}

// About the operations that it takes with the lanes down the columns of c.
template <class T>
int64_t cost(const Matrix<T>& c, const Matrix<T>& a) {
  const int64_t reading = a.down == 1 ? 0 : a.columns * kLanes;
  const int64_t per_column = a.columns + (c.down == 1 ? 2 : 4 * kLanes);
  return (c.rows + kLanes - 1) / kLanes * (reading + c.columns * per_column);
}

}  // namespace

template <class T>
void evaluate(const Product<T>& p) {
  const int64_t entries = p.c.rows * p.c.columns;
  if (entries <= 1 || entries * (p.a.columns + 1) <= 48) {
    return p.precision == Precision::full ? entry_by_entry<true>(p) : entry_by_entry<false>(p);
  }
  if (p.a.down == -1 && p.c.columns < kLanes) {
    return evaluate<T>({p.precision, p.c.upside_down(), p.a.upside_down(), p.b, p.sign,
                        p.starts_at_zero, p.low.data ? p.low.upside_down() : p.low, p.is_last});
  }
  if (cost(p.c, p.a) <= cost(p.c.transposed(), p.b.transposed())) return by_blocks<T, false>(p);
  by_blocks<T, kIsComplex<T>>({p.precision, p.c.transposed(), p.b.transposed(), p.a.transposed(),
                               p.sign, p.starts_at_zero, p.low.transposed(), p.is_last});
}

SB_REAL_AND_COMPLEX(evaluate);

}  // namespace samebits::linalg
