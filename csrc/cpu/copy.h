// Copies between strided tensors of float dtypes.
#pragma once

#include "cpu/sums/access.h"
#include "cpu/sums/axes.h"

namespace samebits {

// The axes have the steps of `to` for kOut, and those of `from` for kBias. It ignores the others.
void copy_strided(const Operand& to, const Operand& from, const Axes& axes);

}  // namespace samebits
