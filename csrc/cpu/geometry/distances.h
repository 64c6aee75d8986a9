// Tier 1 of Euclidean distances and their gradient, which ops/reductions/distances.py defines.
#pragma once

#include "cpu/view.h"

namespace samebits {

// x is (batch, rows, width) and y (batch, columns, width), in float32, and neither is empty. The
// results are contiguous. One that is undecided is NaN, and these tell whether there is any.

// If `above_diagonal`, then y is x, there is one batch, and only those results are stored. The
// points and the result may be in float64 instead, for which this is tier 2.
bool estimate_distances(const View& x, const View& y, bool above_diagonal, char* out);

// The sum of weights[b, i, j] * (x[b, i, k] - y[b, j, k]) over j.
bool estimate_pulls(const View& x, const View& y, const View& weights, float* out);

}  // namespace samebits
