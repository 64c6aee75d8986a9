// Matrix products from products of bytes, in place of panels of doubles where that is faster.
#pragma once

#include <atomic>

#include "cpu/matmul/gemm.h"
#include "cpu/matmul/residues/tiles.h"

namespace samebits {

struct ResidueSettings {
  std::atomic<TileKernel> kernel{nullptr};  // without one, the tier is off
  std::atomic<bool> takes_any_size{false};

  // For tests.
  std::atomic<int> moduli{0};      // if not zero: this many, however few outputs they decide
  std::atomic<int64_t> memory{0};  // if not zero: the bytes that a product may use
  Counter outputs;                 // those that this tier wrote, or settled one by one
  std::atomic<int> last_moduli{0};
};

inline ResidueSettings residue_settings;

// Writes every output, or returns false at once.
bool multiply_by_residues(const MatrixProduct& product);

// Writes the first matrix of the batch, whatever the settings and the cost.
void multiply_with_moduli(const MatrixProduct& product, TileKernel kernel, int moduli);

}  // namespace samebits
