// What a matrix unit must pass before its first use.
#pragma once

#include "cpu/matmul/residues/tiles.h"

namespace samebits {

// Whether the kernel gives the model's residues, and the whole tier on it gives the bits of
// doubles.
bool passes_self_test(TileKernel kernel);

}  // namespace samebits
