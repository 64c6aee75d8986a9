// Whether residues pay for a product, with how many moduli, and in which blocks.
#pragma once

#include "cpu/matmul/residues/places.h"

namespace samebits {

// The factor with fewer lines is held: a block of it is packed once, for all threads. The other
// passes by in panels, each of which one task packs, multiplies and rounds.
struct BlockSizes {
  int64_t held;   // the lines of a block,
  int64_t panel;  // of a panel,
  int64_t span;   // and of the panels that a block meets before the next is packed
  int depth;      // the terms of both
};

// Compares the time of residues with that of panels of doubles, for one matrix of a batch.
class Costs {
 public:
  // `memory` is the most bytes that planes and squares should take.
  Costs(const MatrixProduct& product, int threads, int64_t memory);

  // The same, as though the product were large enough for residues to pay.
  Costs enlarged() const;

  int held_role() const { return held_; }
  BlockSizes blocks(int moduli) const;

  // From the shape and the dtypes alone.
  bool may_pay() const;

  // The cheapest count of moduli for a sample of the outputs, or zero if doubles are cheaper.
  int choose_moduli(const Offsets& origin) const;

  // Beyond this share of undecided outputs, starting again in doubles is cheaper than going on.
  double most_undecided() const;

 private:
  double in_doubles() const;
  double worth_paying() const;
  double in_residues(int moduli) const { return in_residues(moduli, blocks(moduli)); }
  double in_residues(int moduli, const BlockSizes& blocks) const;
  double per_undecided() const;
  BlockSizes blocks_within(int moduli, int64_t most_depth) const;

  const MatrixProduct& product_;
  int threads_;
  int64_t memory_;
  int held_;
  int64_t lines_[2], length_;
};

}  // namespace samebits
