// The register tiles of the matrix product, and the layout of the panels that feed them.
#pragma once

#include "arithmetic/error_free.h"
#include "cpu/sums/access.h"

namespace samebits {

struct Blocking {
  int panel_rows;     // a register tile has this many rows, a multiple of 3
  int panel_vectors;  // of this many vectors
  int block_rows;     // the rows that stay in the second-level cache while columns pass by
  int block_depth;    // the most terms that a register tile takes at a time
  int tile_size;      // the most rows or columns of a task
};

#if defined(__AVX512F__)
constexpr Blocking kBlocking = {12, 2, 192, 256, 576};
#elif defined(SAMEBITS_NEON)
constexpr Blocking kBlocking = {6, 4, 120, 288, 528};
#else  // sixteen registers: AVX2 and SSE2
constexpr Blocking kBlocking = {6, 2, 144, 192, 1056};
#endif

constexpr int kPanelRows = kBlocking.panel_rows, kPanelVectors = kBlocking.panel_vectors;
constexpr int kPanelColumns = kPanelVectors * kLanes;
constexpr int kTileVectors = kPanelRows * kPanelVectors;

static_assert(kBlocking.block_rows % kPanelRows == 0 && kBlocking.block_rows % kLanes == 0);
static_assert(kBlocking.tile_size % kPanelRows == 0 && kBlocking.tile_size % kPanelColumns == 0);
static_assert(kBlocking.block_depth % kLanes == 0 && kLanes % (kPanelRows / 3) == 0);

// Panels of rows hold a vector of consecutive terms for each row in turn, then the next terms.
// Panels of columns hold one term of each column, then the next. `depth` is whole vectors.
SB_INLINE int place_of_row(int row, int k, int depth) {
  return (row / kPanelRows * depth + k) * kPanelRows + row % kPanelRows * kLanes;
}
SB_INLINE int place_of_column(int column, int k, int depth) {
  return (column / kPanelColumns * depth + k) * kPanelColumns + column % kPanelColumns;
}

// Keeps the compiler from reordering the steps of a register tile, which makes it spill.
SB_INLINE void pin(Doubles& x) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(x.raw));
#else
  asm volatile("" : "+w"(x.raw));
#endif
}

// sum += a * b in place. Left to itself, GCC moves sums between registers and loads b repeatedly.
SB_INLINE void accumulate(Doubles& sum, Doubles a, Doubles b) {
#if defined(__FMA__)
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = mul_add(a, b, sum);
  pin(sum);
#endif
}

// Calls step(a, b) for each term, where row i has the factor a[i * kLanes] and column j has b[j].
template <class Step>
SB_INLINE void for_each_term(const double* a, const double* b, int terms, Step step) {
  for (; terms >= kLanes; terms -= kLanes, a += kPanelRows * kLanes, b += kPanelColumns * kLanes) {
#pragma GCC unroll 8
    for (int k = 0; k < kLanes; ++k) step(a + k, b + k * kPanelColumns);
  }
#pragma GCC unroll 1
  for (int k = 0; k < terms; ++k) step(a + k, b + k * kPanelColumns);
}

// Tier 1: to = the product of two panels, plus `from` unless that is null.
template <int kRows>
__attribute__((noinline)) void multiply_roughly(const double* a_panel, const double* b_panel,
                                                int terms, const Doubles* from, Doubles* to) {
  constexpr int kCount = kRows * kPanelVectors;
  Doubles sums[kCount];
#pragma GCC unroll 32
  for (int v = 0; v < kCount; ++v) {
    sums[v] = 0.0;
    if (from && v * kVectorBytes % 64 == 0) __builtin_prefetch(from + v);
  }
  for_each_term(a_panel, b_panel, terms, [&](const double* a, const double* b) SB_LAMBDA {
    Doubles columns[kPanelVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kPanelVectors; ++j) columns[j] = Doubles::load(b + j * kLanes);
#pragma GCC unroll 32
    for (int v = 0; v < kCount; ++v) {
      accumulate(sums[v], a[v / kPanelVectors * kLanes], columns[v % kPanelVectors]);
    }
  });
#pragma GCC unroll 32
  for (int v = 0; v < kCount; ++v) to[v] = from ? from[v] + sums[v] : sums[v];
}

// Tier 2: adds the product of two panels to the double-double sums hi + lo, or starts them.
//
// Each sum starts at sigma = row_scale * column_scale, a power of two at least 3.9 times the sum of
// |terms|. So it stays within a third of sigma, and the difference of two of its values is exact
// (Sterbenz). One fma then recovers what a step rounded away, at most u * sigma, to a relative u.
// After k steps the sum of those is at most k * u * sigma, and has erred by (k^2 / 2 + 2k) * u^2 *
// sigma. With S the sum of sigma over B blocks, |lo| stays below (k + B) * u * S and is rounded 2B
// times. All of this is less than (k + 2B + 2)^2 * u^2 * S.
template <bool kWide>
__attribute__((noinline)) void multiply_carefully(const double* a_panel, const double* b_panel,
                                                  int terms, const double* row_scales,
                                                  const double* column_scales, bool is_first,
                                                  Doubles* hi, Doubles* lo) {
  // A narrow product is exact, so it needs no fused instruction.
  const auto fused = [](Doubles a, Doubles b, Doubles c)
                         SB_LAMBDA { return kWide ? fma(a, b, c) : mul_add(a, b, c); };
  for (int j = 0; j < kPanelVectors; ++j) {
    const Doubles scales = Doubles::load(column_scales + j * kLanes);
    Doubles sums[kPanelRows], lost[kPanelRows];
#pragma GCC unroll 16
    for (int i = 0; i < kPanelRows; ++i) sums[i] = scales * row_scales[i], lost[i] = 0.0;
    for_each_term(a_panel, b_panel, terms, [&](const double* a, const double* b) SB_LAMBDA {
      const Doubles y = Doubles::load(b + j * kLanes);
#pragma GCC unroll 16
      for (int i = 0; i < kPanelRows; ++i) {
        const Doubles x = a[i * kLanes], next = fused(x, y, sums[i]);
        lost[i] += fused(x, y, sums[i] - next);
        sums[i] = next;
        pin(lost[i]);
      }
    });
#pragma GCC unroll 16
    for (int i = 0; i < kPanelRows; ++i) {
      const int v = i * kPanelVectors + j;
      const auto sum = two_sum(is_first ? Doubles(0.0) : hi[v], sums[i] - scales * row_scales[i]);
      hi[v] = sum.hi;
      lo[v] = (is_first ? Doubles(0.0) : lo[v]) + (sum.lo + lost[i]);
    }
  }
}

}  // namespace samebits
