// Products from left to right in float64 along one dimension, and their gradient.
#pragma once

#include "cpu/view.h"

namespace samebits {

// `out` has the sizes of x, or size 1 along `dim` for the whole product alone. A complex element is
// two numbers side by side, and the views leave that dimension out. No view is empty.
void running_product(const View& x, const View& out, int dim, bool is_complex);

// For real factors. All views have the same sizes.
void running_product_gradient(const View& grad, const View& x, const View& out, int dim);

}  // namespace samebits
