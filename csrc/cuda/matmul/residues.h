// Matrix products from products of bytes, for devices that are slow in float64. The scheme is that
// of arithmetic/residues.h. A plane holds, for each 16 lines and each 32 of their terms, one
// fragment for each lane of a warp, so tiles read their operands straight into registers.
#pragma once

#include "cuda/matmul/scaling.h"
#include "cuda/matmul/slots.h"

namespace samebits {

SB_INLINE int64_t fragment_steps(const ResidueCall& r) {
  return tiles_along(r.contraction.sizes[kTerms], kFragmentTerms);
}

// The fragments of one plane.
SB_INLINE int64_t plane_size(const ResidueCall& r, int role) {
  return r.batches * (r.counts[role] / kFragmentLines) * fragment_steps(r) * kWarp;
}

// A word of the residues of four integers below 2^21.
SB_INLINE uint32_t residue_bytes(const float* x, float modulus, float reciprocal) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    word |= (to_bits(residue_in_low_byte(x[i], modulus, reciprocal, kByteShift)) & 0xff) << 8 * i;
  }
  return word;
}

// Both factors put their terms in the same order, so any will do: lane 4g + t takes t, t + 4 and so
// on. Lines past an end repeat the last.
template <class T>
SB_INLINE void pack_fragment(const ResidueCall& r, int64_t index) {
  const Contraction& p = r.contraction;
  const Role role = static_cast<Role>(r.role);
  const int64_t group = long_quotient(index / kWarp, fragment_steps(r));
  const int64_t term = (index / kWarp - group * fragment_steps(r)) * kFragmentTerms + index % 4;
  const int64_t in_batch = long_quotient(group * kFragmentLines, r.counts[role]);
  const int64_t batch = lesser(r.first_batch + in_batch, p.sizes[kBatches] - 1);
  const int64_t first = r.first[role] + group * kFragmentLines - in_batch * r.counts[role];
  T integers[4][4] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (term >= p.sizes[kTerms]) break;
    const int64_t line = lesser(first + index % kWarp / 4 + 8 * half, r.size(role) - 1);
    double x[kChunk];
    gather(p, role, r.terms(role, batch, line), term, 4, x);
    const double scale = r.line(role, batch, line).scale;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      integers[i / 4 * 2 + half][i % 4] = round_to_integer(static_cast<T>(x[i] * scale));
    }
  }
  const int count = r.choice->count, reductions = reductions_for<T>(r.limit(r.choice->product.hi));
#pragma unroll 1
  for (int t = 0; t < count; t += 2) {
    const T pair = kModuli[t] * kModuli[t + 1], reciprocal = 1 / pair;
    float small[4][4];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      T x = integers[i / 4][i % 4];
#pragma unroll 1
      for (int left = reductions; left > 0; --left) x = reduce_by_pair(x, pair, reciprocal);
      small[i / 4][i % 4] = static_cast<float>(x);
    }
#pragma unroll 1
    for (int u = t; u < t + 2 && u < count; ++u) {
      const float modulus = kModuli[u], inverse = 1 / modulus;
      Fragment fragment;
#pragma unroll
      for (int i = 0; i < 4; ++i) fragment.words[i] = residue_bytes(small[i], modulus, inverse);
      r.planes[role][u * plane_size(r, role) + index] = fragment;
    }
  }
}

SB_KERNEL_OF(kThreads, 4, pack_residues, ResidueCall, r) {
  if (r.choice->is_left) return;
  for (int64_t index = block_index() * kThreads + thread_index(); index < plane_size(r, r.role);
       index += block_count() * kThreads) {
    const bool is_wide = r.contraction.dtype(r.role) == Dtype::float64;
    is_wide ? pack_fragment<double>(r, index) : pack_fragment<float>(r, index);
  }
}

// One modulus. Sets byte i of words[j] to the residue of the thread's row i and column j.
SB_INLINE void multiply_planes(const Fragment* a, const Fragment* b, int64_t steps, int modulus,
                               uint32_t* words) {
  constexpr int kDown = kOwnRows / 2, kAcross = kTileColumns / kFragmentLines;
  int32_t sums[kDown][2 * kAcross][4] = {};
  Fragment next[kDown + kAcross];
  const auto fetch = [&](int64_t step) {
#pragma unroll
    for (int i = 0; i < kDown + kAcross; ++i) {
      next[i] = i < kDown ? a[(i * steps + step) * kWarp] : b[((i - kDown) * steps + step) * kWarp];
    }
  };
  fetch(0);
#pragma unroll 1
  for (int64_t step = 0; step < steps; ++step) {
    Fragment now[kDown + kAcross];
#pragma unroll
    for (int i = 0; i < kDown + kAcross; ++i) now[i] = next[i];
    fetch(lesser(step + 1, steps - 1));
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      const uint32_t* y = now[kDown + j / 2].words + j % 2;
#pragma unroll
      for (int i = 0; i < kDown; ++i) multiply_bytes(sums[i][j], now[i].words, y[0], y[2]);
    }
  }
  // Folding 32 bits leaves 25, and folding those leaves 18.
  const auto fold = [factor = 65536 % modulus](int32_t x) {
    return (x & 0xffff) + (x >> 16) * factor;
  };
  const float reciprocal = 1.0f / modulus;
#pragma unroll
  for (int j = 0; j < kOwnColumns; ++j) {
    float small[kOwnRows];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) small[i] = fold(fold(sums[i / 2][j / 2][i % 2 * 2 + j % 2]));
    words[j] = residue_bytes(small, modulus, reciprocal);
  }
}

template <bool kCareful>
SB_INLINE Estimate rebuild_slot(const ResidueCall& r, const uint32_t* words, int slot,
                                const MeasuredLine* rows, const MeasuredLine* columns) {
  Fraction<double, kCareful> fraction;
#pragma unroll 1
  for (int t = 0; t < r.choice->count; ++t) {
    const uint32_t word = words[t * kOwnColumns + slot / kOwnRows];
    fraction.add(static_cast<signed char>(word >> slot % kOwnRows * 8), r.choice->weights[t]);
  }
  return rebuild(fraction, r.choice->product, rows[row_of(slot)].scaled,
                 columns[column_of(slot)].scaled);
}

// Writes the results that the residues decide, and returns the other slots.
SB_OUTLINE uint64_t round_residues(const ResidueCall& r, const uint32_t* words,
                                   const MeasuredLine* rows, const MeasuredLine* columns) {
  const Contraction& p = r.contraction;
  uint64_t slots = existing_slots();
  if (p.suits_tier_one()) {
    slots = sift(slots, [&](int slot) {
      const Estimate estimate = rebuild_slot<false>(r, words, slot, rows, columns);
      const double bias = p.beta != 0 ? load(p, kBias, offset_of(tile.bias, slot)) : 0;
      double result;
      if (!round_roughly(p.finish(), estimate, bias, exact_or_zero(p.divisor), result))
        return false;
      store(p.data[kOut], p.dtype(kOut), offset_of(tile.out, slot), result);
      return true;
    });
  }
  return sift(slots, [&](int slot) {
    const Estimate estimate = rebuild_slot<true>(r, words, slot, rows, columns);
    return is_finite(estimate.hi) && decide_slot(p, slot, estimate);
  });
}

SB_KERNEL_OF(kThreads, 2, multiply_residues, ResidueCall, r) {
  const Contraction& p = r.contraction;
  const int64_t down = r.counts[kA] / kTileRows, across = r.counts[kB] / kTileColumns;
  for (int64_t job = block_index(); job < r.batches * down * across; job += block_count()) {
    // Another block may set the flag at any time, so the threads must agree on what they saw.
    if (count_in_block(*static_cast<volatile int64_t*>(p.is_left)) != 0) return;
    const int64_t j = long_quotient(job, down), in_batch = long_quotient(j, across);
    const int64_t top = (job - j * down) * kTileRows, left = (j - in_batch * across) * kTileColumns;
    const int64_t batch = r.first_batch + in_batch;
    const int64_t row = r.first[kA] + top, column = r.first[kB] + left;
    if (batch >= p.sizes[kBatches] || row >= r.size(kA) || column >= r.size(kB)) continue;
    const int64_t tiles_before =
        batch * tiles_along(r.size(kB), kTileColumns) + column / kTileColumns;
    start_tile(p, tiles_before * tiles_along(r.size(kA), kTileRows) + row / kTileRows);

    const int64_t steps = fragment_steps(r);
    const auto fragments = [&](int role, int64_t line) {
      const int64_t group = (in_batch * r.counts[role] + line) / kFragmentLines;
      return r.planes[role] + group * steps * kWarp + lane_index();
    };
    const Fragment *a = fragments(kA, top + thread_index() / kWarp * 32), *b = fragments(kB, left);
    uint32_t words[kMostModuli * kOwnColumns];
#pragma unroll 1
    for (int t = 0; t < r.choice->count; ++t, a += plane_size(r, kA), b += plane_size(r, kB)) {
      multiply_planes(a, b, steps, kModuli[t], words + t * kOwnColumns);
    }
    const uint64_t slots =
        round_residues(r, words, &r.line(kA, batch, row), &r.line(kB, batch, column));
    if (count_in_block(slots) > r.most_undecided) {
      *p.is_left = 1;
      return;
    }
    settle_slots(p, slots);
  }
}

}  // namespace samebits
