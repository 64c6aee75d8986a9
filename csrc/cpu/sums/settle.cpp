// Takes vectors of outputs through the tiers.
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sums/sums.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

// Sums this short so often end in a tie that tier 1 would be wasted on them.
constexpr int64_t kShortSum = 12;
constexpr int64_t kLongWideSum = 48;  // the same for float64 terms
// The fewest terms worth a thread, or a look for an interrupt.
constexpr int64_t kGrain = 1 << 15;
constexpr int64_t kTermsBetweenInterrupts = 1 << 24;

// Estimates the terms [begin, end) in stretches, between which Ctrl-C is heard.
void estimate_part(const Sums& sums, const Slot* slots, int count, int tier, int64_t begin,
                   int64_t end, Estimate* estimates) {
  const auto kernel = sums.along ? estimate_along : estimate_across;
  if (end - begin <= kTermsBetweenInterrupts / (kMaxSlots * kLanes)) {
    return kernel(sums, slots, count, tier, begin, end, estimates);
  }
  const int64_t stretch = kTermsBetweenInterrupts / (count * kLanes);
  kernel(sums, slots, count, tier, begin, std::min(end, begin + stretch), estimates);
  while ((begin += stretch) < end) {
    check_interrupt();
    const Scratch<Estimate> more(count);
    kernel(sums, slots, count, tier, begin, std::min(end, begin + stretch), more.data());
    for (int i = 0; i < count; ++i) estimates[i].add(more[i]);
  }
}

// Shares long sums among the threads, if there are any to spare.
void estimate(const Sums& sums, const Slot* slots, int count, int tier, Estimate* estimates) {
  if (sums.length == 0) return static_cast<void>(std::fill_n(estimates, count, Estimate::zero()));
  const int64_t terms = sums.length * count * slots[0].count;
  const int64_t parts = std::min<int64_t>({2 * thread_count(), terms / kGrain, sums.length / 64});
  if (thread_count() == 1 || parts <= 1) {
    return estimate_part(sums, slots, count, tier, 0, sums.length, estimates);
  }
  const int64_t share = ceil_div(sums.length, parts), tasks = ceil_div(sums.length, share);
  const Scratch<Estimate> partial(tasks * count);
  parallel_for(tasks, [&](int64_t task) {
    estimate_part(sums, slots, count, tier, task * share, std::min(sums.length, (task + 1) * share),
                  &partial[task * count]);
  });
  for (int i = 0; i < count; ++i) {
    estimates[i] = partial[i];
    for (int64_t task = 1; task < tasks; ++task) estimates[i].add(partial[task * count + i]);
  }
}

SB_INLINE void write(const Sums& sums, Slot& slot, unsigned decided, Doubles result) {
  sums.operands[kOut].store(slot.at[kOut], sums.lane_step[kOut], decided & slot.undecided, result);
  slot.undecided &= ~decided;
}

SB_INLINE Doubles bias_of(Operand bias, int64_t step, const Slot& slot) {
  return step == 0 ? bias.get(slot.at[kBias]) : bias.load(slot.at[kBias], step, slot.count);
}

template <int kTier>
void decide_one(const Sums& sums, Slot& slot, const Estimate& estimate) {
  Doubles bias = 0.0, divisor = exact_or_zero(sums.divisor), result;
  if (sums.finish.beta != 0) bias = bias_of(sums.operands[kBias], sums.lane_step[kBias], slot);
  if (sums.operands[kDivisor]) divisor = divisors_of(sums, slot.at[kDivisor], slot.count);
  const unsigned decided =
      round_estimate<kTier>(sums, estimate, bias, divisor, slot.undecided, result);
  write(sums, slot, decided, result);
}

// As decide_one on each slot, but faster where whole contiguous vectors are decided.
template <int kTier, class S>
void decide_all(const Sums& sums, Slot* slots, int count, const Estimate* estimates) {
  Finish finish = sums.finish;
  finish.dtype = kStoredDtype<S>;
  const Operand biases = sums.operands[kBias];
  const bool is_simple = sums.lane_step[kOut] == 1 && !sums.operands[kDivisor] &&
                         biases.data != sums.operands[kOut].data;  // it stores before it knows
  const int64_t bias_step = sums.lane_step[kBias];
  const Doubles divisor = exact_or_zero(sums.divisor);
  S* const out = sums.operands[kOut].as<S>();
  for (int i = 0; i < count; ++i) {
    Slot& slot = slots[i];
    const Estimate& x = estimates[i];
    bool decided = false;
    if (is_simple && slot.undecided == kAllLanes) {
      const Doubles bias = biases ? bias_of(biases, bias_step, slot) : 0.0;
      if constexpr (kTier == 1) {
        decided = store_if_decided(out + slot.at[kOut],
                                   enclose(finish, x.hi, x.slack + abs(x.lo), bias, divisor));
      } else {
        Doubles result;
        decided = all(round_carefully(finish, x, bias, divisor, result));
        store_doubles(out + slot.at[kOut], result);
      }
    }
    if (decided) {
      slot.undecided = 0;
    } else {
      decide_one<kTier>(sums, slot, x);
    }
  }
}

void decide_variances(const Sums& sums, Slot* slots, int count, int tier, const Estimate* totals) {
  Sums of_squares = sums;
  of_squares.term = Term::square;
  Estimate squares[kMaxSlots];
  estimate(of_squares, slots, count, tier, squares);
  const double n = exact_or_zero(sums.length);
  for (int i = 0; i < count; ++i) {
    const Estimate x = variance_of(totals[i], squares[i], n, sums.correction);
    Doubles result;
    auto decided = round_carefully(sums.finish, x, Doubles(0.0), Doubles(1.0), result);
    if (sums.has_narrow_terms()) {
      const auto unbounded = !is_finite(squares[i].hi);
      result = select(unbounded, Doubles(not_a_number()), result);
      decided |= unbounded;
    }
    write(sums, slots[i], lanes_of(decided), result);
  }
}

// Tests one tier, and moves the slots that it leaves undecided to the front. Returns their number.
template <int kTier>
int sift(const Sums& sums, Slot* slots, int count, const Estimate* estimates) {
  if (sums.is_variance) {
    decide_variances(sums, slots, count, kTier, estimates);
  } else {
    with_stored(sums.finish.dtype, [&](auto stored) {
      decide_all<kTier, decltype(stored)>(sums, slots, count, estimates);
    });
  }
  int left = 0;
  for (int i = 0; i < count; ++i) {
    if (slots[i].undecided != 0) slots[left++] = slots[i];
  }
  return left;
}

// Takes the estimates of `tier` through the test of kTier.
template <int kTier>
int attempt(const Sums& sums, Slot* slots, int count, int tier = kTier) {
  Estimate estimates[kMaxSlots];
  estimate(sums, slots, count, tier, estimates);
  return sift<kTier>(sums, slots, count, estimates);
}

// Contiguous float64 terms have a first tier too, which needs the test of the second.
bool suits_wide_tier_one(const Sums& sums) {
  if (!sums.along || sums.length < kLongWideSum || sums.term == Term::magnitude) return false;
  const auto is_plain = [&](int role) {
    return sums.operands[role].dtype == Dtype::float64 && (*sums.reduced)[0].step[role] == 1;
  };
  return is_plain(kA) && (sums.term != Term::product || is_plain(kB));
}

int64_t undecided_in(const Slot* slots, int count) {
  int64_t lanes = 0;
  for (int i = 0; i < count; ++i) lanes += __builtin_popcount(slots[i].undecided);
  return lanes;
}

}  // namespace

void decide(const Sums& sums, Slot& slot, const Estimate& estimate) {
  decide_one<2>(sums, slot, estimate);
}

void settle(const Sums& sums, Slot* slots, int count, int tier, Tally& tally) {
  tier = std::max<int>(tier, tiers.first);
  const bool ties_often =
      sums.term <= Term::magnitude ? sums.length <= kShortSum : sums.has_few_listed_products();
  if (count > 0 && tier == 1 && sums.suits_tier_one() && !ties_often) {
    count = attempt<1>(sums, slots, count);
  }
  if (count > 0 && tier == 1 && suits_wide_tier_one(sums))
    count = attempt<2>(sums, slots, count, 1);
  if (count == 0) return;
  tally.to_second += undecided_in(slots, count);
  if (sums.length * count >= kGrain) check_interrupt();
  if (tier <= 2) count = attempt<2>(sums, slots, count);
  if (count == 0) return;
  tally.to_third += undecided_in(slots, count);
  for (int i = 0; i < count; ++i) {
    check_interrupt();
    for_each_lane(slots[i].undecided, [&](int lane) {
      const Offsets at = slots[i].at.advanced(sums.lane_step, lane);
      sums.operands[kOut].set(at[kOut], settle_alone(sums, at));
    });
  }
}

void settle_estimated(const Sums& sums, Slot* slots, int count, const Estimate* estimates,
                      Tally& tally) {
  settle(sums, slots, sift<1>(sums, slots, count, estimates), 2, tally);
}

void settle_range(const Sums& sums, const Axes& outputs, const Offsets& origin, int64_t begin,
                  int64_t end, Tally& tally) {
  tally.outputs += end - begin;
  if (suits_short_sums(sums)) return settle_short_sums(sums, outputs, origin, begin, end, tally);
  // Few slots at a time stay in the cache, and so do their rows. Many read memory in long runs.
  const int batch = sums.along && sums.length > 1024 ? 4
                    : sums.length < 64               ? kMaxSlots / 4
                                                     : kMaxSlots;
  const Offsets step = Offsets{}.advanced(sums.lane_step, kLanes);
  Slot slots[kMaxSlots];
  int count = 0;
  for_each_run(outputs, begin, end, end, [&](Offsets at, int64_t run) SB_LAMBDA {
    for (at.advance(origin, 1); run > 0; run -= kLanes, at.advance(step, 1)) {
      slots[count++] = Slot::of(at, std::min<int64_t>(run, kLanes));
      if (count == batch) settle(sums, slots, std::exchange(count, 0), 1, tally);
    }
  });
  settle(sums, slots, count, 1, tally);
}

}  // namespace samebits
