// Matrix products and convolution. A block takes one tile of the result through the tiers, or
// estimates it over one part of the terms.
#pragma once

#include "cuda/matmul/slots.h"

namespace samebits {

// Reading a tile's lines again, or multiplying them in tier 2, costs about as much as this many of
// its outputs one by one.
constexpr int kWorthMeasuring = 32, kWorthTierTwo = 256;

// The test of tier 1 on all slots, a few at a time so that their steps overlap. Returns those of
// `slots` that stay undecided.
template <int kTogether>
SB_INLINE uint64_t round_slots(const Contraction& p, const Finish& finish, Dtype bias_dtype,
                               const double* sums, uint64_t slots) {
  const double error = rough_error(), divisor = exact_or_zero(p.divisor);
  const bool is_masked = p.data[kPresent] != nullptr;
#pragma unroll 1
  for (int first = 0; first < kSlots && slots >> first != 0; first += kTogether) {
    double bias[kTogether] = {}, results[kTogether];
    int64_t at[kTogether];
    if (finish.beta != 0) {
      load(p.data[kBias], bias_dtype, [&](int i) { return offset_of(tile.bias, first + i); }, bias);
    }
    uint32_t decided = 0;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const double sum = sums[first + i], slack = product_of(tile.norms, first + i) * error;
      const Interval<double> ends = enclose(finish, sum, slack, bias[i], divisor);
      const bool alike = rounds_alike(ends.lower, ends.upper, finish.dtype, results[i]);
      // Nothing overflows. An absent term is zero or NaN, so only a NaN can be its doing.
      const double plain = plain_numerator(finish, sum, bias[i]);
      const bool unbounded = is_masked ? abs(plain) == infinity() : !is_finite(plain);
      if (unbounded) results[i] = plain;
      decided |= uint32_t{alike || unbounded} << i;
      at[i] = offset_of(tile.out, first + i);
    }
    decided &= slots >> first;
    slots ^= uint64_t{decided} << first;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (decided >> i & 1) store(p.data[kOut], finish.dtype, at[i], results[i]);
    }
  }
  return slots;
}

// The common finishes are spelt out, so that the compiler can simplify them.
SB_INLINE uint64_t round_tile(const Contraction& p, const double* sums, uint64_t slots) {
  const auto is_all = [&](Dtype dtype) {
    return p.divisor == 1 && p.dtype(kOut) == dtype && (p.beta == 0 || p.dtype(kBias) == dtype);
  };
  constexpr Dtype kSingle = Dtype::float32, kBrain = Dtype::bfloat16;
  if (is_all(kSingle)) {
    return round_slots<8>(p, {p.alpha, p.beta, false, false, kSingle}, kSingle, sums, slots);
  }
  if (is_all(kBrain)) {
    return round_slots<4>(p, {p.alpha, p.beta, false, false, kBrain}, kBrain, sums, slots);
  }
  Finish finish = p.finish();
  finish.root = false;
  return round_slots<2>(p, finish, p.dtype(kBias), sums, slots);
}

SB_INLINE Estimate estimate_part(const Contraction& p, int64_t output, int64_t part, bool by_warp) {
  const Terms terms = terms_of(p, output, locate_output(p, output));
  return estimate_carefully(p, terms.part(p, part), by_warp).sum;
}

// The estimate of a slot whose sum in the tile tells nothing.
SB_OUTLINE Estimate estimate_alone(const Contraction& p, int slot) {
  return estimate_part(p, output_of(p, slot), tile.part, false);
}

SB_INLINE void write_partial(const Contraction& p, int slot, const Estimate& estimate) {
  p.partials[tile.part * p.outputs + output_of(p, slot)] = estimate;
}

// Every term of an output is a multiple of q, the product of its quanta, and so is every rounded
// sum of such multiples. In tier 1, all are exact while they stay below 2^53 * q.
SB_OUTLINE uint64_t decide_exact_sums(const Contraction& p, const double* sums, uint64_t slots) {
  return sift(slots, [&](int slot) {
    const double size = product_of(tile.norms, slot) * kSlackMargin;
    return size * kUnitRoundoff < product_of(tile.quanta, slot) &&
           decide_slot(p, slot, {sums[slot], 0, 0});
  });
}

// Tier 2 for the whole tile. Its error is a multiple of q too, and so zero if it is less than q.
SB_OUTLINE uint64_t attempt_carefully(const Contraction& p, double* words, uint64_t slots) {
  const double error = careful_error();
#pragma unroll 1
  for (int first = 0; first < kSlots; first += kCarefulSlots) {
    const uint64_t half = slots & uint64_t{0xffffffff} << first;
    if (count_in_block(half) == 0) continue;
    multiply_carefully(p, first, words);
    slots ^= half ^ sift(half, [&](int slot) {
               const double sigma = sigma_of(slot), slack = sigma * error;
               const bool is_exact = slack * kSlackMargin < product_of(tile.quanta, slot);
               const double* sum = words + 2 * (slot - first);
               Estimate estimate = {sum[0], sum[1], is_exact ? 0 : slack};
               if (!(sigma < kHugeTerm)) {
                 // Only a NaN among the factors makes a norm NaN.
                 const double norms = product_of(tile.norms, slot);
                 if (norms != norms && !p.data[kPresent]) {
                   estimate = {norms, 0, 0};
                 } else if (p.parts == 1) {
                   return false;
                 } else {
                   estimate = estimate_alone(p, slot);
                 }
               }
               if (p.parts == 1) return decide_slot(p, slot, estimate);
               write_partial(p, slot, estimate);
               return true;
             });
  }
  return slots;
}

// Warps estimate each part of each listed output in tier 2.
SB_OUTLINE void retry_listed(const Contraction& p) {
  const int64_t count = p.listed[0];
  for (int64_t job = block_index() * kWarps + thread_index() / kWarp; job < count * p.parts;
       job += block_count() * kWarps) {
    const int64_t part = long_quotient(job, count), output = p.listed[1 + job - part * count];
    const Estimate estimate = estimate_part(p, output, part, true);
    if (lane_index() == 0) p.partials[part * p.outputs + output] = estimate;
  }
}

SB_KERNEL_OF(kThreads, 2, matmul, Contraction, p) {
  if (p.is_done()) return;
  bool is_rough = p.suits_tier_one();
  if (p.pass == Pass::retry) {
    const int64_t worth = p.sizes[kBatches] * tiles_along(p.sizes[kRows], kTileRows) *
                          tiles_along(p.sizes[kColumns], kTileColumns) * kWorthTierTwo;
    if (!is_rough || p.listed[0] <= worth) return retry_listed(p);
    is_rough = false;
  } else if (p.listed && block_index() == 0 && thread_index() == 0) {
    p.listed[0] = 0;
  }
  for (int64_t job = block_index(); job < job_count(p); job += block_count()) {
    start_tile(p, job);
    double sums[kSlots];
    if (is_rough) multiply_roughly(p, sums);
    uint64_t slots = existing_slots();
    if (is_rough && p.parts > 1) {
      const double error = rough_error();
      sift(slots, [&](int slot) {
        Estimate estimate = {sums[slot], 0, product_of(tile.norms, slot) * error};
        if (estimate.hi != estimate.hi && p.data[kPresent]) estimate = estimate_alone(p, slot);
        write_partial(p, slot, estimate);
        return true;
      });
      continue;
    }
    if (is_rough) slots = round_tile(p, sums, slots);
    if (!is_rough || count_in_block(slots) > kWorthMeasuring) {
      measure_lines(p);
      if (is_rough) slots = decide_exact_sums(p, sums, slots);
      if (!is_rough || count_in_block(slots) > kWorthTierTwo) {
        slots = attempt_carefully(p, sums, slots);
      }
    }
    settle_slots(p, slots);
  }
}

}  // namespace samebits
