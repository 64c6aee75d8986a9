// Products of matrices whose rows, columns and terms each run over any strided axes.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

// Only a moves along the rows, and only b along the columns. There is no tensor of divisors.
struct MatrixProduct {
  Sums sums;
  Axes rows, columns, batches;
};

// Consecutive rows, columns, terms or batches.
struct Range {
  int64_t first, count;

  int64_t end() const { return first + count; }
  // The part that starts `offset` in, and is no longer than `longest`.
  Range part(int64_t offset, int64_t longest) const {
    return {first + offset, std::min(longest, count - offset)};
  }
};

void multiply(const MatrixProduct& product);

// Writes these outputs, with panels of doubles.
void multiply_in_doubles(const MatrixProduct& product, Range batches, Range rows, Range columns);

// Whether multiply_few_rows can take so many rows times the operand `matrix`, with these columns.
bool suits_few_rows(const Sums& sums, int64_t rows, const Axis& columns, int matrix);
void multiply_few_rows(const MatrixProduct& product);

}  // namespace samebits
