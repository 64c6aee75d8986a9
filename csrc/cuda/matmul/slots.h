// The outputs of a block's tile, of which each thread has its slots.
#pragma once

#include "cuda/matmul/panels.h"
#include "cuda/sums/settle.h"

namespace samebits {

static_assert(kSpareDoubles <= kLines * kPitch, "tier 3 borrows the panels");

SB_INLINE int64_t tiles_along(int64_t lines, int size) { return (lines + size - 1) / size; }

SB_INLINE int64_t job_count(const Contraction& p) {
  return tiles_along(p.sizes[kRows], kTileRows) * tiles_along(p.sizes[kColumns], kTileColumns) *
         p.sizes[kBatches] * p.parts;
}

SB_INLINE void start_tile(const Contraction& p, int64_t job) {
  const auto take = [&job](int64_t count) {
    const int64_t whole = job;
    job = whole < count ? 0 : long_quotient(whole, count);
    return whole - job * count;
  };
  const int64_t row = take(tiles_along(p.sizes[kRows], kTileRows)) * kTileRows;
  const int64_t column = take(tiles_along(p.sizes[kColumns], kTileColumns)) * kTileColumns;
  const int64_t batch = take(p.sizes[kBatches]), part = job;
  const int rows = lesser(p.sizes[kRows] - row, kTileRows);
  const int columns = lesser(p.sizes[kColumns] - column, kTileColumns);
  const Offsets origin = locate(p, kBatches, kBatches, batch);
  sync_block();
  const int i = thread_index();
  static_assert(kThreads == kTileRows);
  Offsets at = locate(p, kRows, kRows, row + lesser(i, rows - 1));
  tile.offsets[i] = in_bytes(p, kA, origin[kA] + at[kA]);
  tile.out[i] = origin[kOut] + at[kOut], tile.bias[i] = origin[kBias] + at[kBias];
  if (i < kTileColumns) {
    at = locate(p, kColumns, kColumns, column + lesser(i, columns - 1));
    tile.offsets[kTileRows + i] = in_bytes(p, kB, origin[kB] + at[kB]);
    tile.out[kTileRows + i] = at[kOut], tile.bias[kTileRows + i] = at[kBias];
  }
  if (i == 0) {
    tile.first_output = row + p.sizes[kRows] * (column + p.sizes[kColumns] * batch);
    tile.rows = rows, tile.columns = columns;
    tile.part = part, tile.begin = part * p.share;
    tile.end = lesser((part + 1) * p.share, p.sizes[kTerms]);
  }
  sync_block();
}

SB_INLINE int64_t output_of(const Contraction& p, int slot) {
  return tile.first_output + row_of(slot) + p.sizes[kRows] * column_of(slot);
}

// The sum, or else the product, of the entries for a slot's row and column.
SB_INLINE int64_t offset_of(const int64_t* table, int slot) {
  return table[row_of(slot)] + table[kTileRows + column_of(slot)];
}
SB_INLINE double product_of(const double* table, int slot) {
  return table[row_of(slot)] * table[kTileRows + column_of(slot)];
}

// One bit for each slot that is in the result.
SB_INLINE uint64_t existing_slots() {
  uint64_t rows = 0, slots = 0;
#pragma unroll
  for (int slot = 0; slot < kOwnRows; ++slot) rows |= uint64_t{row_of(slot) < tile.rows} << slot;
#pragma unroll
  for (int slot = 0; slot < kSlots; slot += kOwnRows) {
    if (column_of(slot) < tile.columns) slots |= rows << slot;
  }
  return slots;
}

// Calls visit(slot) for each of `slots`, and returns those for which it gave false.
template <class Visit>
SB_INLINE uint64_t sift(uint64_t slots, Visit visit) {
#pragma unroll 1
  for (uint64_t left = slots; left != 0;) {
    const int slot = bit_length(left) - 1;
    left ^= uint64_t{1} << slot;
    if (visit(slot)) slots ^= uint64_t{1} << slot;
  }
  return slots;
}

SB_INLINE int count_in_block(uint64_t slots) {
  const int in_warp = Warp::total(count_ones(slots));
  sync_block();
  if (lane_index() == 0) tile.counts[thread_index() / kWarp] = in_warp;
  sync_block();
  return tile.counts[0] + tile.counts[1] + tile.counts[2] + tile.counts[3];
}

SB_INLINE bool decide_slot(const Contraction& p, int slot, const Estimate& estimate) {
  const double bias = p.beta != 0 ? load(p, kBias, offset_of(tile.bias, slot)) : 0;
  return decide(p, {offset_of(tile.out, slot), bias, p.divisor}, estimate);
}

// Takes them through the later tiers, one by one.
SB_INLINE void settle_slots(const Contraction& p, uint64_t slots) {
  while (vote(slots != 0)) {
    const int slot = bit_length(slots | 1) - 1;
    settle(p, output_of(p, slot), slots != 0, tile.panels);
    slots &= ~(uint64_t{1} << slot);
  }
}

}  // namespace samebits
