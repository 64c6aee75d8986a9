// Sums whose entries come in the order of their destination, as a compressed matrix has them.
#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/scatter/scatter.h"
#include "cpu/scratch.h"

namespace samebits {
namespace {

constexpr int64_t kGrain = 1 << 14;

// One element of each of the slices [begin, end), a vector of slices at a time.
template <class S>
void settle_elements(const Scatter& scatter, const int64_t* starts, const Offsets& element,
                     int64_t begin, int64_t end, Tally& tally) {
  Sums sums = scatter.sums;
  sums.lane_step = slice_at(scatter, 1);
  const S* const source = sums.operands[kA].as<S>() + element[kA];
  const S* const weights = sums.term == Term::product ? sums.operands[kB].as<S>() : nullptr;
  const Indices rows = scatter.rows;
  const int64_t row_step = scatter.step[kA], weight_step = scatter.step[kB];
  const auto value = [&](int64_t k) SB_LAMBDA { return value_of(source[rows[k] * row_step]); };
  const auto weight = [&](int64_t k)
                          SB_LAMBDA { return weights ? value_of(weights[k * weight_step]) : 1.0; };
  // Each term is exact, and goes through no more additions than there are terms: see Terms::total.
  const auto roughly = [&](int64_t d) SB_LAMBDA {
    double sum = 0, size = 0;
    for (int64_t k = starts[d]; k < starts[d + 1]; ++k) {
      const double term = value(k) * weight(k);
      sum += term, size += abs(term);
    }
    const auto depth = static_cast<double>(starts[d + 1] - starts[d]);
    return Compensated<double>{sum, 0, size * (depth * kUnitRoundoff)};
  };
  const auto carefully = [&](int64_t d) SB_LAMBDA {
    auto sum = Compensated<double>::zero();
    for (int64_t k = starts[d]; k < starts[d + 1]; ++k) {
      sizeof(S) == 8 && weights ? sum.add_product(value(k), weight(k))
                                : sum.add(value(k) * weight(k));
    }
    return sum;
  };
  for (int64_t first = begin; first < end; first += kLanes) {
    Slot slot = Slot::of(slice_at(scatter, first).advanced(element),
                         std::min<int64_t>(kLanes, end - first));
    const auto attempt = [&](auto estimate) SB_LAMBDA {
      Compensated<double> lanes[kLanes] = {};
      for_each_lane(slot.undecided, [&](int lane) { lanes[lane] = estimate(first + lane); });
      decide(sums, slot,
             {make_doubles([&](int lane) { return lanes[lane].hi; }),
              make_doubles([&](int lane) { return lanes[lane].lo; }),
              make_doubles([&](int lane) { return lanes[lane].slack; })});
    };
    if (tiers.first == 1 && sums.suits_tier_one()) attempt(roughly);
    tally.to_second += __builtin_popcount(slot.undecided);
    if (slot.undecided != 0 && tiers.first <= 2) attempt(carefully);
    for_each_lane(slot.undecided, [&](int lane) {
      std::vector<int64_t> from_a, from_b;
      for (int64_t k = starts[first + lane]; k < starts[first + lane + 1]; ++k) {
        from_a.push_back(rows[k] * row_step), from_b.push_back(k * weight_step);
      }
      sums.length = static_cast<int64_t>(from_a.size());
      sums.listed[kA] = from_a.data(), sums.listed[kB] = from_b.data();
      const Offsets at = slot.at.advanced(sums.lane_step, lane);
      sums.operands[kOut].set(at[kOut], sums.length > 0 ? settle_alone(sums, at) : 0);
      ++tally.to_third;
      check_interrupt();
    });
  }
  tally.outputs += end - begin;
}

void segment_elements(const Scatter& scatter, const int64_t* starts) {
  const int64_t terms = scatter.slice.size() * (scatter.entries / scatter.destinations + 4);
  parallel_ranges(scatter.destinations, kGrain / terms, [&](int64_t begin, int64_t end) {
    Tally tally;
    for_each_run(scatter.slice, 0, scatter.slice.size(), 1, [&](const Offsets& element, int64_t) {
      with_stored(scatter.sums.finish.dtype, [&](auto s) {
        settle_elements<decltype(s)>(scatter, starts, element, begin, end, tally);
      });
    });
  });
}

void segment_slices(const Scatter& scatter, const int64_t* starts) {
  const bool weighted = scatter.sums.term == Term::product;
  const int64_t entries = scatter.entries, destinations = scatter.destinations;
  const Scratch<int64_t> rows(entries), weights(weighted ? entries : 0);
  const Indices source_rows = scatter.rows;
  const int64_t row_step = scatter.step[kA], weight_step = scatter.step[kB];
  for (int64_t k = 0; k < entries; ++k) rows[k] = source_rows[k] * row_step;
  for (int64_t k = 0; weighted && k < entries; ++k) weights[k] = k * weight_step;
  const Scratch<int64_t> named(destinations), firsts(destinations + 1);
  int64_t count = 0;
  for (int64_t d = 0; d < destinations; ++d) {
    named[count] = d, firsts[count] = starts[d];
    count += starts[d + 1] > starts[d];
  }
  firsts[count] = starts[destinations];
  if (count < destinations) {
    const Operand& out = scatter.sums.operands[kOut];
    std::fill_n(out.data, destinations * scatter.slice.size() * size_of(out.dtype), 0);
  }
  if (count == 0) return;
  const int64_t* const factors = weighted ? weights.data() : rows.data();
  settle_slices(scatter,
                {named.data(), firsts.data(), {rows.data(), factors}, count, slice_at(scatter, 1)});
}

}  // namespace

// A task takes a part of several slices. Where neighbouring slices share cache lines, the part is
// small enough to stay in the cache from one slice to the next.
void settle_slices(const Scatter& scatter, const Lists& all) {
  const Axes& slice = scatter.slice;
  const int64_t width = slice.size(), count = all.count;
  const int64_t part = slice[0].step[kOut] == 1 ? kMaxSlots * kLanes : 64;
  const int64_t terms = std::min(part, width) * (scatter.entries / count + 4);
  parallel_ranges(ceil_div(width, part) * count, kGrain / terms, [&](int64_t begin, int64_t end) {
    Sums sums = scatter.sums;
    sums.lane_step = slice[0].step;
    sums.last_start[kA] = slice.reach(kA);
    Tally tally;
    for (int64_t job = begin; job < end;) {
      const int64_t group = job % count, first = job / count * part;
      Lists lists = all;
      lists.destinations += group, lists.starts += group;
      lists.source_size = scatter.source_size;
      job += lists.count = std::min(end - job, count - group);
      settle_lists(sums, slice, lists, first, std::min(width, first + part), tally);
    }
  });
}

void segment_totals(Scatter& scatter, const int64_t* starts) {
  scatter.slice.arrange([](const Axis& axis) { return axis.step[kOut]; });
  (scatter.slice.size() < kLeastSlice ? segment_elements : segment_slices)(scatter, starts);
}

}  // namespace samebits
