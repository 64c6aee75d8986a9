#include "cpu/sums/scan.h"

#include "arithmetic/long_accumulator.h"
#include "cpu/parallel.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kLines = 64;  // advanced together, so that neighbours share cache lines
constexpr int kSteps = 64;
constexpr int64_t kGrain = 1 << 13;

// The exact total of one line. It is brought up to date only when tier 2 fails, and so takes each
// element once at most.
struct LazyTotal {
  LongAccumulator finite;
  double unbounded = 0;
  int64_t taken = 0;
};

class Scan {
 public:
  Scan(Operand x, Operand out, const Offsets& lane_step, const Axis& along)
      : x_(x), out_(out), lane_step_(lane_step), along_(along) {}

  // One line in each lane.
  void run_across(const Slot* slots, int count) {
    LazyTotal exact[kLines];
    Estimate totals[kLines / kLanes];
    std::fill_n(totals, count, Estimate::zero());
    const int64_t steps = along_.step[kA] == 1 ? kSteps : 8;
    for (int64_t begin = 0; begin < along_.size; begin += steps) {
      const int64_t end = std::min(along_.size, begin + steps);
      for (int s = 0; s < count; ++s) {
        const Slot& slot = slots[s];
        Estimate total = totals[s];
        for (int64_t i = begin; i < end; ++i) {
          total.add(x_.load(slot.at[kA] + i * along_.step[kA], lane_step_[kA], slot.count));
          Doubles result;
          for_each_lane(slot.undecided & ~decide(total, slot.undecided, result), [&](int lane) {
            const int64_t start = slot.at[kA] + lane * lane_step_[kA];
            result.raw[lane] = exactly(exact[s * kLanes + lane], start, i);
          });
          out_.store(slot.at[kOut] + i * along_.step[kOut], lane_step_[kOut], slot.undecided,
                     result);
        }
        totals[s] = total;
      }
    }
    for (int s = 0; s < count; ++s) tally_.outputs += slots[s].count * along_.size;
  }

  // One line, with consecutive totals in the lanes for rounding.
  void run_along(const Offsets& at) {
    LazyTotal exact;
    auto total = Compensated<double>::zero();
    double hi[kSteps] = {}, lo[kSteps] = {}, slack[kSteps] = {};
    for (int64_t begin = 0; begin < along_.size; begin += kSteps) {
      const int64_t count = std::min<int64_t>(kSteps, along_.size - begin);
      with_stored(x_.dtype, [&](auto stored) SB_LAMBDA {
        const auto* from = x_.as<decltype(stored)>() + at[kA] + begin * along_.step[kA];
        for (int64_t i = 0; i < count; ++i) {
          total.add(value_of(from[i * along_.step[kA]]));
          hi[i] = total.hi, lo[i] = total.lo, slack[i] = total.slack;
        }
      });
      for (int64_t i = 0; i < count; i += kLanes) {
        const unsigned lanes = first_lanes(std::min<int64_t>(kLanes, count - i));
        const Estimate totals{Doubles::load(hi + i), Doubles::load(lo + i),
                              Doubles::load(slack + i)};
        Doubles result;
        for_each_lane(lanes & ~decide(totals, lanes, result), [&](int lane) {
          result.raw[lane] = exactly(exact, at[kA], begin + i + lane);
        });
        out_.store(at[kOut] + (begin + i) * along_.step[kOut], along_.step[kOut], lanes, result);
      }
    }
    tally_.outputs += along_.size;
  }

 private:
  SB_INLINE unsigned decide(const Estimate& total, unsigned wanted, Doubles& result) {
    Finish finish;
    finish.dtype = out_.dtype;
    if (tries_tier_one_ && all(round_roughly(finish, total, Doubles(0.0), Doubles(1.0), result))) {
      return kAllLanes;
    }
    tally_.to_second += __builtin_popcount(wanted);
    auto decided = round_carefully(finish, total, Doubles(0.0), Doubles(1.0), result);
    if (!all(decided) && x_.dtype != Dtype::float64) {
      const auto unbounded = !is_finite(total.hi);
      result = select(unbounded, total.hi, result);
      decided |= unbounded;
    }
    return lanes_of(decided) & may_decide_;
  }

  double exactly(LazyTotal& total, int64_t start, int64_t last) {
    if (++tally_.to_third % 1024 == 0) check_interrupt();
    for (; total.taken <= last; ++total.taken) {
      const double x = x_.get(start + total.taken * along_.step[kA]);
      if (is_finite(x)) {
        total.finite.add(x);
      } else {
        total.unbounded += x;
      }
    }
    if (total.unbounded != 0) return total.unbounded;
    BigFloat sum;
    return round_big(total.finite.value(sum), out_.dtype);
  }

  const Operand x_, out_;
  const Offsets lane_step_;
  const Axis along_;
  const unsigned may_decide_ = tiers.first <= 2 ? kAllLanes : 0;
  const bool tries_tier_one_ =
      tiers.first == 1 && x_.dtype != Dtype::float64 && out_.dtype != Dtype::float64;
  Tally tally_;
};

}  // namespace

void running_totals(Operand x, Operand out, Axes& lines, const Axis& along) {
  if (lines.size() == 0 || along.size == 0) return;
  lines.arrange([](const Axis& axis) { return axis.step[kOut]; });
  parallel_ranges(lines.size(), kGrain / along.size, [&](int64_t begin, int64_t end) {
    Scan scan(x, out, lines[0].step, along);
    Slot slots[kLines / kLanes];
    int count = 0;
    for_each_run(lines, begin, end, kLanes, [&](const Offsets& at, int64_t run) {
      if (run <= 2) {  // such as the parts of a complex line, which would leave a vector half empty
        for (int i = 0; i < run; ++i) scan.run_along(at.advanced(lines[0].step, i));
        return;
      }
      slots[count++] = Slot::of(at, run);
      if (count == kLines / kLanes) scan.run_across(slots, std::exchange(count, 0));
    });
    if (count > 0) scan.run_across(slots, count);
  });
}

}  // namespace samebits
