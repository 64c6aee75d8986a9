// Where the lines and terms of a matrix product lie.
#pragma once

#include "cpu/matmul/gemm.h"
#include "cpu/matmul/residues/tiles.h"
#include "cpu/scratch.h"

namespace samebits {

// The offsets of a range of rows, columns or terms in one tensor. The last is repeated past the
// end, as far as prefetches look.
class Places {
 public:
  static constexpr int kRun = kTileLines;

  Places(const Axes& axes, int role, Range range)
      : count_(static_cast<int>(range.count)),
        offsets_(count_ + kPadding),
        runs_((count_ + kPadding) / kRun) {
    int64_t* to = offsets_.data();
    const int64_t step = axes[0].step[role];
    for_each_run(axes, range.first, range.end(), count_, [&](const Offsets& at, int64_t run) {
      for (int64_t i = 0; i < run; ++i) *to++ = at[role] + i * step;
    });
    std::fill_n(to, kPadding, to[-1]);
    for (int i = 0; i + kRun <= count_ + kPadding; i += kRun) {
      bool is_run = true;
      for (int j = 1; j < kRun; ++j) is_run &= offsets_[i + j] == offsets_[i] + j;
      runs_[i / kRun] = is_run;
    }
  }

  int count() const { return count_; }
  int64_t operator[](int i) const { return offsets_[i]; }
  // Whether the group of kRun that holds i exists whole, and is contiguous.
  bool is_run(int i) const { return runs_[i / kRun]; }

 private:
  static constexpr int kPadding = 2 * kTileTerms;

  int count_;
  Scratch<int64_t> offsets_;
  Scratch<bool> runs_;
};

// Roughly the share of such groups that are contiguous.
inline double share_of_runs(const Axes& axes, int role) {
  if (axes[0].step[role] != 1) return 0;
  const int64_t size = axes[0].size;
  if (axes.count() == 1 || size % Places::kRun == 0) return 1;
  return std::max(0.0, 1 - (Places::kRun - 1.0) / static_cast<double>(size));
}

// The rows of a, or the columns of b.
struct Factor {
  Factor(const MatrixProduct& product, int role)
      : role(role),
        matrix(product.sums.operands[role]),
        lines(role == kA ? product.rows : product.columns),
        terms(*product.sums.reduced) {}

  // Whether vectors are better read along the lines than across them.
  bool reads_along() const {
    const double along = share_of_runs(terms, role), across = share_of_runs(lines, role);
    return along != across ? along > across : terms[0].step[role] <= lines[0].step[role];
  }

  int role;
  Operand matrix;
  const Axes &lines, &terms;
};

}  // namespace samebits
