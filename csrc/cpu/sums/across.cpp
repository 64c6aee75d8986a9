// Estimates with one output in each lane.
#include "cpu/sums/terms.h"

namespace samebits {
namespace {

// Each slot takes a block of terms in registers before the next slot has its turn. Terms far apart
// in memory come in short blocks, which keeps their streams few enough for the cache.
constexpr int kLongBlock = 64, kShortBlock = 8;

// Blocks that go into one plain sum before it joins the compensated sum.
constexpr int kBlocksPerFlush = 64;

// The offsets of consecutive terms from a and from b.
class Blocks {
 public:
  Blocks(const Sums& sums, int64_t begin, int64_t end) : sums_(sums), position_(begin), end_(end) {
    const bool far = !sums.reduced || are_far_apart(*sums.reduced);
    longest_ = far && end - begin > 2 * kShortBlock ? kShortBlock : kLongBlock;
  }

  bool done() const { return position_ == end_; }
  const int64_t* offsets(int role) const { return offsets_[role]; }

  int64_t distance_to_next(int role) const {
    return sums_.reduced && !done() ? longest_ * (*sums_.reduced)[0].step[role] : 0;
  }

  // Moves to the next block and returns its length.
  int next() {
    const int count = static_cast<int>(std::min<int64_t>(longest_, end_ - position_));
    if (sums_.reduced) list_terms(*sums_.reduced, position_, count, table_[kA], table_[kB]);
    for (int role : {kA, kB}) {
      offsets_[role] = sums_.reduced ? table_[role] : sums_.listed[role] + position_;
    }
    position_ += count;
    return count;
  }

 private:
  const Sums& sums_;
  int64_t position_, end_;
  int longest_;
  const int64_t* offsets_[2];
  int64_t table_[2][kLongBlock];
};

// Tier 1 on one block, for kWidth slots at once.
template <int kWidth, class T>
SB_INLINE void add_block(const T& terms, const Blocks& blocks, int length, const Slot* slots,
                         bool is_first, Doubles* sums, Doubles* sizes) {
  const int64_t *x = blocks.offsets(terms.x_role), *y = blocks.offsets(terms.y_role);
  Doubles sum[kWidth], size[kWidth];
  for (int j = 0; j < kWidth; ++j) sum[j] = size[j] = 0.0;
  const int64_t ahead = blocks.distance_to_next(terms.x_role);
  int64_t x_at[kWidth], y_at[kWidth];
  bool shares_y = T::kReadsTwo && kWidth > 1;
  for (int j = 0; j < kWidth; ++j) {
    x_at[j] = slots[j].at[terms.x_role], y_at[j] = slots[j].at[terms.y_role];
    shares_y &= y_at[j] == y_at[0];
  }
  const auto add_terms = [&](int y_stride) SB_LAMBDA {
    for (int k = 0; k < length; ++k) {
      if (kWidth > 1) terms.template prefetch<kWidth>(x_at[0] + x[k] + ahead);
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) {
        T::add(terms.read(x_at[j] + x[k], y_at[j * y_stride] + y[k]), sum[j], size[j]);
      }
    }
  };
  shares_y ? add_terms(0) : add_terms(1);
  for (int j = 0; j < kWidth; ++j) {
    sums[j] = is_first ? sum[j] : sums[j] + sum[j];
    sizes[j] = is_first ? size[j] : sizes[j] + size[j];
  }
}

template <class T>
void estimate_roughly(const T terms, Blocks& blocks, const Slot* slots, int count,
                      Estimate* estimates) {
  Doubles sums[kMaxSlots], sizes[kMaxSlots];

  for (bool is_first = true; !blocks.done(); is_first = false) {
    int taken = 0, longest = 0;
    for (; taken < kBlocksPerFlush && !blocks.done(); ++taken) {
      const int length = blocks.next();
      longest = std::max(longest, length);
      int i = 0;
      for (; i + 4 <= count; i += 4) {
        add_block<4>(terms, blocks, length, slots + i, taken == 0, sums + i, sizes + i);
      }
      for (; i < count; ++i) {
        add_block<1>(terms, blocks, length, slots + i, taken == 0, sums + i, sizes + i);
      }
    }
    for (int i = 0; i < count; ++i) {
      // A term goes through the additions of its block, and then one for each block.
      const Estimate part = terms.total(sums[i], sizes[i], longest + taken);
      if (is_first) {
        estimates[i] = part;
      } else {
        estimates[i].add(part);
      }
    }
  }
}

template <class T>
void estimate_carefully(const T terms, Blocks& blocks, const Slot* slots, int count,
                        Estimate* estimates) {
  for (bool is_first = true; !blocks.done(); is_first = false) {
    const int length = blocks.next();
    const int64_t *x = blocks.offsets(terms.x_role), *y = blocks.offsets(terms.y_role);
    for (int i = 0; i < count; ++i) {
      const int64_t x_at = slots[i].at[terms.x_role], y_at = slots[i].at[terms.y_role];
      Estimate estimate =
          is_first ? terms.start(terms.read(x_at + x[0], y_at + y[0])) : estimates[i];
      for (int k = is_first; k < length; ++k)
        terms.add(terms.read(x_at + x[k], y_at + y[k]), estimate);
      estimates[i] = estimate;
    }
  }
}

bool reads_whole(const Sums& sums, const Slot& slot) {
  return slot.count == kLanes || reads_inside(sums, slot.at, kLanes);
}

}  // namespace

void estimate_across(const Sums& sums, const Slot* slots, int count, int tier, int64_t begin,
                     int64_t end, Estimate* estimates) {
  for (int first = 0, width; first < count; first += width) {
    const auto run = [&](auto terms) {
      Blocks blocks(sums, begin, end);
      if constexpr (decltype(terms)::kHasTierOne) {
        if (tier == 1) {
          return estimate_roughly(terms, blocks, slots + first, width, estimates + first);
        }
      }
      estimate_carefully(terms, blocks, slots + first, width, estimates + first);
    };
    for (width = 0; first + width < count && reads_whole(sums, slots[first + width]);) ++width;
    if (width > 0) {
      with_terms(sums, sums.lane_step, run);
    } else {
      width = 1;
      with_any_terms(sums, sums.lane_step, slots[first].count, run);
    }
  }
}

}  // namespace samebits
