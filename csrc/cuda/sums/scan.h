// Running totals in tier 2. A thread or a warp takes one part of a line, and starts from the
// estimates that `reduce` has made of the parts before it.
#pragma once

#include "arithmetic/long_accumulator.h"
#include "cuda/sums/estimate.h"

namespace samebits {

// The exact total of a line. It is brought up to date only when tier 2 fails, so a thread takes
// each element once at most.
struct LazyTotal {
  LongAccumulator finite;
  double unbounded = 0;
  int64_t taken = 0;

  SB_OUTLINE double rounded(const Contraction& p, int64_t start, int64_t last) {
    if (p.tally) atomic_add(p.tally + 1, int64_t{1});
#pragma unroll 1
    for (; taken <= last; ++taken) {
      const double x = load(p, kA, start + taken * p.axes[0].step[kA]);
      if (is_finite(x)) {
        finite.add(x);
      } else {
        unbounded += x;
      }
    }
    BigFloat sum;
    return unbounded != 0 ? unbounded : round_big(finite.value(sum), p.dtype(kOut));
  }
};

// Returns the sum of the lanes before this one, and sets `all` to that of the whole warp.
SB_INLINE Estimate sum_of_earlier_lanes(Estimate x, Estimate& all) {
  const auto earlier = [&](int distance) {
    const Estimate y = {shuffle_up(x.hi, distance), shuffle_up(x.lo, distance),
                        shuffle_up(x.slack, distance)};
    return lane_index() >= distance ? y : Estimate::zero();
  };
#pragma unroll 1
  for (int distance = 1; distance < kWarp; distance *= 2) x.add(earlier(distance));
  constexpr int kLast = kWarp - 1;
  all = {shuffle_from(x.hi, kLast), shuffle_from(x.lo, kLast), shuffle_from(x.slack, kLast)};
  return earlier(1);
}

SB_INLINE void scan_part(const Contraction& p, int64_t line, int64_t part, int member, int team) {
  const Offsets at = locate_output(p, line);
  const Terms terms = terms_of(p, line, at).part(p, part);
  const Axis& along = p.axes[0];
  Finish finish;
  finish.dtype = p.dtype(kOut);
  LazyTotal exact;
  Estimate before = Estimate::zero();
#pragma unroll 4
  for (int64_t k = member; k < part; k += team) before.add(p.partials[k * p.outputs + line]);
  if (team > 1 && part > 0) before = warp_total(before);

  for (int64_t begin = terms.begin; begin < terms.end; begin += kChunk * team) {
    const int64_t first = begin + kChunk * member;
    double x[kChunk];
    const auto place = [&](int i) {
      return at[kA] + lesser(first + i, terms.end - 1) * along.step[kA];
    };
    load(p.data[kA], p.dtype(kA), place, x);
    Estimate total = before;
    if (team > 1) {  // repeats of the last element reach only totals that are never stored
      Estimate own = Estimate::zero(), all;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) add_carefully(x[i], 1, true, own);
      total.add(sum_of_earlier_lanes(own, all));
      before.add(all);
    }
#pragma unroll 1
    for (int64_t k = first; k < lesser(first + kChunk, terms.end); ++k) {
      add_carefully(x[0], 1, true, total);
#pragma unroll
      for (int i = 1; i < kChunk; ++i) x[i - 1] = x[i];
      double result = total.hi;
      if (p.first_tier > 2 ||
          (is_finite(total.hi) && !round_carefully(finish, total, 0.0, 1.0, result))) {
        result = exact.rounded(p, at[kA], k);
      }
      store(p.data[kOut], finish.dtype, at[kOut] + k * along.step[kOut], result);
    }
    if (team == 1) before = total;
  }
}

SB_KERNEL_OF(kThreads, 5, scan, Contraction, p) {
  const int team = p.along ? kWarp : 1, teams = p.along ? kWarps : kThreads;
  for (int64_t job = block_index() * teams + thread_index() / team; job < p.outputs * p.parts;
       job += block_count() * teams) {
    const int64_t part = p.parts == 1 ? 0 : long_quotient(job, p.outputs);
    scan_part(p, job - part * p.outputs, part, thread_index() % team, team);
  }
}

}  // namespace samebits
