// The last resort for one output: absent terms, deep cancellation, infinities and tier 3.
#include "arithmetic/long_accumulator.h"
#include "cpu/elements.h"
#include "cpu/parallel.h"
#include "cpu/sums/sums.h"
#include "cpu/sums/transpose.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kChunk = 256;
constexpr int64_t kFewTerms = 16;  // below this, tier 3 costs no more than another estimate
constexpr int64_t kTermsBetweenInterrupts = 1 << 16;

// The factors of consecutive terms, padded with zeros to whole vectors. Absent terms are 0 * 0.
struct Chunk {
  double x[kChunk], y[kChunk];
  int count;

  Chunk(const Sums& sums, const Offsets& first, int64_t begin)
      : count(static_cast<int>(std::min<int64_t>(kChunk, sums.length - begin))) {
    if (sums.reduced) {
      read_axes(sums, first, begin);
    } else {
      read_listed(sums, first, begin);
    }
    for (int i = 0; sums.term != Term::product && i < count; ++i) {
      y[i] = sums.term == Term::square ? x[i] : sums.term == Term::value ? 1 : copysign(1.0, x[i]);
    }
    for (int i = count; i % kLanes != 0; ++i) x[i] = y[i] = 0;
  }

 private:
  void read_listed(const Sums& sums, const Offsets& first, int64_t begin) {
    for (int i = 0; i < count; ++i) {
      x[i] = sums.operands[kA].get(first[kA] + sums.listed[kA][begin + i]);
      if (sums.term != Term::product) continue;
      y[i] = sums.operands[kB].get(first[kB] + sums.listed[kB][begin + i]);
    }
  }

  void read_axes(const Sums& sums, const Offsets& first, int64_t begin) {
    const Offsets& step = (*sums.reduced)[0].step;
    int64_t done = 0;
    for_each_run(*sums.reduced, begin, begin + count, count, [&](const Offsets& run, int64_t n) {
      const Offsets at = first.advanced(run);
      const auto read = [&](double* to, int role) {
        const Operand& from = sums.operands[role];
        read_elements(to + done, from.data + at[role] * size_of(from.dtype), from.dtype, step[role],
                      n);
      };
      read(x, kA);
      if (sums.term == Term::product) read(y, kB);
      if (const char* present = sums.operands[kPresent].data) {
        for (int64_t i = 0; i < n; ++i) {
          if (!present[at[kPresent] + i * step[kPresent]]) x[done + i] = y[done + i] = 0;
        }
      }
      done += n;
    });
  }
};

// Calls visit(chunk) until it returns false or the terms end.
template <class Visit>
void for_each_chunk(const Sums& sums, const Offsets& at, Visit visit) {
  for (int64_t begin = 0; begin < sums.length; begin += kChunk) {
    if (begin % kTermsBetweenInterrupts == 0 && begin > 0) check_interrupt();
    if (!visit(Chunk(sums, at, begin))) return;
  }
}

// The sum of the terms with a factor that is infinite or NaN.
double unbounded_part(const Sums& sums, const Offsets& at) {
  Doubles sum = 0.0;
  for_each_chunk(sums, at, [&](const Chunk& chunk) {
    for (int i = 0; i < chunk.count; i += kLanes) {
      const Doubles x = Doubles::load(chunk.x + i), y = Doubles::load(chunk.y + i);
      sum += select(is_finite(x) & is_finite(y), Doubles(0.0), x * y);
    }
    return all(sum == sum);
  });
  return lane_sum(sum);
}

// alpha * sum + beta * bias, in three words until everything that may cancel has been added.
Compensated<double> careful_numerator(const Sums& sums, const Offsets& at, double bias) {
  TwiceCompensated<Doubles> lanes;
  for_each_chunk(sums, at, [&](const Chunk& chunk) {
    for (int i = 0; i < chunk.count; i += kLanes) {
      lanes.add_product(Doubles::load(chunk.x + i), Doubles::load(chunk.y + i));
    }
    return all(is_finite(lanes.hi));
  });
  TwiceCompensated<double> total;
  total.rest.slack = scaled_slack(lane_sum(lanes.rest.slack), abs(sums.finish.alpha));
  for (const Doubles& word : {lanes.hi, lanes.rest.hi, lanes.rest.lo}) {
    for (int lane = 0; lane < kLanes; ++lane) total.add_product(sums.finish.alpha, word[lane]);
  }
  total.add_product(sums.finish.beta, bias);
  return total.shortened();
}

void sum_exactly(const Sums& sums, const Offsets& at, BigFloat& result) {
  const bool fits = sums.has_narrow_terms() || sums.term == Term::value;
  LongAccumulator sum;
  for_each_chunk(sums, at, [&](const Chunk& chunk) {
    for (int i = 0; i < chunk.count; ++i) {
      fits ? sum.add(chunk.x[i] * chunk.y[i]) : sum.add_product(chunk.x[i], chunk.y[i]);
    }
    return true;
  });
  sum.value(result);
}

}  // namespace

double settle_alone(const Sums& sums, const Offsets& at) {
  BigFloats work;
  if (sums.is_variance) {
    if (unbounded_part(sums, at) != 0) return not_a_number();
    Sums squares = sums;
    squares.term = Term::square;
    sum_exactly(sums, at, work.sum);
    sum_exactly(squares, at, work.squares);
    return round_variance(sums.finish, work, sums.length, sums.correction);
  }
  const double bias = sums.finish.beta != 0 ? sums.operands[kBias].get(at[kBias]) : 0;
  const int64_t divisor = sums.divisor_at(at[kDivisor]);
  // Tier 2 once more, now with a third word and without the absent terms.
  if (tiers.first <= 2 && sums.length >= kFewTerms) {
    Finish rest = sums.finish;
    rest.alpha = 1, rest.beta = 0;
    const Compensated<double> numerator = careful_numerator(sums, at, bias);
    if (double result; round_carefully(rest, numerator, 0.0, exact_or_zero(divisor), result)) {
      return result;
    }
  }
  const double unbounded = unbounded_part(sums, at);
  if (unbounded == 0) sum_exactly(sums, at, work.sum);
  return round_exactly(sums.finish, work, unbounded, bias, divisor);
}

}  // namespace samebits
