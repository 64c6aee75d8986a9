// Exact running totals.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

// For each of the `lines`, writes to `out` every partial sum of `x` along the axis `along`.
void running_totals(Operand x, Operand out, Axes& lines, const Axis& along);

}  // namespace samebits
