// Sums of so few terms that keeping a slot for each vector of outputs would be most of the work.
#include "cpu/scatter/lists.h"
#include "cpu/sums/terms.h"

namespace samebits {
namespace {

constexpr int kMostTerms = 64;
constexpr int kMostStreams = 16;                 // of terms far apart in memory
constexpr int64_t kCachedElements = 1 << 17;     // about what the second-level cache holds
constexpr double kLargestPlainDivisor = 0x1p27;  // see round_carefully
constexpr int kStretch = 16;  // vectors that are added up before they are rounded

// Whether `sum`, which is a + b rounded, is exact and finite. Taking the larger term from it has no
// error (Dekker), so that gives back the smaller one only then.
SB_INLINE auto is_exact(Doubles sum, Doubles a, Doubles b) {
  return (sum - a == b) & (sum - b == a);
}

template <int kCount, class Visit>
SB_INLINE void unrolled(Visit visit) {
#pragma GCC unroll 4
  for (int j = 0; j < kCount; ++j) visit(j);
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
  SB_INLINE void add_run(const T& terms, const Offsets& first, int64_t run) {
    if constexpr (std::is_same_v<decltype(terms.x), Contiguous<float>>) {
      if (stays_in_registers_ && run >= 2 * kLanes) {
        return ties_often_ ? add_in_registers<true>(terms, first, run)
                           : add_in_registers<false>(terms, first, run);
      }
    }
    add_in_stretches(terms, first, run);
  }

  void settle_the_rest() {
    if (left_count_ > 0) settle(sums_, left_, std::exchange(left_count_, 0), 2, tally_);
  }

 private:
  // A run of contiguous float32 outputs with a plain finish.
  struct Run {
    const int64_t *x, *y;  // the terms' offsets
    int64_t length;
    const float* biases;  // or null, if they share `bias`
    double bias, divisor;
  };

  // Adds up and rounds a few vectors at a time. What that leaves undecided starts again.
  template <bool kChecks, class T>
  __attribute__((noinline)) void add_in_registers(T terms, const Offsets& at, int64_t outputs) {
    const Operand& biases = sums_.operands[kBias];
    const bool has_own = biases && sums_.lane_step[kBias] != 0;
    const Run run = {offsets(terms.x_role),
                     offsets(terms.y_role),
                     sums_.length,
                     has_own ? biases.as<float>() + at[kBias] : nullptr,
                     biases && !has_own ? biases.get(at[kBias]) : 0.0,
                     exact_or_zero(sums_.divisor_at(at[kDivisor]))};
    if (kChecks && !(run.divisor >= 1 && run.divisor <= kLargestPlainDivisor)) {
      return add_in_stretches(terms, at, outputs);
    }
    const T whole = terms;
    terms.x.data += at[terms.x_role];
    if constexpr (T::kReadsTwo) terms.y.data += at[terms.y_role];
    float* const out = sums_.operands[kOut].as<float>() + at[kOut];
    const auto take = [&](auto width, int64_t first) SB_LAMBDA {
      if (!settle_vectors<width.value, kChecks>(terms, run, first, out + first)) {
        add_in_stretches(whole, at.advanced(sums_.lane_step, first), width.value * kLanes);
      }
    };
    // The last vectors overlap those before them, unless they would read a result as a bias.
    const bool may_overlap = biases.data != sums_.operands[kOut].data;
    for (int64_t done = 0, left; (left = outputs - done) > 0;) {
      if (left >= 4 * kLanes || (may_overlap && left > 2 * kLanes && outputs >= 4 * kLanes)) {
        take(std::integral_constant<int, 4>(), std::min(done, outputs - 4 * kLanes));
        done += 4 * kLanes;
      } else if (left >= 2 * kLanes || may_overlap) {
        take(std::integral_constant<int, 2>(), std::min(done, outputs - 2 * kLanes));
        done += 2 * kLanes;
      } else {
        return add_in_stretches(whole, at.advanced(sums_.lane_step, done), left);
      }
    }
  }

  // Writes kWidth vectors if it can decide all of them: with kChecks because every addition was
  // exact, and else by the test of tier 1, for which the bias is one more term.
  template <int kWidth, bool kChecks, class T>
  SB_INLINE static bool settle_vectors(const T& terms, const Run& run, int64_t first, float* out) {
    const auto read = [&](int64_t k, int j) SB_LAMBDA {
      const int64_t lane = first + j * kLanes;
      return terms.read(run.x[k] + lane, run.y[k] + (kRepeats<decltype(terms.y)> ? 0 : lane));
    };
    const auto bias = [&](int j) SB_LAMBDA {
      return run.biases ? load_doubles(run.biases + first + j * kLanes) : Doubles(run.bias);
    };
    Doubles sum[kWidth];
    Floats results[kWidth / 2];
    if constexpr (kChecks) {
      Doubles::Mask exact = -1;
      const auto add = [&](int j, Doubles term) SB_LAMBDA {
        const Doubles next = sum[j] + term;
        exact &= is_exact(next, sum[j], term);
        sum[j] = next;
      };
      unrolled<kWidth>([&](int j) SB_LAMBDA { sum[j] = T::term(read(0, j)) + 0.0; });  // +0
      for (int64_t k = 1; k < run.length; ++k) {
        unrolled<kWidth>([&](int j) SB_LAMBDA { add(j, T::term(read(k, j))); });
      }
      if (run.biases || run.bias != 0 || run.length == 1) {  // some addition has to notice a NaN
        unrolled<kWidth>([&](int j) SB_LAMBDA { add(j, bias(j)); });
      }
      if (!all(exact)) return false;
      if (run.divisor != 1) unrolled<kWidth>([&](int j) SB_LAMBDA { sum[j] /= run.divisor; });
      unrolled<kWidth / 2>([&](int j)
                               SB_LAMBDA { results[j] = narrow(sum[2 * j], sum[2 * j + 1]); });
    } else {
      Doubles size[kWidth];
      unrolled<kWidth>([&](int j) SB_LAMBDA { sum[j] = bias(j), size[j] = abs(sum[j]); });
      for (int64_t k = 0; k < run.length; ++k) {
        unrolled<kWidth>([&](int j) SB_LAMBDA { T::add(read(k, j), sum[j], size[j]); });
      }
      const Finish finish = {1, 0, run.divisor != 1, false, Dtype::float32};
      const auto ends = [&](int j) SB_LAMBDA {
        const Doubles slack = terms.total(sum[j], size[j], run.length).slack;
        return enclose(finish, sum[j], slack, Doubles(0.0), Doubles(run.divisor));
      };
      Floats::Mask alike = -1;
      unrolled<kWidth / 2>([&](int j) SB_LAMBDA {
        const Interval<Doubles> a = ends(2 * j), b = ends(2 * j + 1);
        const Floats lower = narrow(a.lower, b.lower), upper = narrow(a.upper, b.upper);
        alike &= (to_bits(lower) == to_bits(upper)) & (lower == upper);
        results[j] = lower;
      });
      if (!all(alike)) return false;
    }
    unrolled<kWidth / 2>([&](int j) SB_LAMBDA { results[j].store(out + j * Floats::size); });
    return true;
  }

  template <class T>
  __attribute__((noinline)) void add_in_stretches(const T& terms, const Offsets& first,
                                                  int64_t run) {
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
  const bool stays_in_registers_ = is_plain_ && sums_.finish.dtype == Dtype::float32;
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
  const bool is_scattered = lists.source_size > kCachedElements;
  with_plain_terms(sums, [&](const auto& terms) {
    for (int64_t i = 0; i < lists.count; ++i) {
      take(i);
      if (sums.length > kMostTerms) {
        settle_any(i);
        continue;
      }
      if constexpr (kStepsByOne<decltype(terms.x)>) {
        // The processor cannot foresee the next list's rows.
        const int64_t *next = lists.starts + std::min(i + 1, lists.count - 1),
                      *rows = lists.offsets[terms.x_role];
        for (int64_t k = next[0]; is_scattered && k < next[1]; ++k) {
          for (int64_t j = 0; j < std::min<int64_t>(end - begin, 64); j += 16) {
            prefetch(terms.x.data, first[terms.x_role] + rows[k] + j);
          }
        }
      }
      worker.add_run(terms, first.advanced(lists.step, lists.destinations[i]), end - begin);
      worker.settle_the_rest();
      tally.outputs += end - begin;
    }
  });
}

}  // namespace samebits
