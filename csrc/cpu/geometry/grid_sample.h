// grid_sample and its gradients for float32, with the bits of ops/spatial/grid_sample.py.
#pragma once

#include "cpu/view.h"

namespace samebits {

enum class Interpolation { linear, nearest, cubic };
enum class Padding { zeros, border, reflection };

struct Sampling {
  View x;       // (batch, channels, *sizes)
  View points;  // (batch, points, dims)
  Interpolation interpolation;
  Padding padding;
  bool aligned;
};

// Results are contiguous, and `grad` is (batch, channels, points). Nothing is empty. These have no
// third tier: they give false, and leave the result unfinished, where a sum would need it.
bool sample_grid(const Sampling& sampling, float* out);
bool input_gradient(const Sampling& sampling, const View& grad, float* out);
bool grid_gradient(const Sampling& sampling, const View& grad, float* out);

}  // namespace samebits
