#include "cpu/sums/scatter.h"

#include <cstring>
#include <vector>

#include "cpu/elements.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int64_t kGrain = 1 << 14;

void copy_run(const Operand& to, int64_t to_at, int64_t to_step, const Operand& from,
              int64_t from_at, int64_t from_step, int64_t count) {
  char* target = to.data + to_at * size_of(to.dtype);
  const char* source = from.data + from_at * size_of(from.dtype);
  if (to.dtype != from.dtype) {
    double values[256];
    for (int64_t i = 0; i < count; i += 256) {
      const int64_t n = std::min<int64_t>(256, count - i);
      read_elements(values, source + i * from_step * size_of(from.dtype), from.dtype, from_step, n);
      write_elements(target + i * to_step * size_of(to.dtype), to.dtype, to_step, values, n);
    }
    return;
  }
  with_stored(to.dtype, [&](auto value) {
    auto* out = reinterpret_cast<decltype(value)*>(target);
    const auto* in = reinterpret_cast<const decltype(value)*>(source);
    if (to_step == 1 && from_step == 0)
      return static_cast<void>(std::fill_n(out, count, value = *in));
    if (to_step == 1 && from_step == 1) return static_cast<void>(std::copy_n(in, count, out));
    for (int64_t i = 0; i < count; ++i) out[i * to_step] = in[i * from_step];
  });
}

void copy_base(const Scatter& scatter) {
  const auto of_base = [](const Axis& axis) {
    Axis result = {axis.size, {}};
    for (int role : {kOut, kBias}) result.step[role] = axis.step[role];
    return result;
  };
  Axes all;
  for (const Axis& axis : scatter.slice) all.add_outer(of_base(axis));
  all.add_outer(of_base({scatter.destinations, scatter.step}));
  all.arrange([](const Axis& axis) { return axis.step[kOut]; });
  const Operand* operands = scatter.sums.operands;
  parallel_ranges(all.size(), 4 * kGrain, [&](int64_t begin, int64_t end) {
    for_each_run(all, begin, end, end, [&](const Offsets& at, int64_t count) {
      copy_run(operands[kOut], at[kOut], all[0].step[kOut], operands[kBias], at[kBias],
               all[0].step[kBias], count);
    });
  });
}

struct Entry {
  int64_t number;
  int64_t place;  // of its destination in its bucket
};

// The entries in order of their bucket, index >> shift: a counting sort.
class Buckets {
 public:
  Buckets(const Scatter& scatter, int shift)
      : index_(scatter.index),
        shift_(shift),
        count_(((scatter.destinations - 1) >> shift) + 1),
        starts_(count_ + 2, 0),
        sorted_(count_ > 1 ? scatter.entries : 0) {
    const int64_t entries = scatter.entries, mask = (1 << shift) - 1;
    if (count_ == 1) {
      starts_[1] = entries;
      return;
    }
    const Indices index = index_;
    for (int64_t i = 0; i < entries; ++i) ++starts_[(index[i] >> shift) + 2];
    for (int64_t b = 2; b < count_ + 2; ++b) starts_[b] += starts_[b - 1];
    for (int64_t i = 0; i < entries; ++i) {
      const int64_t d = index[i];
      sorted_[starts_[(d >> shift) + 1]++] = i << shift | (d & mask);
    }
  }

  int64_t count() const { return count_; }
  int64_t start(int64_t bucket) const { return starts_[bucket]; }

  SB_INLINE Entry operator[](int64_t k) const {
    if (count_ == 1) return {k, index_[k]};
    return {sorted_[k] >> shift_, sorted_[k] & ((1 << shift_) - 1)};
  }

 private:
  const Indices index_;
  const int shift_;
  const int64_t count_;
  std::vector<int64_t> starts_;
  const Scratch<int64_t> sorted_;
};

Offsets slice_at(const Scatter& scatter, int64_t destination) {
  Offsets at = Offsets{}.advanced(scatter.step, destination);
  at[kA] = at[kB] = 0;
  return at;
}

// Slices wide enough for vectors: each destination is a sum over a list of rows.
void scatter_slices(const Scatter& scatter) {
  const Buckets buckets(scatter, 0);
  const bool weighted = scatter.sums.term == Term::product;
  const Scratch<int64_t> rows(scatter.entries), weights(weighted ? scatter.entries : 0);
  for (int64_t k = 0; k < scatter.entries; ++k) {
    const int64_t entry = buckets[k].number;
    rows[k] = scatter.rows[entry] * scatter.step[kA];
    if (weighted) weights[k] = entry * scatter.step[kB];
  }
  std::vector<int64_t> named;
  for (int64_t d = 0; d < scatter.destinations; ++d) {
    if (buckets.start(d + 1) > buckets.start(d)) named.push_back(d);
  }

  // A task takes a part of several slices. Where neighbouring slices share cache lines, the part
  // is small enough to stay in the cache from one slice to the next.
  const Axes& slice = scatter.slice;
  const int64_t width = slice.size(), count = static_cast<int64_t>(named.size());
  const int64_t part = slice[0].step[kOut] == 1 ? kMaxSlots * kLanes : 64;
  const int64_t terms = std::min(part, width) * (scatter.entries / count + 4);
  parallel_ranges(ceil_div(width, part) * count, kGrain / terms, [&](int64_t begin, int64_t end) {
    Sums sums = scatter.sums;
    sums.lane_step = slice[0].step;
    sums.last_start[kA] = slice.reach(kA);
    Tally tally;
    for (int64_t job = begin; job < end; ++job) {
      const int64_t d = named[job % count], first = job / count * part;
      const int64_t start = buckets.start(d);
      sums.length = buckets.start(d + 1) - start;
      sums.listed[kA] = &rows[start];
      sums.listed[kB] = weighted ? &weights[start] : &rows[start];
      settle_range(sums, slice, slice_at(scatter, d), first, std::min(width, first + part), tally);
    }
  });
}

// Slices of very few elements: the entries of a bucket of destinations add straight into their
// running sums, which fit the cache.
class ElementScatter {
 public:
  static constexpr int kShift = 13;

  ElementScatter(const Scatter& scatter, const Buckets& buckets)
      : scatter_(scatter),
        buckets_(buckets),
        sums_(scatter.sums),
        cells_(round_up(std::min<int64_t>(scatter.destinations, 1 << kShift), kLanes)) {
    sums_.lane_step = slice_at(scatter, 1);
  }

  void run(int64_t bucket, const Offsets& element) {
    begin_ = buckets_.start(bucket), end_ = buckets_.start(bucket + 1);
    if (begin_ == end_) return;
    first_ = bucket << kShift;
    const int64_t count = std::min<int64_t>(scatter_.destinations - first_, 1 << kShift);
    std::memset(cells_.data(), 0, round_up(count, kLanes) * sizeof(Cell));
    const Operand& source = sums_.operands[kA];
    with_stored(source.dtype, [&](auto s) { accumulate(source.as<decltype(s)>() + element[kA]); });
    bool undecided = false;
    Offsets at = slice_at(scatter_, first_).advanced(element);
    for (int64_t d = 0; d < count; d += kLanes, at.advance(sums_.lane_step, kLanes)) {
      Cell* cells = &cells_[d];
      Doubles named = make_doubles([&](int lane) { return cells[lane].named; });
      Slot slot = {at, static_cast<int>(std::min<int64_t>(kLanes, count - d)),
                   lanes_of(named != Doubles(0.0))};
      if (slot.undecided == 0) continue;
      tally_.outputs += __builtin_popcount(slot.undecided);
      const Estimate estimate = {make_doubles([&](int lane) { return cells[lane].sum.hi; }),
                                 make_doubles([&](int lane) { return cells[lane].sum.lo; }),
                                 make_doubles([&](int lane) { return cells[lane].sum.slack; })};
      if (tiers.first <= 2) decide(sums_, slot, estimate);
      for_each_lane(slot.undecided, [&](int lane) { cells[lane].named = kUndecided; });
      undecided |= slot.undecided != 0;
    }
    tally_.to_second = tally_.outputs;
    if (undecided) settle_the_rest(element);
  }

 private:
  static constexpr double kNamed = 1, kUndecided = 2;
  struct Cell {
    Compensated<double> sum;
    double named;
  };

  template <class S>
  void accumulate(const S* source) {
    constexpr int kLookAhead = 24;
    const Operand weights = sums_.operands[kB];
    const Indices rows = scatter_.rows;
    const int64_t step = scatter_.step[kA];
    const bool weighted = sums_.term == Term::product, narrow = sums_.has_narrow_terms();
    const int64_t prefetch_end = buckets_.count() > 1 || rows.data ? end_ - kLookAhead : 0;
    for (int64_t k = begin_; k < end_; ++k) {
      if (k < prefetch_end)
        __builtin_prefetch(source + rows[buckets_[k + kLookAhead].number] * step);
      const Entry entry = buckets_[k];
      Cell& cell = cells_[entry.place];
      const double x = value_of(source[rows[entry.number] * step]);
      if (weighted) {
        const double weight = weights.get(entry.number * scatter_.step[kB]);
        narrow ? cell.sum.add(x * weight) : cell.sum.add_product(x, weight);
      } else {
        cell.sum.add(x);
      }
      cell.named = kNamed;
    }
  }

  void settle_the_rest(const Offsets& element) {
    std::vector<std::pair<int64_t, int64_t>> left;  // destination and entry
    for (int64_t k = begin_; k < end_; ++k) {
      const Entry entry = buckets_[k];
      if (cells_[entry.place].named == kUndecided)
        left.emplace_back(first_ + entry.place, entry.number);
    }
    std::sort(left.begin(), left.end());
    std::vector<int64_t> rows, weights;
    for (size_t k = 0; k < left.size(); ++k) {
      const auto [d, entry] = left[k];
      rows.push_back(scatter_.rows[entry] * scatter_.step[kA]);
      weights.push_back(entry * scatter_.step[kB]);
      if (k + 1 < left.size() && left[k + 1].first == d) continue;
      sums_.length = static_cast<int64_t>(rows.size());
      sums_.listed[kA] = rows.data(), sums_.listed[kB] = weights.data();
      const Offsets at = slice_at(scatter_, d).advanced(element);
      sums_.operands[kOut].set(at[kOut], settle_alone(sums_, at));
      if (++tally_.to_third % 256 == 0) check_interrupt();
      rows.clear(), weights.clear();
    }
  }

  const Scatter& scatter_;
  const Buckets& buckets_;
  Sums sums_;
  const Scratch<Cell> cells_;
  int64_t begin_ = 0, end_ = 0, first_ = 0;
  Tally tally_;
};

void scatter_elements(const Scatter& scatter) {
  const Buckets buckets(scatter, ElementScatter::kShift);
  const int64_t width = scatter.slice.size();
  parallel_ranges(buckets.count() * width, 1, [&](int64_t begin, int64_t end) {
    ElementScatter worker(scatter, buckets);
    for (int64_t job = begin; job < end; ++job) {
      worker.run(job / width, Cursor(scatter.slice, job % width).at());
    }
  });
}

}  // namespace

void scatter_totals(Scatter& scatter) {
  if (scatter.destinations == 0 || scatter.slice.size() == 0) return;
  scatter.slice.arrange([](const Axis& axis) { return axis.step[kOut]; });
  copy_base(scatter);
  if (scatter.entries == 0) return;
  scatter.slice.size() < 8 ? scatter_elements(scatter) : scatter_slices(scatter);
}

}  // namespace samebits
