// Many sums of one shape, and the tiers that settle them a vector of outputs at a time.
#pragma once

#include "arithmetic/finish.h"
#include "cpu/sums/access.h"
#include "cpu/sums/axes.h"
#include "cpu/tiers.h"

namespace samebits {

enum class Term { value, magnitude, square, product };  // a, |a|, a * a, a * b

// What to add up for each output, and what to do with the sum.
struct Sums {
  Operand operands[kRoles];
  Term term = Term::value;
  Finish finish;
  int64_t divisor = 1;  // unless there is a tensor of them

  // The terms lie either along axes, or at listed offsets from a and b.
  int64_t length = 0;
  const Axes* reduced = nullptr;
  const int64_t* listed[2] = {};

  bool is_variance = false;
  double correction = 0;

  Offsets lane_step = {};      // from one output in a vector to the next
  bool along = false;          // whether vectors run along the terms of a sum, or across outputs
  int64_t last_start[2] = {};  // in a and b, the largest offset of any output

  // Narrow terms are exact in double, and their sums cannot overflow.
  bool has_narrow_terms() const {
    return operands[kA].dtype != Dtype::float64 && operands[kB].dtype != Dtype::float64;
  }
  // Whether nothing overflows or underflows in double on the way to the result.
  bool stays_in_range() const {
    return has_narrow_terms() && operands[kBias].dtype != Dtype::float64 && finish.is_moderate();
  }
  bool suits_tier_one() const { return stays_in_range() && finish.dtype != Dtype::float64; }
  // Such sums come from interpolation, whose weights mostly have few bits, and so often tie.
  bool has_few_listed_products() const { return term == Term::product && !reduced && length <= 4; }

  int64_t divisor_at(int64_t at) const {
    return operands[kDivisor] ? operands[kDivisor].as<int64_t>()[at] : divisor;
  }
};

// Up to a vector of outputs, `lane_step` apart.
struct Slot {
  Offsets at;
  int count;
  unsigned undecided;  // lanes

  static Slot of(const Offsets& at, int64_t count) {
    return {at, static_cast<int>(count), first_lanes(count)};
  }
};

constexpr int kMaxSlots = 1024 / kLanes;

using Estimate = Compensated<Doubles>;

// The divisors of `count` outputs, from a tensor of them.
SB_INLINE Doubles divisors_of(const Sums& sums, int64_t at, int count) {
  return make_doubles([&](int lane) {
    return lane < count ? exact_or_zero(sums.divisor_at(at + lane * sums.lane_step[kDivisor]))
                        : 1.0;
  });
}

// Stores a vector if both ends of every interval round alike. Otherwise it may store anything.
template <class S>
SB_INLINE bool store_if_decided(S* to, Interval<Doubles> ends) {
#if defined(__AVX2__)
  if constexpr (std::is_same_v<S, float>) {
    // As rounds_alike, without the way back to double.
    const HalfOfFloats lower = convert<float>(ends.lower), upper = convert<float>(ends.upper);
    lower.store(to);
    return all_of_half((HalfOfWords::of(lower) == HalfOfWords::of(upper)) & (lower == upper));
  }
#endif
  Doubles result;
  const bool decided = all(rounds_alike(ends.lower, ends.upper, kStoredDtype<S>, result));
  store_doubles(to, result);
  return decided;
}

// The test of a tier. Returns the lanes that it decides, and tries hardest for the `wanted` ones.
template <int kTier>
SB_INLINE unsigned round_estimate(const Sums& sums, const Estimate& estimate, Doubles bias,
                                  Doubles divisor, unsigned wanted, Doubles& result) {
  const Finish& finish = sums.finish;
  const unsigned decided =
      lanes_of(kTier == 1 ? round_roughly(finish, estimate, bias, divisor, result)
                          : round_carefully(finish, estimate, bias, divisor, result));
  if ((wanted & ~decided) == 0) return decided;
  if (kTier == 2 && !sums.stays_in_range()) {
    // An estimate that is not finite may only have overflowed. But a finite one has finite terms,
    // and beside those a bias that is not finite, such as a mask, is the result.
    if (finish.beta == 0 || !is_finite(finish.alpha)) return decided;
    const auto masked = is_finite(estimate.hi) & !is_finite(bias);
    result = select(masked, Doubles(finish.beta) * bias, result);
    return decided | lanes_of(masked);
  }
  // An absent term is zero or NaN, so only a NaN can be its doing.
  const Doubles plain = plain_numerator(finish, estimate.hi, bias);
  const auto unbounded =
      sums.operands[kPresent] ? abs(plain) == Doubles(infinity()) : !is_finite(plain);
  result = select(unbounded, plain, result);
  return decided | lanes_of(unbounded);
}

// Estimate, in tier 1 or 2, the sum of the terms [begin, end) for at least the undecided lanes.
void estimate_along(const Sums& sums, const Slot* slots, int count, int tier, int64_t begin,
                    int64_t end, Estimate* estimates);
void estimate_across(const Sums& sums, const Slot* slots, int count, int tier, int64_t begin,
                     int64_t end, Estimate* estimates);

// Writes the undecided lanes that the test of tier 2 decides, and takes them off the slot.
void decide(const Sums& sums, Slot& slot, const Estimate& estimate);

// The result for one output, whatever it takes.
double settle_alone(const Sums& sums, const Offsets& at);

// Writes the undecided lanes of up to kMaxSlots slots, from `tier` on. Overwrites the slots.
void settle(const Sums& sums, Slot* slots, int count, int tier, Tally& tally);

// The same, given the estimates of tier 1.
void settle_estimated(const Sums& sums, Slot* slots, int count, const Estimate* estimates,
                      Tally& tally);

// Writes the outputs [begin, end), whose innermost step is `lane_step`.
void settle_range(const Sums& sums, const Axes& outputs, const Offsets& origin, int64_t begin,
                  int64_t end, Tally& tally);

// The same for short sums, without a slot for each vector.
bool suits_short_sums(const Sums& sums);
void settle_short_sums(const Sums& sums, const Axes& outputs, const Offsets& origin, int64_t begin,
                       int64_t end, Tally& tally);

// Writes every output. It chooses the kernel, and rearranges the axes to suit it.
void contract(Sums sums, Axes& outputs, Axes& reduced);

}  // namespace samebits
