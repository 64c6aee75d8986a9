// Settles outputs of a matrix product from the few factors that are infinite or NaN.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

// The first terms at which one row or column is not finite.
class UnboundedFactors {
 public:
  // Reads the line of the operand `role` that starts at this offset.
  UnboundedFactors(const Sums& sums, int role, int64_t start) {
    Cursor cursor(*sums.reduced, 0);
    for (int64_t k = 0; k < sums.length && is_complete_; ++k, cursor.advance(1)) {
      if (is_finite(sums.operands[role].get(start + cursor.at()[role]))) continue;
      is_complete_ = count_ < kMost;
      if (is_complete_) terms_[count_++] = cursor.at();
    }
  }

  // Whether the line has no others.
  bool is_complete() const { return is_complete_; }

  // The sum of those terms that are present in the output at `first`.
  double sum(const Sums& sums, const Offsets& first) const {
    const char* present = sums.operands[kPresent].data;
    double total = 0;
    for (int i = 0; i < count_ && total == total; ++i) {
      const Offsets at = first.advanced(terms_[i]);
      if (present && !present[at[kPresent]]) continue;
      total += sums.operands[kA].get(at[kA]) * sums.operands[kB].get(at[kB]);
    }
    return total;
  }

 private:
  static constexpr int kMost = 8;

  int count_ = 0;
  bool is_complete_ = true;
  Offsets terms_[kMost];
};

// Writes the output at `at` if these factors decide it. One NaN does, but an infinity only once
// all the others are known. A term that is in both lines counts twice, which changes nothing.
inline bool settle_unbounded(const Sums& sums, const Offsets& at, const UnboundedFactors& row,
                             const UnboundedFactors& column) {
  const double sum = row.sum(sums, at) + column.sum(sums, at);
  if (sum == 0 || (sum == sum && !(row.is_complete() && column.is_complete()))) return false;
  const double bias = sums.finish.beta != 0 ? sums.operands[kBias].get(at[kBias]) : 0;
  const double result = unbounded_result(sums.finish, sum, bias);
  sums.operands[kOut].set(at[kOut], result);
  return true;
}

}  // namespace samebits
