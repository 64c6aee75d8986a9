// Estimates with vectors laid along the terms of each sum.
#include "cpu/sums/terms.h"
#include "cpu/sums/transpose.h"

namespace samebits {
namespace {

// Additions to one plain accumulator before it joins the compensated sum.
constexpr int64_t kBlockSteps = 128;
constexpr int64_t kPrefetchDistance = 1024;
constexpr int64_t kTermsTogether = 32;

// A 1 that the compiler cannot see. An fma with it is an addition with the same bits, but runs on
// the multipliers, which on some processors would stand idle beside the adders.
SB_INLINE double hidden_one() {
#ifdef SB_HAS_FMA
  static const volatile double one = 1;
  return one;
#else
  return 1;
#endif
}

template <class T>
struct Along {
  using Factors = typename T::Factors;

  const Sums& sums;
  const T terms;
  const int64_t begin, end;
  const int64_t x_step = (*sums.reduced)[0].step[terms.x_role];
  const int64_t y_step = (*sums.reduced)[0].step[terms.y_role];

  SB_INLINE Factors read(int64_t x, int64_t y, int64_t i) const {
    if constexpr (T::kIsContiguous) return terms.read(x + i, y + i);
    return terms.read(x + i * x_step, y + i * y_step);
  }

  // What is left of a run of `count` terms after its whole vectors, and zeros.
  SB_INLINE Factors read_tail(int64_t x, int64_t y, int64_t count) const {
    const int left = static_cast<int>(count % kLanes);
    if (count < kLanes) {
      const Doubles first = sums.operands[terms.x_role].load(x, x_step, left);
      return {first, T::kReadsTwo ? sums.operands[terms.y_role].load(y, y_step, left) : first};
    }
    const Factors last = read(x, y, count - kLanes);
    const auto unread = lane_numbers() >= Doubles(kLanes - left);
    return {select(unread, last.x, Doubles(0.0)), select(unread, last.y, Doubles(0.0))};
  }

  // Tier 1 for a whole vector of outputs, with one accumulator each.
  SB_INLINE Estimate rough_vector(const Offsets& first) const {
    const int64_t x_lane = sums.lane_step[terms.x_role], y_lane = sums.lane_step[terms.y_role];
    Estimate estimate = Estimate::zero();
    Cursor cursor(*sums.reduced, begin);
    for (int64_t position = begin; position < end;) {
      const bool is_first = position == begin;
      Doubles sum[kLanes], size[kLanes];
      for (int j = 0; j < kLanes; ++j) sum[j] = size[j] = 0.0;
      int64_t steps = 0;
      while (position < end && steps < kBlockSteps) {
        const int64_t count =
            std::min({cursor.left_in_run(), end - position, kBlockSteps * kLanes});
        const int64_t x = first[terms.x_role] + cursor.at()[terms.x_role];
        const int64_t y = first[terms.y_role] + cursor.at()[terms.y_role];
        for (uint64_t i = 0; i + kLanes <= static_cast<uint64_t>(count); i += kLanes) {
          // For the next slot.
          terms.template prefetch<kLanes>(x + i + (kLanes + i / kLanes % kLanes) * x_lane);
#pragma GCC unroll 8
          for (int j = 0; j < kLanes; ++j) {
            T::add(read(x + j * x_lane, y + j * y_lane, i), sum[j], size[j]);
          }
        }
        if (count % kLanes != 0) {
#pragma GCC unroll 8
          for (int j = 0; j < kLanes; ++j) {
            T::add(read_tail(x + j * x_lane, y + j * y_lane, count), sum[j], size[j]);
          }
        }
        steps += ceil_div(count, kLanes);
        if ((position += count) < end) cursor.advance(count);
      }
      // A term goes through the steps of its lane, and then the sum across lanes.
      const Estimate block = terms.total(lane_sums(sum), lane_sums(size), steps + kLaneSumDepth);
      if (is_first) {
        estimate = block;
      } else {
        estimate.add(block);
      }
    }
    return estimate;
  }

  // Tier 1 for one output, with four accumulators.
  SB_INLINE Compensated<double> rough_one(const Offsets& first) const {
    constexpr int kChains = 4;
    auto estimate = Compensated<double>::zero();
    Cursor cursor(*sums.reduced, begin);
    for (int64_t position = begin; position < end;) {
      Doubles sum[kChains], size[kChains];
      for (int j = 0; j < kChains; ++j) sum[j] = size[j] = 0.0;
      int64_t steps = 0;
      while (position < end && steps < kBlockSteps) {
        const int64_t count =
            std::min({cursor.left_in_run(), end - position, kBlockSteps * kChains * kLanes});
        const int64_t x = first[terms.x_role] + cursor.at()[terms.x_role];
        const int64_t y = first[terms.y_role] + cursor.at()[terms.y_role];
        int64_t i = 0;
        for (; i + kChains * kLanes <= count; i += kChains * kLanes, ++steps) {
          terms.template prefetch<kChains>(x + i + kPrefetchDistance);
#pragma GCC unroll 4
          for (int j = 0; j < kChains; ++j) T::add(read(x, y, i + j * kLanes), sum[j], size[j]);
        }
        for (; i + kLanes <= count; i += kLanes, ++steps) T::add(read(x, y, i), sum[0], size[0]);
        if (i < count) T::add(read_tail(x, y, count), sum[1], size[1]), ++steps;
        if ((position += count) < end) cursor.advance(count);
      }
      // As above, with two more additions that join the accumulators.
      estimate.add(terms.total(lane_sum((sum[0] + sum[1]) + (sum[2] + sum[3])),
                               lane_sum((size[0] + size[1]) + (size[2] + size[3])),
                               steps + 2 + kLaneSumDepth));
    }
    return estimate;
  }

  // Tier 1 for one output of float64 terms: tier 2, but with plain additions of the low words.
  //
  // A step leaves one low word: the error of its addition, or that plus the error of its product,
  // rounded. So a low word goes through at most steps + 1 roundings before its block is added
  // without error. A product's error may also have lost something to underflow.
  SB_INLINE Compensated<double> wide_one(const Offsets& first) const {
    constexpr bool kMultiplies = !std::is_same_v<decltype(terms.y), One>;
    const Doubles one = hidden_one();
    Estimate lanes = Estimate::zero();
    const auto add_block = [&](const Offsets& at, int64_t count) SB_LAMBDA {
      const int64_t x = first[terms.x_role] + at[terms.x_role];
      const int64_t y = first[terms.y_role] + at[terms.y_role];
      Doubles low = 0.0, size = 0.0;
      const auto add = [&](Factors factors) SB_LAMBDA {
        const DoubleDouble<Doubles> term =
            kMultiplies ? two_product(factors.x, factors.y) : DoubleDouble<Doubles>{factors.x, 0.0};
        const Doubles sum = lanes.hi + term.hi, part = sum - lanes.hi;  // two_sum, step by step
        const Doubles error = mul_add(lanes.hi - (sum - part), one, mul_add(part, -one, term.hi));
        const Doubles word = kMultiplies ? mul_add(error, one, term.lo) : error;
        lanes.hi = sum, low += word, size += abs(word);
      };
      for (int64_t i = 0; i + kLanes <= count; i += kLanes) add(read(x, y, i));
      if (count % kLanes != 0) add(read_tail(x, y, count));
      const auto steps = static_cast<double>(ceil_div(count, kLanes));
      lanes.add_low(low);
      lanes.slack += scaled_slack(size, Doubles((steps + 1) * kUnitRoundoff));
      if (kMultiplies) lanes.slack += steps * kUnderflowSlack;
    };
    for_each_run(*sums.reduced, begin, end, kBlockSteps * kLanes, add_block);
    return merged(lanes);
  }

  // Tier 2 for the terms [from, to) of one output.
  SB_INLINE void add_carefully(const Offsets& first, int64_t from, int64_t to,
                               Estimate& lanes) const {
    for_each_run(*sums.reduced, from, to, to, [&](const Offsets& at, int64_t count) SB_LAMBDA {
      const int64_t x = first[terms.x_role] + at[terms.x_role];
      const int64_t y = first[terms.y_role] + at[terms.y_role];
      for (int64_t i = 0; i + kLanes <= count; i += kLanes) terms.add(read(x, y, i), lanes);
      if (count % kLanes != 0) terms.add(read_tail(x, y, count), lanes);
    });
  }

  SB_INLINE Compensated<double> careful_one(const Offsets& first) const {
    Estimate lanes = Estimate::zero();
    add_carefully(first, begin, end, lanes);
    return merged(lanes);
  }

  // Tier 2 for slots of one output each. Down the columns of a matrix each term lies on a page of
  // its own, so the outputs advance together, and a page is looked up once for all of them.
  void careful_together(const Slot* slots, int count, Estimate* estimates) const {
    std::fill_n(estimates, count, Estimate::zero());
    for (int64_t from = begin; from < end; from += kTermsTogether) {
      const int64_t to = std::min(end, from + kTermsTogether);
      for (int i = 0; i < count; ++i) {
        Estimate lanes = estimates[i];
        add_carefully(slots[i].at, from, to, lanes);
        estimates[i] = lanes;
      }
    }
    for (int i = 0; i < count; ++i) {
      const Compensated<double> one = merged(estimates[i]);
      estimates[i] = {one.hi, one.lo, one.slack};
    }
  }

  Estimate estimate(const Slot& slot, int tier) const {
    const bool rough = T::kHasTierOne && tier == 1;
    if (rough && slot.undecided == kAllLanes) return rough_vector(slot.at);
    Estimate result = Estimate::zero();
    for_each_lane(slot.undecided, [&](int lane) {
      const Offsets at = slot.at.advanced(sums.lane_step, lane);
      const bool is_wide = !T::kHasTierOne && T::kIsContiguous && tier == 1;
      const Compensated<double> one = rough     ? rough_one(at)
                                      : is_wide ? wide_one(at)
                                                : careful_one(at);
      const auto here = lane_numbers() == Doubles(lane);
      result = {select(here, Doubles(one.hi), result.hi), select(here, Doubles(one.lo), result.lo),
                select(here, Doubles(one.slack), result.slack)};
    });
    return result;
  }
};

}  // namespace

void estimate_along(const Sums& sums, const Slot* slots, int count, int tier, int64_t begin,
                    int64_t end, Estimate* estimates) {
  with_terms(sums, (*sums.reduced)[0].step, [&](auto terms) {
    const Along<decltype(terms)> along{sums, terms, begin, end};
    if constexpr (!decltype(terms)::kIsContiguous) {
      const auto is_single = [](const Slot& slot) { return slot.count == 1; };
      if (tier == 2 && count > 1 && std::all_of(slots, slots + count, is_single)) {
        return along.careful_together(slots, count, estimates);
      }
    }
    for (int i = 0; i < count; ++i) estimates[i] = along.estimate(slots[i], tier);
  });
}

}  // namespace samebits
