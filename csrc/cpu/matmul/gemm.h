// Products of matrices whose rows, columns and terms each run over any strided axes.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

// Only a moves along the rows, and only b along the columns. There is no tensor of divisors.
struct MatrixProduct {
  Sums sums;
  Axes rows, columns, batches;
};

void multiply(const MatrixProduct& product);

// Whether multiply_few_rows can take so many rows times the operand `matrix`, with these columns.
bool suits_few_rows(const Sums& sums, int64_t rows, const Axis& columns, int matrix);
void multiply_few_rows(const MatrixProduct& product);

}  // namespace samebits
