// Takes single outputs through tiers 2 and 3, in the kernel that left them undecided.
#pragma once

#include "arithmetic/long_accumulator.h"
#include "cuda/sums/estimate.h"

namespace samebits {

// Tier 3 needs this much shared memory, of which the first lane of each warp uses its own part.
constexpr int kSpareDoubles = kWarps * sizeof(BigFloats) / sizeof(double);
static_assert(sizeof(BigFloats) % sizeof(double) == 0);

// What an output needs beside its sum.
struct Target {
  int64_t at;
  double bias;
  int64_t divisor;

  SB_INLINE void write(const Contraction& p, double result) const {
    store(p.data[kOut], p.dtype(kOut), at, result);
  }
};

SB_INLINE Target target_at(const Contraction& p, const Offsets& at) {
  const int64_t* divisors = reinterpret_cast<const int64_t*>(p.data[kDivisor]);
  const int64_t divisor = divisors ? divisors[at[kDivisor]] : p.divisor;
  if (divisor < 0) trap();
  return {at[kOut], p.beta != 0 ? load(p, kBias, at[kBias]) : 0, divisor};
}

// The test of tier 2. Writes the result and returns true if the estimate decides it.
SB_OUTLINE bool decide(const Contraction& p, Target target, Estimate sum) {
  if (p.first_tier > 2) return false;
  const Finish finish = p.finish();
  // The sign of a finite estimate is not to be trusted.
  if (is_finite(sum.hi) && !is_finite(finish.alpha)) return false;
  double result = unbounded_result(finish, sum.hi, target.bias);
  if (result == 0 &&
      !round_carefully(finish, sum, target.bias, exact_or_zero(target.divisor), result)) {
    return false;
  }
  target.write(p, result);
  return true;
}

SB_OUTLINE bool decide_variance(const Contraction& p, Target target, Estimate sum,
                                Estimate squares) {
  if (!is_finite(sum.hi)) return decide(p, target, {not_a_number(), 0, 0});
  const Estimate x = variance_of(sum, squares, exact_or_zero(p.sizes[kTerms]), p.correction);
  return is_finite(x.hi) && decide(p, target, x);
}

SB_INLINE bool decide(const Contraction& p, const Target& target, const Moments& moments) {
  if (p.term == Term::variance) return decide_variance(p, target, moments.sum, moments.squares);
  return decide(p, target, moments.sum);
}

// Tier 2 for one thread's terms, or a warp's, all of whose lanes then get the estimate.
SB_OUTLINE Moments estimate_carefully(const Contraction& p, Terms terms, bool by_warp) {
  Moments moments = estimate(p, terms, by_warp ? lane_index() : 0, by_warp ? kWarp : 1, true);
  if (by_warp) moments.sum = warp_total(moments.sum);
  if (by_warp && p.term == Term::variance) moments.squares = warp_total(moments.squares);
  return moments;
}

// A warp adds the finite terms into its first lane's `result`, and returns the sum of the others.
SB_OUTLINE double sum_exactly(const Contraction& p, Terms terms, Term kind, BigFloat& result) {
  LongAccumulator sum;
  double unbounded = 0;
#pragma unroll 1
  for (int64_t k = terms.begin + lane_index(); k < terms.end; k += kWarp) {
    const auto [x, y] = read_term(p, terms, kind, k);
    if (is_finite(x) && is_finite(y)) {
      p.is_exact(kind) ? sum.add(x * y) : sum.add_product(x, y);
    } else {
      unbounded += x * y;
    }
  }
  sum.join(Warp());
  if (lane_index() == 0) sum.value(result);
  return Warp::total(unbounded);
}

// Tier 3, by a warp.
SB_INLINE void settle_exactly(const Contraction& p, const Terms& terms, const Target& target,
                              BigFloats& work) {
  const bool is_variance = p.term == Term::variance;
  const double unbounded = sum_exactly(p, terms, is_variance ? Term::value : p.term, work.sum);
  if (is_variance) sum_exactly(p, terms, Term::square, work.squares);
  if (lane_index() != 0) return;
  if (p.tally) atomic_add(p.tally + 1, int64_t{1});
  const Finish finish = p.finish();
  target.write(p, !is_variance ? round_exactly(finish, work, unbounded, target.bias, target.divisor)
                  : unbounded != 0 ? not_a_number()
                                   : round_variance(finish, work, p.sizes[kTerms], p.correction));
}

// The whole warp calls this, and it writes the output of each lane that is undecided.
SB_OUTLINE void settle(const Contraction& p, int64_t output, bool undecided, double* spare) {
  BigFloats& work = reinterpret_cast<BigFloats*>(spare)[thread_index() / kWarp];
  if (undecided && p.tally) atomic_add(p.tally, int64_t{1});
  // Lanes that work alone leave the others idle, and a warp's estimates take long to join.
  const int idle = kWarp - count_ones(vote(undecided));
  bool has_tried = p.first_tier > 2;
  if (undecided && !has_tried) {
    const Offsets at = locate_output(p, output);
    const Terms terms = terms_of(p, output, at);
    has_tried = lesser(terms.length(), 1 << 20) * idle <= 512 * (kWarp - idle);
    if (has_tried) undecided = !decide(p, target_at(p, at), estimate_carefully(p, terms, false));
  }
  const uint32_t tried = vote(has_tried);
  for (uint32_t left = vote(undecided); left != 0;) {
    const int lane = bit_length(left) - 1;
    left ^= 1u << lane;
    const int64_t chosen = shuffle_from(output, lane);
    const Offsets at = locate_output(p, chosen);
    const Terms terms = terms_of(p, chosen, at);
    const Target target = target_at(p, at);
    if (!(tried >> lane & 1)) {
      const Moments moments = estimate_carefully(p, terms, true);
      if (vote(lane_index() == 0 && decide(p, target, moments))) continue;
    }
    settle_exactly(p, terms, target, work);
  }
}

}  // namespace samebits
