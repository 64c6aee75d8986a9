// Fourier transforms of tensors, a dimension after the other, in float64 until the last.
#pragma once

#include "cpu/fourier/plan.h"
#include "cpu/view.h"

namespace samebits {

// Python passes these numbers: see primitives/fourier.py.
enum class FourierKind : int32_t { forward, backward, from_real, to_real };

struct FourierPass {
  FourierKind kind;
  int dim;
  int64_t length;  // of the signal
  std::shared_ptr<const FourierPlan> plan;
};

// A complex element is two numbers side by side, and the views leave that dimension out. `out` is
// new and not empty. Where it has room for all of a real signal's spectrum, it gets all.
void fourier_transform(const std::vector<FourierPass>& passes, const View& x, const View& out,
                       double divisor);

}  // namespace samebits
