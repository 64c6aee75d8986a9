// Widens blocks of a matrix of any layout into panels, and measures its lines on the way.
#pragma once

#include "cpu/matmul/panels.h"
#include "cpu/sums/axes.h"

namespace samebits {

// Where consecutive rows, columns or terms lie in one tensor. The last is repeated past the end,
// so that edges need no special case: it only adds outputs that are ignored, and to norms.
class Table {
 public:
  static constexpr int kLookAhead = kPanelColumns > 8 ? kPanelColumns : 8;
  static constexpr int kCapacity = kBlocking.tile_size + kPanelColumns + kLookAhead + kLanes;

  void fill(const Axes& axes, int role, int64_t begin, int count);

  int64_t operator[](int i) const { return offsets_[i]; }
  // Whether the vector that starts at i, a multiple of kLanes, is contiguous.
  bool is_run(int i) const { return runs_[i / kLanes]; }
  // Whether reading along this table makes better use of the cache than along the other.
  bool is_denser_than(const Table& other) const {
    return run_share_ != other.run_share_ ? run_share_ > other.run_share_ : step_ < other.step_;
  }

  template <class S>
  SB_INLINE Doubles load(const S* origin, int i) const {
    if (is_run(i)) return load_doubles(origin + offsets_[i]);
    return make_doubles([&](int lane) SB_LAMBDA { return value_of(origin[offsets_[i + lane]]); });
  }

 private:
  int64_t offsets_[kCapacity];
  bool runs_[kCapacity / kLanes];
  int run_share_;  // in quarters
  int64_t step_;
};

// Some lines (rows or columns) of a matrix, and some terms of each.
struct Block {
  Operand matrix;
  int64_t origin;
  const Table& lines;
  int first_line, line_count;  // whole vectors
  const Table& terms;
  int depth;  // whole vectors
};

// These write panels that start with the block's first line, and set squares[line] to the sum of
// the squares of that line's terms.
void pack_rows(const Block& block, double* panels, double* squares);
void pack_columns(const Block& block, double* panels, double* squares);

// Lowers quanta[line] to a power of two that divides each finite term of that line.
void find_quanta(const Block& block, double* quanta);

}  // namespace samebits
