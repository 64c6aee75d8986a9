#include "cpu/scatter/scatter.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int64_t kGrain = 1 << 14;

void copy_base(const Scatter& scatter) {
  Axes all = scatter.slice;
  all.add_outer({scatter.destinations, scatter.step});
  copy_strided(scatter.sums.operands[kOut], scatter.sums.operands[kBias], all);
}

struct Entry {
  int64_t number;
  int64_t place;  // of its destination in its bucket
};

// The entries in order of their bucket, index >> shift: a counting sort. It holds as many buckets
// at a time as have `room` entries together, and at least one.
class Buckets {
 public:
  Buckets(const Scatter& scatter, int shift, int64_t room, int64_t first_index = 0)
      : index_{scatter.index.data + first_index, scatter.index.step},
        shift_(shift),
        entries_(scatter.entries),
        count_(((scatter.destinations - 1) >> shift) + 1),
        starts_(count_ + 1),
        room_(std::min(room, entries_)),
        sorted_(std::in_place, count_ > 1 ? room_ : 0) {
    // The room is taken before the index is read, so that an absurd length fails at once.
    if (const int64_t largest = find_starts(); largest > room_) {
      room_ = largest;
      if (count_ > 1) sorted_.emplace(room_);
    }
  }

  // Sorts the entries of the buckets from `first` on, and returns the end of those that it holds.
  int64_t hold(int64_t first) {
    if (count_ == 1) return 1;
    int64_t* const starts = starts_.data();
    const int64_t skipped = skipped_ = starts[first], entries = entries_;
    const int64_t end =
        std::upper_bound(starts + first, starts + count_ + 1, skipped + room_) - starts - 1;
    const Indices index = index_;
    const int shift = shift_;
    for (int64_t i = 0; i < entries; ++i) {
      const int64_t d = index[i], b = d >> shift;
      if (static_cast<uint64_t>(b - first) >= static_cast<uint64_t>(end - first)) continue;
      (*sorted_)[starts[b]++ - skipped] = i << shift | (d - (b << shift));
    }
    std::copy_backward(starts + first, starts + end - 1, starts + end);  // each became the next
    starts[first] = skipped;
    return end;
  }

  int64_t count() const { return count_; }
  Indices index() const { return index_; }
  int64_t start(int64_t bucket) const { return starts_[bucket]; }

  SB_INLINE Entry operator[](int64_t k) const {
    if (count_ == 1) return {k, index_[k]};
    const int64_t both = (*sorted_)[k - skipped_];
    return {both >> shift_, both & ((int64_t{1} << shift_) - 1)};
  }

 private:
  // Returns the size of the largest bucket.
  int64_t find_starts() {
    int64_t* const starts = starts_.data();
    std::fill_n(starts, count_ + 1, 0);
    if (count_ == 1) return starts[1] = entries_;
    const Indices index = index_;
    for (int64_t i = 0, end = entries_, shift = shift_; i < end; ++i)
      ++starts[(index[i] >> shift) + 1];
    const int64_t largest = *std::max_element(starts, starts + count_ + 1);
    std::partial_sum(starts, starts + count_ + 1, starts);
    return largest;
  }

  const Indices index_;
  const int shift_;
  const int64_t entries_, count_;
  const Scratch<int64_t> starts_;
  int64_t room_;
  std::optional<Scratch<int64_t>> sorted_;
  int64_t skipped_ = 0;
};

bool is_in_place(const Scatter& scatter) {
  return scatter.sums.operands[kOut].data == scatter.sums.operands[kBias].data;
}

bool is_sorted(Indices index, int64_t count) {
  for (int64_t i = 1; i < count; ++i) {
    if (index.data[i * index.step] < index.data[(i - 1) * index.step]) return false;
  }
  return true;
}

// Lists the entries in order of their destination, in time that follows their number.
void sort_entries(const Scatter& scatter, int64_t* order) {
  const Indices index = scatter.index;
  const auto precedes = [&](int64_t i, int64_t j) { return index[i] < index[j]; };
  if (is_sorted(index, scatter.entries)) return std::iota(order, order + scatter.entries, 0);
  int shift = 0;
  while (scatter.destinations >> shift > 4 * scatter.entries) ++shift;
  Buckets buckets(scatter, shift, scatter.entries);
  buckets.hold(0);
  for (int64_t k = 0; k < scatter.entries; ++k) order[k] = buckets[k].number;
  for (int64_t b = 0; shift > 0 && b < buckets.count(); ++b) {
    int64_t *begin = order + buckets.start(b), *end = order + buckets.start(b + 1);
    if (end - begin > 1) std::sort(begin, end, precedes);
  }
}

// Slices wide enough for vectors: each destination is a sum over a list of rows.
void scatter_slices(const Scatter& scatter) {
  const bool weighted = scatter.sums.term == Term::product;
  const int64_t entries = scatter.entries;
  const Scratch<int64_t> rows(entries), weights(weighted ? entries : 0);
  const Scratch<int64_t> named(std::min(entries, scatter.destinations) + 1),
      starts(std::min(entries, scatter.destinations) + 1);
  sort_entries(scatter, rows.data());
  int64_t count = 0;
  const Indices index = scatter.index, source_rows = scatter.rows;
  const int64_t row_step = scatter.step[kA], weight_step = scatter.step[kB];
  for (int64_t k = 0, last = -1; k < entries; ++k) {
    const int64_t entry = rows[k], d = index[entry];
    named[count] = d, starts[count] = k;
    count += d != std::exchange(last, d);
    rows[k] = source_rows[entry] * row_step;
    if (weighted) weights[k] = entry * weight_step;
  }
  starts[count] = entries;
  if (count < scatter.destinations && !is_in_place(scatter)) copy_base(scatter);
  const int64_t* const factors = weighted ? weights.data() : rows.data();
  settle_slices(scatter,
                {named.data(), starts.data(), {rows.data(), factors}, count, slice_at(scatter, 1)});
}

// One element of the slices at a time: the entries of a bucket of destinations add straight into
// their running sums, which fit the cache.
class ElementScatter {
 public:
  static constexpr int kShift = 13;

  explicit ElementScatter(const Scatter& scatter)
      : scatter_(scatter),
        sums_(scatter.sums),
        size_(std::min<int64_t>(scatter.destinations, 1 << kShift)),
        cells_(size_),
        named_(size_ + 1) {
    std::fill_n(cells_.data(), size_, Cell{});
  }

  void run(const Buckets& buckets, int64_t bucket, const Offsets& element) {
    begin_ = buckets.start(bucket), end_ = buckets.start(bucket + 1);
    if (begin_ == end_) return;
    first_ = bucket << kShift;
    const Offsets origin = slice_at(scatter_, first_).advanced(element);
    const Operand& source = sums_.operands[kA];
    const int64_t count = with_stored(source.dtype, [&](auto s) {
      return accumulate(buckets, source.as<decltype(s)>() + element[kA], origin[kBias]);
    });
    const int64_t left =
        with_stored(sums_.finish.dtype, [&](auto s) { return round<decltype(s)>(origin, count); });
    tally_.to_second = tally_.outputs += count;
    if (left > 0) settle_the_rest(buckets, element);
    for (int64_t i = 0; i < left; ++i) cells_[named_[i]] = {};
  }

 private:
  // Between runs every cell is zero.
  struct Cell {
    Compensated<double> sum;
    int64_t is_named;
  };

  // Lists the cells that it names, and returns their number.
  template <class S>
  int64_t accumulate(const Buckets& buckets, const S* source, int64_t base_at) {
    constexpr int kLookAhead = 24;
    const Operand weights = sums_.operands[kB];
    const Indices rows = scatter_.rows;
    const int64_t step = scatter_.step[kA], begin = begin_, end = end_;
    const bool weighted = sums_.term == Term::product, narrow = sums_.has_narrow_terms();
    const char* const base = sums_.operands[kBias].data;
    const int64_t base_size = size_of(sums_.operands[kBias].dtype);
    Cell* const cells = cells_.data();
    int32_t* named = named_.data();
    const auto cell_at = [&](int64_t place) SB_LAMBDA -> Compensated<double>& {
      *named = static_cast<int32_t>(place);
      named += 1 - std::exchange(cells[place].is_named, 1);
      return cells[place].sum;
    };
    const auto add = [](Compensated<double>& sum, double x) SB_LAMBDA {
      const DoubleDouble<double> next = two_sum(sum.hi, x);
      sum.hi = next.hi;
      if (sizeof(S) == 8 || next.lo != 0) sum.add_low(next.lo);  // narrow terms seldom need it
    };
    if (buckets.count() == 1 && !rows.data && !weighted) {
      const Indices index = buckets.index();
      for (int64_t k = begin; k < end; ++k) {
        add(cell_at(index.data[k * index.step]), value_of(source[k * step]));
      }
      return named - named_.data();
    }
    for (int64_t k = begin; k < end; ++k) {
      if (k + kLookAhead < end)
        __builtin_prefetch(source + rows[buckets[k + kLookAhead].number] * step);
      const Entry entry = buckets[k];
      prefetch(base, (base_at + entry.place * scatter_.step[kBias]) * base_size);
      Compensated<double>& sum = cell_at(entry.place);
      const double x = value_of(source[rows[entry.number] * step]);
      if (weighted) {
        const double weight = weights.get(entry.number * scatter_.step[kB]);
        narrow ? sum.add(x * weight) : sum.add_product(x, weight);
      } else {
        add(sum, x);
      }
    }
    return named - named_.data();
  }

  // Writes and clears the cells that tier 2 decides. Lists the others, and returns their number.
  template <class S>
  int64_t round(const Offsets& origin, int64_t count) {
    Finish finish = sums_.finish;
    finish.dtype = kStoredDtype<S>, finish.beta = 1, finish.root = false;
    const Operand base = sums_.operands[kBias];
    const Offsets step = slice_at(scatter_, 1);
    S* const out = sums_.operands[kOut].as<S>() + origin[kOut];
    const bool tries = tiers.first <= 2;
    int64_t left = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int32_t d = named_[i];
      const Compensated<double> sum = cells_[d].sum;
      const double bias = base.get(origin[kBias] + d * step[kBias]);
      const int64_t divisor = sums_.divisor_at(origin[kDivisor] + d * step[kDivisor]);
      double result;
      if (tries && round_carefully(finish, sum, bias, exact_or_zero(divisor), result)) {
        assign(out[d * step[kOut]], result);
      } else {
        Slot slot = Slot::of(origin.advanced(step, d), 1);  // `decide` also knows infinities
        if (tries) decide(sums_, slot, {sum.hi, sum.lo, sum.slack});
        if (slot.undecided != 0) {
          named_[left++] = d;
          continue;
        }
      }
      cells_[d] = {};
    }
    return left;
  }

  void settle_the_rest(const Buckets& buckets, const Offsets& element) {
    std::vector<std::pair<int64_t, int64_t>> left;  // destination and entry
    for (int64_t k = begin_; k < end_; ++k) {
      const Entry entry = buckets[k];
      if (cells_[entry.place].is_named) left.emplace_back(first_ + entry.place, entry.number);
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
  Sums sums_;
  const int64_t size_;
  const Scratch<Cell> cells_;
  const Scratch<int32_t> named_;
  int64_t begin_ = 0, end_ = 0, first_ = 0;
  Tally tally_;
};

// In place, a few more passes over a long index keep the memory well below that of the source.
int64_t room_for_entries(const Scatter& scatter) {
  return is_in_place(scatter) ? std::max<int64_t>(scatter.entries / 6, 1 << 17) : scatter.entries;
}

void scatter_elements(const Scatter& scatter) {
  Buckets buckets(scatter, ElementScatter::kShift, room_for_entries(scatter));
  const int64_t width = scatter.slice.size();
  for (int64_t first = 0, last; first < buckets.count(); first = last) {
    last = buckets.hold(first);
    parallel_ranges((last - first) * width, 1, [&](int64_t begin, int64_t end) {
      ElementScatter worker(scatter);
      for (int64_t job = begin; job < end; ++job) {
        worker.run(buckets, first + job / width, Cursor(scatter.slice, job % width).at());
      }
    });
  }
}

// Each element of the slices has indices of its own.
void scatter_lines(const Scatter& scatter) {
  const Axes& lines = scatter.slice;
  parallel_ranges(lines.size(), kGrain / scatter.entries, [&](int64_t begin, int64_t end) {
    ElementScatter worker(scatter);
    for_each_run(lines, begin, end, 1, [&](const Offsets& at, int64_t) {
      Buckets buckets(scatter, ElementScatter::kShift, room_for_entries(scatter), at[kIndex]);
      for (int64_t b = 0, held = 0; b < buckets.count(); ++b) {
        if (b == held) held = buckets.hold(b);
        worker.run(buckets, b, at);
      }
    });
  });
}

}  // namespace

void scatter_totals(Scatter& scatter) {
  if (scatter.destinations == 0 || scatter.slice.size() == 0) return;
  scatter.slice.arrange([](const Axis& axis) { return axis.step[kOut]; });
  const bool has_lines = scatter.slice.reach(kIndex) != 0;
  if (scatter.entries > 0 && !has_lines && scatter.slice.size() >= kLeastSlice) {
    return scatter_slices(scatter);
  }
  if (!is_in_place(scatter)) copy_base(scatter);
  if (scatter.entries > 0) has_lines ? scatter_lines(scatter) : scatter_elements(scatter);
}

}  // namespace samebits
