// Products of bytes on a matrix unit: all that the residue tier knows of the hardware.
#pragma once

#include <stdint.h>

namespace samebits {

// A tile holds 64 terms of 16 lines, as 16 by 16 words. Byte j of a word is the term 16j + c. In a
// tile of rows that word is at [line][c], and in a tile of columns at [c][line].
constexpr int kTileLines = 16, kTileTerms = 64, kTileWords = 256;

// A strip is 32 lines: for each 64 terms in turn, the tiles of its two halves. A plane holds the
// strips of one modulus, one after another.
constexpr int kStripLines = 2 * kTileLines;
constexpr int kMostDepth = 4096;

constexpr int64_t strip_words(int depth) { return kStripLines * depth / 4; }

// A square holds the residues of a strip times a strip, each plus 128. That of row 4g + j and
// column c is byte j of the word 32g + c.
constexpr int kSquareWords = kStripLines * kStripLines / 4;

// One modulus. Each strip of the outer plane meets all of the inner, which stays in the cache.
struct PlaneProduct {
  const uint32_t *outer, *inner;
  const uint32_t* next_inner;  // to be prefetched
  int outer_strips, inner_strips;
  bool outer_has_rows;
  int depth;  // whole tiles
  int modulus;
  uint32_t* squares;  // in that order
  int64_t square_step;
  bool adds;  // to what the squares hold
};

using TileKernel = void (*)(const PlaneProduct&);

// Follows AMX's instructions in plain C++.
void multiply_on_model(const PlaneProduct& product);

// Null if this build has none. It may run only once `request_amx` has succeeded.
TileKernel amx_kernel();

// Whether the processor has AMX, and the system lends its registers to this process. All threads
// and forked children share that permission.
bool request_amx();

}  // namespace samebits
