// What comes before a product from residues: the lines' scales, and the count of moduli.
#pragma once

#include "arithmetic/residues.h"
#include "cuda/sums/estimate.h"

namespace samebits {

constexpr int kFragmentLines = 16, kFragmentTerms = 32;
constexpr int kSamples = kSampledLines * kSampledLines, kCandidates = 6;

struct Choice {
  int64_t is_left;  // see Contraction
  int64_t count;    // of moduli, or zero
  DoubleDouble<double> product;
  Weight weights[kMostModuli];
  double chances[kSamples][kCandidates];
};

struct MeasuredLine {
  double squares, largest, scale;
  ScaledLine<double> scaled;  // with an `unscale` of NaN if the line does not suit residues
};

static_assert(sizeof(Choice) <= 4096 && sizeof(MeasuredLine) == 64, "as in residues.py");

// One lane's part of 16 lines by 32 terms, for `multiply_bytes`.
struct alignas(16) Fragment {
  uint32_t words[4];
};

struct ResidueCall {
  Contraction contraction;
  Choice* choice;
  MeasuredLine* lines;  // for each batch, its rows and then its columns
  Fragment* planes[2];  // by role
  int64_t most_moduli, is_forced;
  int64_t most_undecided;  // in a tile
  int64_t role;            // whose panel is to be packed
  // The panels' batches, rows and columns. They are whole tiles, and may reach past the ends.
  int64_t first_batch, first[2], batches, counts[2];

  SB_INLINE int64_t size(int role) const { return contraction.sizes[kRows + role]; }

  SB_INLINE MeasuredLine& line(int role, int64_t batch, int64_t index) const {
    return lines[batch * (size(kA) + size(kB)) + role * size(kA) + index];
  }

  // The terms of that line, for `gather`.
  SB_INLINE Terms terms(int role, int64_t batch, int64_t index) const {
    const Group group = role == kA ? kRows : kColumns;
    const Offsets origin = locate(contraction, kBatches, kBatches, batch);
    const Offsets at = locate(contraction, group, group, index);
    return {0, origin[kA] + at[kA], origin[kB] + at[kB], 0, contraction.sizes[kTerms]};
  }

  // The first is few enough to rebuild small integers without slack.
  SB_INLINE int candidate(int i) const {
    const int count = lesser(most_moduli - (kCandidates - 1) + i, i == 0 ? 12 : kMostModuli);
    return is_forced ? most_moduli : count < kFewestModuli ? kFewestModuli : count;
  }

  SB_INLINE double limit(double product) const {
    return norm_limit(product, contraction.sizes[kTerms]);
  }

  SB_INLINE double scale(int role, const MeasuredLine& line, double product) const {
    return contraction.dtype(role) == Dtype::float64
               ? scale_for<double>(line.squares, limit(product))
               : scale_for<float>(line.squares, limit(product));
  }
};

SB_SHARED double shares[kThreads];

// Combines the x of `count` threads, `step` apart from `first` on. The whole block calls it.
template <class Combine>
SB_INLINE double combined(double x, int first, int step, int count, Combine combine) {
  sync_block();
  shares[thread_index()] = x;
  sync_block();
  double total = 0;
  for (int i = 0; i < count; ++i) total = combine(total, shares[first + i * step]);
  return total;
}

// The threads that read one line. A block takes 16 lines.
struct LineTeam {
  static constexpr int kSize = kThreads / kFragmentLines;

  SB_INLINE static int64_t groups(const ResidueCall& r, int role) {
    return (r.size(role) + kFragmentLines - 1) / kFragmentLines;
  }
  SB_INLINE static int64_t jobs(const ResidueCall& r) {
    return r.contraction.sizes[kBatches] * (groups(r, kA) + groups(r, kB));
  }

  SB_INLINE LineTeam(const ResidueCall& r, int64_t job) {
    const int64_t batch = long_quotient(job, groups(r, kA) + groups(r, kB));
    int64_t group = job - batch * (groups(r, kA) + groups(r, kB));
    role = group < groups(r, kA) ? kA : kB;
    group -= role * groups(r, kA);
    const int thread = thread_index();
    const bool along = r.contraction.along >> role & 1;
    step = along ? 1 : kFragmentLines;
    member = along ? thread % kSize : thread / kFragmentLines;
    const int64_t index =
        group * kFragmentLines + (along ? thread / kSize : thread % kFragmentLines);
    leads = member == 0 && index < r.size(role);
    terms = r.terms(role, batch, lesser(index, r.size(role) - 1));
    line = &r.line(role, batch, lesser(index, r.size(role) - 1));
  }

  template <class Visit>
  SB_INLINE void for_each_element(const Contraction& p, Visit visit) const {
#pragma unroll 1
    for (int64_t k = member; k < terms.end; k += kChunk * kSize) {
      double x[kChunk];
      gather(p, role, terms, k, kSize, x);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) visit(x[i]);
    }
  }

  // Only the leader gets the result.
  template <class Combine>
  SB_INLINE double join(double x, Combine combine) const {
    return combined(x, thread_index(), step, leads ? kSize : 0, combine);
  }

  Role role;
  int step, member;
  bool leads;
  Terms terms;
  MeasuredLine* line;
};

struct Plus {
  SB_INLINE double operator()(double a, double b) const { return a + b; }
};

SB_INLINE double dropped_by(double x, double scale) {
  return abs(x * scale - round_to_integer(x * scale));
}

SB_KERNEL_OF(kThreads, 4, measure_all_lines, ResidueCall, r) {
  for (int64_t job = block_index(); job < LineTeam::jobs(r); job += block_count()) {
    const LineTeam team(r, job);
    double squares = 0, largest = 0;
    team.for_each_element(r.contraction, [&](double x) {
      squares = fma(x, x, squares), largest = max(largest, abs(x));
    });
    squares = team.join(squares, Plus());
    largest = team.join(largest, [](double a, double b) { return max(a, b); });
    if (team.leads) team.line->squares = squares, team.line->largest = largest;
  }
}

// Each block finds one output's chances of staying undecided.
SB_KERNEL_OF(kThreads, 2, sample_outputs, ResidueCall, r) {
  const Contraction& p = r.contraction;
  const int sample = block_index();
  const int64_t batch = sampled_line(sample, p.sizes[kBatches]);
  const int64_t indices[2] = {sampled_line(sample % kSampledLines, r.size(kA)),
                              sampled_line(kSampledLines + sample / kSampledLines, r.size(kB))};
  const MeasuredLine lines[2] = {r.line(kA, batch, indices[kA]), r.line(kB, batch, indices[kB])};
  const Terms terms[2] = {r.terms(kA, batch, indices[kA]), r.terms(kB, batch, indices[kB])};
  const auto total = [](double x) {
    return combined(x, 0, 1, thread_index() == 0 ? kThreads : 0, Plus());
  };
#pragma unroll 1
  for (int i = 0; i < kCandidates; ++i) {
    const double product = product_of_moduli(r.candidate(i)).hi;
    const double scales[2] = {r.scale(kA, lines[kA], product), r.scale(kB, lines[kB], product)};
    double sum = 0, dropped[2] = {};
#pragma unroll 1
    for (int64_t k = thread_index(); k < p.sizes[kTerms]; k += kChunk * kThreads) {
      double x[kChunk], y[kChunk];
      gather(p, kA, terms[kA], k, kThreads, x), gather(p, kB, terms[kB], k, kThreads, y);
#pragma unroll
      for (int j = 0; j < kChunk; ++j) {
        sum = fma(x[j], y[j], sum);
        dropped[kA] += dropped_by(x[j], scales[kA]), dropped[kB] += dropped_by(y[j], scales[kB]);
      }
    }
    sum = total(sum);
    ScaledLine<double> scaled[2];
    bool suits = true;
#pragma unroll
    for (int role = 0; role < 2; ++role) {
      const MeasuredLine& line = lines[role];
      scaled[role] = scaled_line(scales[role], line.squares, line.largest, total(dropped[role]));
      suits &= suits_residues(line.squares, line.largest);
    }
    if (thread_index() != 0) continue;
    const int precision = format_of(p.dtype(kOut)).precision;
    r.choice->chances[sample][i] =
        suits ? chance_undecided(sum, precision, product, scaled[kA], scaled[kB]) : 1;
  }
}

// One block. Costs are shares of the time in float64, from peak rates: no bit depends on them.
SB_KERNEL_OF(kThreads, 1, choose_moduli, ResidueCall, r) {
  constexpr double kPerModulus = 0.005, kWorthPaying = 0.7, kTileOutputs = 128 * 64;
  const int thread = thread_index();
  if (thread < kCandidates) {
    double chances = 0;
    for (int sample = 0; sample < kSamples; ++sample) chances += r.choice->chances[sample][thread];
    const double undecided = chances / kSamples * kTileOutputs;
    shares[thread] = r.candidate(thread) * kPerModulus + undecided / r.most_undecided;
  }
  sync_block();
  int best = 0;
  for (int i = 1; i < kCandidates; ++i) best = shares[i] < shares[best] ? i : best;
  const int count = r.is_forced || shares[best] < kWorthPaying ? r.candidate(best) : 0;
  if (thread < count) r.choice->weights[thread] = weight_of(thread, count);
  if (thread != 0) return;
  r.choice->is_left = count == 0, r.choice->count = count;
  r.choice->product = product_of_moduli(count);
}

SB_KERNEL_OF(kThreads, 4, scale_all_lines, ResidueCall, r) {
  if (r.choice->count == 0) return;
  for (int64_t job = block_index(); job < LineTeam::jobs(r); job += block_count()) {
    const LineTeam team(r, job);
    MeasuredLine& line = *team.line;
    const double scale = r.scale(team.role, line, r.choice->product.hi);
    double dropped = 0;
    team.for_each_element(r.contraction, [&](double x) { dropped += dropped_by(x, scale); });
    dropped = team.join(dropped, Plus());
    if (!team.leads) continue;
    line.scale = scale, line.scaled = scaled_line(scale, line.squares, line.largest, dropped);
    if (!suits_residues(line.squares, line.largest)) line.scaled.unscale = not_a_number();
  }
}

}  // namespace samebits
