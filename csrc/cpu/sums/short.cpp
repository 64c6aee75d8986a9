// Sums of so few terms that keeping a slot for each vector of outputs would be most of the work.
#include "cpu/sums/lists.h"
#include "cpu/sums/terms.h"

namespace samebits {
namespace {

constexpr int kMostTerms = 64;
constexpr int kMostStreams = 16;  // of terms far apart in memory
constexpr int kStretch = 16;      // vectors that are added up before they are rounded

// Whether `sum`, which is a + b rounded, is exact and finite. Taking the larger term from it has no
// error (Dekker), so that gives back the smaller one only then.
SB_INLINE auto is_exact(Doubles sum, Doubles a, Doubles b) {
  return (sum - a == b) & (sum - b == a);
}

// A guess from the first, for the weights of a graph or of doubling an image, which have few bits.
bool has_short_weights(const Sums& sums) {
  return !sums.reduced && to_bits(sums.operands[kB].get(sums.listed[kB][0])) << 24 == 0;
}

bool has_plain_steps(const Sums& sums) {
  const Operand& bias = sums.operands[kBias];
  const Offsets& step = sums.lane_step;
  return step[kOut] == 1 && step[kDivisor] == 0 &&
         (!bias || step[kBias] == 0 || (step[kBias] == 1 && bias.dtype == sums.finish.dtype));
}

class ShortSums {
 public:
  ShortSums(const Sums& sums, Tally& tally) : sums_(sums), tally_(tally) {
    if (sums.reduced) list_terms(*sums.reduced, 0, sums.length, table_[kA], table_[kB]);
  }

  template <class T>
  __attribute__((noinline)) void add_run(const T& terms, const Offsets& first, int64_t run) {
    const bool reads_on = run % kLanes == 0 || reads_inside(sums_, first, round_up(run, kLanes));
    const int64_t whole = reads_on ? run : run - run % kLanes;
    Offsets later;
    for (int64_t done = 0; done < whole; done += kStretch * kLanes) {
      const Offsets& at = done == 0 ? first : later = first.advanced(sums_.lane_step, done);
      const int64_t count = std::min<int64_t>(whole - done, kStretch * kLanes);
      const int vectors = static_cast<int>(ceil_div(count, kLanes));
      ties_often_ ? add<true>(terms, at, vectors) : add<false>(terms, at, vectors);
      with_stored(sums_.finish.dtype, [&](auto s) { round<decltype(s)>(at, count); });
    }
    if (whole < run) put_aside(Slot::of(first.advanced(sums_.lane_step, whole), run - whole));
  }

  void settle_the_rest() {
    if (left_count_ > 0) settle(sums_, left_, std::exchange(left_count_, 0), 2, tally_);
  }

 private:
  const int64_t* offsets(int role) const {
    return sums_.reduced ? table_[role] : sums_.listed[role];
  }

  template <bool kChecks, class T>
  SB_INLINE void add(const T& terms, const Offsets& at, int vectors) {
    for (int i = 0; vectors < 4 && i < vectors; ++i) add_vectors<1, kChecks>(terms, at, i);
    for (int i = 0; vectors >= 4 && i < vectors; i += 4) {
      add_vectors<4, kChecks>(terms, at, std::min(i, vectors - 4));  // the last may overlap
    }
  }

  // Tier 1. With kChecks, a sum whose additions were all exact has no slack, which settles ties.
  template <int kWidth, bool kChecks, class T>
  SB_INLINE void add_vectors(const T& terms, const Offsets& at, int first) {
    const int64_t *x = offsets(terms.x_role), *y = offsets(terms.y_role);
    const int64_t x_step = kStepsByOne<decltype(terms.x)> ? 1 : sums_.lane_step[terms.x_role];
    const int64_t y_step = kRepeats<decltype(terms.y)> ? 0 : sums_.lane_step[terms.y_role];
    const int64_t x_at = at[terms.x_role], y_at = at[terms.y_role], length = sums_.length;
    const auto read = [&](int64_t k, int j) SB_LAMBDA {
      const int64_t lane = (first + j) * kLanes;
      return terms.read(x_at + lane * x_step + x[k], y_at + lane * y_step + y[k]);
    };
    Doubles sum[kWidth], size[kWidth];
    Doubles::Mask exact[kWidth];
    if constexpr (kChecks) {
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) sum[j] = T::term(read(0, j)), exact[j] = sum[j] == sum[j];
      for (int64_t k = 1; k < length; ++k) {
#pragma GCC unroll 4
        for (int j = 0; j < kWidth; ++j) {
          const Doubles term = T::term(read(k, j)), next = sum[j] + term;
          exact[j] &= is_exact(next, sum[j], term);
          sum[j] = next;
        }
      }
      Doubles::Mask all_exact = exact[0];
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) {
        all_exact &= exact[j];
        totals_[first + j] = sum[j], slacks_[first + j] = 0.0;
      }
      if (all(all_exact)) return;
    }
    for (int j = 0; j < kWidth; ++j) sum[j] = size[j] = 0.0;
    for (int64_t k = 0; k < length; ++k) {
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) T::add(read(k, j), sum[j], size[j]);
    }
#pragma GCC unroll 4
    for (int j = 0; j < kWidth; ++j) {
      const Estimate estimate = terms.total(sum[j], size[j], length);
      totals_[first + j] = estimate.hi, slacks_[first + j] = estimate.slack;
      if constexpr (kChecks) slacks_[first + j] = select(exact[j], Doubles(0.0), estimate.slack);
    }
  }

  // As divisors_of. A whole number below 2^52 is the fraction of a double in the binade of 2^52.
  SB_INLINE Doubles divisors(int64_t at, int count) const {
    if (count == kLanes && sums_.lane_step[kDivisor] == 1) {
      const Words64 words = Words64::load(sums_.operands[kDivisor].as<uint64_t>() + at);
      if (all((words >> 52) == 0)) return from_bits(words | to_bits(0x1p52)) - 0x1p52;
    }
    return divisors_of(sums_, at, count);
  }

  // Rounds a vector of sums, and returns the lanes that are decided.
  SB_INLINE unsigned round_vector(const Finish& finish, bool may_be_exact, int64_t vector,
                                  Doubles bias, Doubles divisor, Doubles& result) const {
    const Doubles sum = totals_[vector], slack = slacks_[vector], biased = sum + bias;
    if (may_be_exact && all((slack == Doubles(0.0)) & is_exact(biased, sum, bias))) {
      const Finish rest = {1, 0, finish.divides, false, finish.dtype};
      return lanes_of(round_carefully(rest, {biased, 0.0, 0.0}, bias, divisor, result));
    }
    const Interval<Doubles> ends = enclose(finish, sum, slack, bias, divisor);
    return lanes_of(rounds_alike(ends.lower, ends.upper, finish.dtype, result));
  }

  // As round_any, but faster while whole contiguous vectors with a plain finish are decided.
  template <class S, bool kDivides>
  __attribute__((noinline)) void round_plain(const Offsets& at, int64_t outputs) {
    const Finish finish = {1, 1, kDivides, false, kStoredDtype<S>};
    const Operand& biases = sums_.operands[kBias];
    const S* const own = biases && sums_.lane_step[kBias] ? biases.as<S>() + at[kBias] : nullptr;
    const Doubles shared = biases && !own ? biases.get(at[kBias]) : 0.0;
    const Doubles divisor = kDivides ? exact_or_zero(sums_.divisor_at(at[kDivisor])) : 1.0;
    S* const out = sums_.operands[kOut].as<S>() + at[kOut];
    const bool may_be_exact = ties_often_;
    const int64_t vectors = outputs / kLanes;
    unsigned others = outputs % kLanes ? 1u << vectors : 0;
    for (int64_t v = 0; v < vectors; ++v) {
      const Doubles bias = own ? load_doubles(own + v * kLanes) : shared;
      if (Doubles result;
          round_vector(finish, may_be_exact, v, bias, divisor, result) == kAllLanes) {
        store_doubles(out + v * kLanes, result);
      } else {
        others |= 1u << v;
      }
    }
    if (others != 0) round_any<S>(at, outputs, others);
  }

  // Takes the vectors whose bits are set. Writes only what is decided: the result may be the bias.
  template <class S>
  __attribute__((noinline)) void round_any(const Offsets& first, int64_t outputs,
                                           unsigned vectors) {
    Finish finish = sums_.finish;
    finish.root = false, finish.dtype = kStoredDtype<S>;
    const Offsets& step = sums_.lane_step;
    const Operand biases = sums_.operands[kBias], out = {sums_.operands[kOut].data, finish.dtype};
    for_each_lane(vectors, [&](int v) SB_LAMBDA {
      const int64_t i = v * kLanes;
      const int count = static_cast<int>(std::min<int64_t>(kLanes, outputs - i));
      const auto at = [&](int role) { return first[role] + i * step[role]; };
      Doubles bias = 0.0, result;
      if (biases)
        bias = step[kBias] ? biases.load(at(kBias), step[kBias], count) : biases.get(at(kBias));
      const Doubles divisor = step[kDivisor] ? divisors(at(kDivisor), count)
                                             : exact_or_zero(sums_.divisor_at(at(kDivisor)));
      const unsigned wanted = first_lanes(count);
      const unsigned decided =
          round_vector(finish, ties_often_ && adds_bias_, v, bias, divisor, result);
      out.store(at(kOut), step[kOut], decided & wanted, result);
      if (wanted & ~decided) put_aside({first.advanced(step, i), count, wanted & ~decided});
    });
  }

  template <class S>
  SB_INLINE void round(const Offsets& at, int64_t outputs) {
    if (!is_plain_) return round_any<S>(at, outputs, first_lanes(ceil_div(outputs, kLanes)));
    sums_.finish.divides ? round_plain<S, true>(at, outputs) : round_plain<S, false>(at, outputs);
  }

  void put_aside(const Slot& slot) {
    left_[left_count_++] = slot;
    if (left_count_ == kMaxSlots / 4) settle_the_rest();
  }

  const Sums& sums_;
  Tally& tally_;
  const bool ties_often_ = sums_.term == Term::value || has_short_weights(sums_);
  const bool adds_bias_ =
      sums_.finish.alpha == 1 && sums_.finish.beta == (sums_.operands[kBias] ? 1 : 0);
  const bool is_plain_ = adds_bias_ && has_plain_steps(sums_);
  int64_t table_[2][kMostTerms];
  Doubles totals_[kStretch], slacks_[kStretch];
  Slot left_[kMaxSlots / 4];
  int left_count_ = 0;
};

bool are_plain_terms(const Sums& sums) {
  return !sums.along && (sums.term == Term::value || sums.term == Term::product) &&
         !sums.is_variance && !sums.finish.root && sums.suits_tier_one() && tiers.first == 1;
}

template <class Visit>
void with_plain_terms(const Sums& sums, Visit visit) {
  with_terms(sums, sums.lane_step, [&](auto terms) {
    if constexpr (decltype(terms)::kHasTierOne && !std::is_same_v<decltype(terms.y), Itself>) {
      visit(terms);
    }
  });
}

}  // namespace

bool suits_short_sums(const Sums& sums) {
  const bool streams = sums.reduced && are_far_apart(*sums.reduced);
  return sums.length > 0 && sums.length <= (streams ? kMostStreams : kMostTerms) &&
         are_plain_terms(sums);
}

void settle_short_sums(const Sums& sums, const Axes& outputs, const Offsets& origin, int64_t begin,
                       int64_t end, Tally& tally) {
  ShortSums worker(sums, tally);
  with_plain_terms(sums, [&](const auto& terms) {
    for_each_run(outputs, begin, end, end, [&](const Offsets& at, int64_t run) SB_LAMBDA {
      worker.add_run(terms, at.advanced(origin), run);
    });
  });
  worker.settle_the_rest();
}

void settle_lists(Sums sums, const Axes& slice, const Lists& lists, int64_t begin, int64_t end,
                  Tally& tally) {
  const auto take = [&](int64_t i) SB_LAMBDA {
    sums.length = lists.starts[i + 1] - lists.starts[i];
    for (int role : {kA, kB}) sums.listed[role] = lists.offsets[role] + lists.starts[i];
  };
  const auto settle_any = [&](int64_t i) {
    settle_range(sums, slice, Offsets{}.advanced(lists.step, lists.destinations[i]), begin, end,
                 tally);
  };
  if (slice.count() > 1 || !are_plain_terms(sums)) {
    for (int64_t i = 0; i < lists.count; ++i) take(i), settle_any(i);
    return;
  }
  // Slices of one run are so quick that they share what settle_short_sums sets up.
  take(0);
  ShortSums worker(sums, tally);
  const Offsets first = Offsets{}.advanced(sums.lane_step, begin);
  with_plain_terms(sums, [&](const auto& terms) {
    for (int64_t i = 0; i < lists.count; ++i) {
      take(i);
      if (sums.length > kMostTerms) {
        settle_any(i);
        continue;
      }
      worker.add_run(terms, first.advanced(lists.step, lists.destinations[i]), end - begin);
      worker.settle_the_rest();
      tally.outputs += end - begin;
    }
  });
}

}  // namespace samebits
