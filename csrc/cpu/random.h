// Fills tensors from the Philox streams that docs/random.md defines.
#pragma once

#include "arithmetic/distributions.h"
#include "cpu/view.h"

namespace samebits {

// Contiguous memory, in rows that each take consecutive positions of a stream.
struct Rows {
  char* data;
  Dtype dtype;
  int64_t count, length;
  const int64_t* starts;  // the position of each row's first element
};

void draw(const Rows& rows, Stream stream, Distribution distribution, double p);

// For each pair of a key and a counter in `pairs`, `length` blocks of stream 0 from that counter
// on.
void philox_blocks(const uint64_t* pairs, int64_t count, int64_t length, uint64_t* halves);

}  // namespace samebits
