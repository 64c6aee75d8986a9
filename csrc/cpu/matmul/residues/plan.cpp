#include "cpu/matmul/residues/plan.h"

#include "cpu/matmul/residues/rebuild.h"
#include "cpu/parallel.h"

namespace samebits {
namespace {

// Rough cycles of one core with AMX. They follow the shares that a prototype of this tier took at
// 2048^3 on Emerald Rapids, and instruction counts where it had none. No bit depends on them.
constexpr double kRoughTerm = 1 / 14.0, kCarefulTerm = 1 / 4.0, kWidening = 0.5;  // in doubles
constexpr double kByteTerm = 1 / 440.0;                       // for each modulus
constexpr double kReducing = 0.15, kRebuilding = 0.4;         // for each output and modulus
constexpr double kRoughRounding = 1.5, kCarefulRounding = 5;  // for each output
constexpr double kResidue = 0.25;                             // for each float and modulus
constexpr double kReading = 0.4, kGathering = 1.5;            // for each element
constexpr double kSampling = 150;                             // for each term
constexpr double kRegion = 10'000;                            // to start and join the threads
// For each term of an undecided output. One that lies apart misses the cache, whatever the vectors.
constexpr double kSettlingRun = 1.5, kSettlingApart = 15;
// Residues must promise to take less than this share of the time.
constexpr double kCaution = 0.9;

constexpr int64_t kPanelBytes = 1 << 19;  // of one plane: two fit in half a second-level cache
constexpr int64_t kWidestPanel = 256, kMostHeld = 2048, kLongestSpan = 1 << 14;

// The size of the fewest equal parts that are no longer than `longest`, in multiples of `unit`.
int64_t even_part(int64_t size, int64_t longest, int64_t unit) {
  longest = std::max(longest / unit * unit, unit);
  return round_up(ceil_div(size, ceil_div(size, longest)), unit);
}

// A few rows and columns, whose products stand for all the outputs.
class Sample {
 public:
  Sample(const MatrixProduct& product, const Offsets& origin)
      : length_(product.sums.length),
        precision_(format_of(product.sums.finish.dtype).precision),
        values_(2 * kLines * length_) {
    for (int role : {kA, kB}) read(Factor(product, role), origin[role]);
    for (int j = 0; j < kLines; j += kLanes) {
      Doubles sums[kLines];
      std::fill_n(sums, kLines, 0.0);
      for (int64_t k = 0; k < length_; ++k) {
        const Doubles y = Doubles::load(term(k) + kLines + j);
#pragma GCC unroll 8
        for (int i = 0; i < kLines; ++i) sums[i] = mul_add(Doubles(term(k)[i]), y, sums[i]);
      }
      for (int i = 0; i < kLines; ++i) sums[i].store(sums_[i] + j);
    }
    for (int i = 0; i < 2 * kLines; i += kLanes) {
      Doubles squares = 0.0, size = 0.0;
      for (int64_t k = 0; k < length_; ++k) {
        const Doubles x = Doubles::load(term(k) + i);
        squares = mul_add(x, x, squares), size = max(size, abs(x));
      }
      squares.store(squares_ + i), size.store(sizes_ + i);
    }
  }

  bool is_suitable() const {
    for (int i = 0; i < 2 * kLines; ++i) {
      if (!suits_residues(squares_[i], sizes_[i])) return false;
    }
    return true;
  }

  double share_undecided(int moduli) const {
    const double product = product_of_moduli(moduli).hi, limit = norm_limit(product, length_);
    double scales[2 * kLines];
    for (int i = 0; i < 2 * kLines; ++i) scales[i] = scale_for<double>(squares_[i], limit);
    constexpr int kVectors = 2 * kLines / kLanes;
    Doubles lost[kVectors];
    std::fill_n(lost, kVectors, 0.0);
    for (int64_t k = 0; k < length_; ++k) {
      for (int v = 0; v < kVectors; ++v) {
        const Doubles x = Doubles::load(term(k) + v * kLanes) * Doubles::load(scales + v * kLanes);
        lost[v] += abs(x - round_to_integer(x));
      }
    }
    ScaledLine<double> lines[2 * kLines];
    for (int i = 0; i < 2 * kLines; ++i) {
      lines[i] = scaled_line(scales[i], squares_[i], sizes_[i], lost[i / kLanes][i % kLanes]);
    }
    double total = 0;
    for (int i = 0; i < kLines; ++i) {
      for (int j = 0; j < kLines; ++j) {
        total += chance_undecided(sums_[i][j], precision_, product, lines[i], lines[kLines + j]);
      }
    }
    return total / (kLines * kLines);
  }

 private:
  static constexpr int kLines = kSampledLines;

  // One term of each row, and then of each column.
  double* term(int64_t k) const { return &values_[2 * kLines * k]; }

  void read(const Factor& factor, int64_t origin) {
    int64_t starts[kLines];
    for (int i = 0; i < kLines; ++i) {
      const int64_t line = sampled_line(factor.role * kLines + i, factor.lines.size());
      starts[i] = origin + Cursor(factor.lines, line).at()[factor.role];
    }
    const int64_t step = factor.terms[0].step[factor.role];
    double* to = term(0) + factor.role * kLines;
    with_stored(factor.matrix.dtype, [&](auto stored) {
      for_each_run(factor.terms, 0, length_, length_, [&](const Offsets& at, int64_t run) {
        const auto* from = factor.matrix.as<decltype(stored)>() + at[factor.role];
        for (int64_t k = 0; k < run; ++k, to += 2 * kLines) {
          for (int i = 0; i < kLines; ++i) to[i] = value_of(from[starts[i] + k * step]);
        }
      });
    });
  }

  int64_t length_;
  int precision_;
  Scratch<double> values_;
  double sums_[kLines][kLines], squares_[2 * kLines], sizes_[2 * kLines];
};

}  // namespace

Costs::Costs(const MatrixProduct& product, int threads, int64_t memory)
    : product_(product),
      threads_(threads),
      memory_(memory),
      held_(product.rows.size() <= product.columns.size() ? kA : kB),
      lines_{product.rows.size(), product.columns.size()},
      length_(product.sums.length) {}

Costs Costs::enlarged() const {
  Costs costs(product_, 1, int64_t{1} << 30);
  costs.lines_[kA] = costs.lines_[kB] = costs.length_ = 2048;
  return costs;
}

BlockSizes Costs::blocks_within(int moduli, int64_t most_depth) const {
  const int64_t passing = lines_[kA + kB - held_], bytes = memory_ / moduli;
  const int64_t depth = even_part(length_, most_depth, kTileTerms);
  // Sums that take several blocks of terms keep their squares, so a span is then about as long as
  // a block. Otherwise each thread has the squares of one panel.
  const bool keeps_squares = depth < length_;
  const int64_t span = even_part(
      passing, keeps_squares ? std::max<int64_t>(1024, 128 * threads_) : kLongestSpan, kStripLines);
  const int64_t widest = std::clamp<int64_t>(std::min(kPanelBytes, bytes / (3 * threads_)) / depth,
                                             2 * kStripLines, kWidestPanel);
  const int64_t panels = round_up(ceil_div(span, widest / kStripLines * kStripLines), threads_);
  const int64_t panel = round_up(ceil_div(span, panels), kStripLines);
  const int64_t per_line = depth + (keeps_squares ? round_up(span, panel) : threads_ * panel);
  const int64_t room = std::min((bytes - threads_ * panel * depth) / per_line, kMostHeld);
  return {even_part(lines_[held_], room, kStripLines), panel, span, static_cast<int>(depth)};
}

BlockSizes Costs::blocks(int moduli) const {
  const BlockSizes deep = blocks_within(moduli, kMostDepth), shallow = blocks_within(moduli, 1024);
  return in_residues(moduli, deep) <= in_residues(moduli, shallow) ? deep : shallow;
}

double Costs::in_doubles() const {
  const double rows = lines_[kA], columns = lines_[kB], length = length_;
  const double per_output =
      product_.sums.suits_tier_one() ? length * kRoughTerm + 1 : length * kCarefulTerm + 4;
  return rows * columns * per_output + (rows + columns) * length * kWidening;
}

double Costs::worth_paying() const {
  return kCaution * in_doubles() - threads_ * (kSampling * length_ + kRegion);
}

double Costs::in_residues(int moduli, const BlockSizes& blocks) const {
  const auto reading = [&](int role) {
    const Factor factor(product_, role);
    const double runs = share_of_runs(factor.reads_along() ? factor.terms : factor.lines, role);
    return kReading + (1 - runs) * kGathering;
  };
  const auto packing = [&](int role) {
    const bool is_wide = product_.sums.operands[role].dtype == Dtype::float64;
    return reading(role) + moduli * kResidue * (is_wide ? 2 : moduli > 11 ? 1.3 : 1);
  };
  const int other = kA + kB - held_;
  const double held = round_up(lines_[held_], kStripLines);
  const double length = round_up(length_, kTileTerms), parts = ceil_div(length_, blocks.depth);
  const double held_blocks = ceil_div(lines_[held_], blocks.held);
  const double spans = ceil_div(lines_[other], blocks.span);
  // Threads that have no panel wait, which costs as much as work.
  const double passing = spans * round_up(blocks.span, threads_ * blocks.panel);
  // A narrow panel spends longer waiting for the block.
  const double byte_term = kByteTerm * std::max(1.0, 0.5 + 64.0 / blocks.panel);
  const bool is_rough =
      product_.sums.suits_tier_one() && share_of_runs(product_.columns, kOut) > 0.5;
  const double rounding = is_rough ? moduli * kRebuilding + kRoughRounding
                                   : 1.3 * moduli * kRebuilding + kCarefulRounding;
  return held * passing * (moduli * (length * byte_term + parts * kReducing) + rounding) +
         held * length * (reading(held_) + spans * packing(held_)) +
         passing * length * (reading(other) + held_blocks * packing(other)) +
         threads_ * 2 * kRegion * spans * held_blocks * parts;
}

double Costs::per_undecided() const {
  const Axes& terms = *product_.sums.reduced;
  const double runs = share_of_runs(terms, kA) * share_of_runs(terms, kB);
  return 200 + length_ * (runs * kSettlingRun + (1 - runs) * kSettlingApart);
}

double Costs::most_undecided() const {
  return in_doubles() / (per_undecided() * lines_[kA] * lines_[kB]);
}

bool Costs::may_pay() const {
  // Small products leave at the first test.
  return worth_paying() > 2 * kRegion * threads_ &&
         in_residues(usual_moduli(product_.sums.finish.dtype)) < worth_paying();
}

int Costs::choose_moduli(const Offsets& origin) const {
  const Sample sample(product_, origin);
  if (!sample.is_suitable()) return 0;
  const double settling = per_undecided() * lines_[kA] * lines_[kB];
  double least = kCaution * in_doubles();
  int best = 0;
  for (int moduli = kFewestModuli; moduli <= kMostModuli; ++moduli) {
    const double cost = in_residues(moduli);
    if (cost >= least) break;
    const double total = cost + sample.share_undecided(moduli) * settling;
    if (total < least) least = total, best = moduli;
    if (length_ > 1 << 16) check_interrupt();
  }
  return best;
}

}  // namespace samebits
