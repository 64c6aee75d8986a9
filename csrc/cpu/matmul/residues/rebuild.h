// From the residues of some outputs to their results.
#pragma once

#include "cpu/matmul/residues/pack.h"

namespace samebits {

// What the first `count` moduli need for rebuilding.
struct Moduli {
  int count;
  DoubleDouble<double> product;
  Weight weights[kMostModuli];

  static const Moduli& first(int count);
};

// The outputs of some rows and columns. Each pair of strips has one square for each modulus.
struct Residues {
  const Moduli& moduli;
  Range lines[2];  // by role
  const Strip* strips[2];
  const uint32_t* squares;
  bool rows_are_outer;
};

// Writes the results, and takes the undecided ones through the later tiers. If there are more than
// `most_undecided`, it returns false instead, and may have written anything.
bool write_results(const MatrixProduct& product, const Offsets& origin, const Residues& residues,
                   int64_t most_undecided);

}  // namespace samebits
