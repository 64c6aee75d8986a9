#include "cpu/formulas/columns.h"

#include <algorithm>

#include "arithmetic/rounding.h"
#include "cpu/scratch.h"
#include "cpu/sums/row_sums.h"
#include "cpu/tiers.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

// Tier 1 for a vector of columns of floats, whose products are exact in double. It gives the lanes
// that it has decided.
//
// The exact sum is `sum` plus the errors of the additions, so it is within `slack` of it. Forming
// and dividing an end rounds twice: 2 u of |sum| + slack. Doubling both terms covers their own
// errors. Short sums are often ties, but then they are mostly exact, and need no radius.
SB_INLINE unsigned settle_columns(const float* a, const float* b, int64_t rows, int64_t length,
                                  int64_t divisor, float* out) {
  Doubles sum = 0.0, slack = 0.0;
  for (int64_t i = 0; i < length * rows; i += rows) {
    const Doubles x = load_doubles(a + i);
    const DoubleDouble<Doubles> next = two_sum(sum, b ? x * load_doubles(b + i) : x);
    sum = next.hi, slack += abs(next.lo);
  }
  Doubles radius = 2.0 * slack + abs(sum) * 0x1p-51;
  if ((divisor & (divisor - 1)) == 0) radius = select(slack == 0.0, slack, radius);
  const Doubles count = static_cast<double>(divisor);
  Doubles result;
  const auto decided =
      rounds_alike((sum - radius) / count, (sum + radius) / count, Dtype::float32, result);
  store_doubles(out, result);
  return lanes_of(decided);
}

}  // namespace

template <class T>
void sum_columns(const T* a, const T* b, int64_t rows, int64_t length, int64_t divisor, T* out) {
  Scratch<int64_t, 4096> undecided(rows);
  int64_t count = 0, row = 0;
  if constexpr (sizeof(T) == 4) {
    for (; tiers.first == 1 && row <= rows - Doubles::size; row += Doubles::size) {
      const float* factors = b ? b + row : nullptr;
      const unsigned decided = settle_columns(a + row, factors, rows, length, divisor, out + row);
      for (unsigned lanes = decided ^ ((1u << Doubles::size) - 1); lanes; lanes &= lanes - 1) {
        undecided[count++] = row + __builtin_ctz(lanes);
      }
    }
  }
  while (row < rows) undecided[count++] = row++;
  if (count == 0) return;

  Scratch<T, 8192> memory(count * (2 * length + 1));
  const auto as_rows = [&](const T* from, T* to) {
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t i = 0; i < length; ++i) to[k * length + i] = from[i * rows + undecided[k]];
    }
    return to;
  };
  T* sums = memory.data();
  const T* x = as_rows(a, sums + count);
  const T* y = !b ? nullptr : b == a ? x : as_rows(b, sums + count + count * length);
  sum_rows(x, y, count, length, divisor, sums);
  for (int64_t k = 0; k < count; ++k) out[undecided[k]] = sums[k];
}

template <class T>
void largest_of_columns(const T* a, int64_t rows, int64_t length, T* out) {
  using V = Vec<T>;
  const auto larger = [](auto best, auto x) { return select((x > best) | (x != x), x, best); };
  int64_t row = 0;
  for (; row <= rows - V::size; row += V::size) {
    V best = -static_cast<T>(infinity());
    for (int64_t i = 0; i < length; ++i) best = larger(best, V::load(a + i * rows + row));
    (best + T(0)).store(out + row);
  }
  for (; row < rows; ++row) {
    T best = -static_cast<T>(infinity());
    for (int64_t i = 0; i < length; ++i) best = larger(best, a[i * rows + row]);
    out[row] = best + T(0);
  }
}

template void sum_columns(const float*, const float*, int64_t, int64_t, int64_t, float*);
template void sum_columns(const double*, const double*, int64_t, int64_t, int64_t, double*);
template void largest_of_columns(const float*, int64_t, int64_t, float*);
template void largest_of_columns(const double*, int64_t, int64_t, double*);

}  // namespace samebits
