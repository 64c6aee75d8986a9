// Measures the lines of a matrix of any layout, and packs their residues into planes.
#pragma once

#include "cpu/matmul/residues/bytes.h"
#include "cpu/matmul/residues/places.h"

namespace samebits {

// What is known of the lines of one strip. Those past the end of the matrix hold zeros.
struct alignas(64) Strip {
  using Row = double[kStripLines];
  Row scale, squares, size, lost;                     // as they are measured
  Row unscale, largest, norm, dropped, dropped_norm;  // once the last terms are packed

  SB_INLINE ScaledLine<Doubles> line(int i) const {
    return {unscale[i], largest[i], norm[i], dropped[i], dropped_norm[i]};
  }
  SB_INLINE ScaledLine<Doubles> lines_from(int i) const {
    const auto load = [i](const Row& row) SB_LAMBDA { return Doubles::load(row + i); };
    return {load(unscale), load(largest), load(norm), load(dropped), load(dropped_norm)};
  }
};

// One plane for each modulus.
struct Planes {
  uint32_t* data;
  int64_t step;

  // Planes start in different sets of the cache, since packing writes them all at once.
  static int64_t step_for(int64_t lines, int depth) {
    return ceil_div(lines, kStripLines) * strip_words(depth) + 3 * 16;
  }
};

// Chooses the scale of each line. Returns false if one does not suit residues.
bool measure_lines(const Factor& factor, int64_t origin, Range lines, double limit, Strip* strips);

// Each line's terms must be packed in order.
void pack_residues(const Factor& factor, int64_t origin, Range lines, Range terms, int moduli,
                   double limit, Strip* strips, Planes planes);

}  // namespace samebits
