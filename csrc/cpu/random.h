// Fills tensors from the random streams that docs/random.md defines.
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

void draw(const Rows& rows, Stream stream, Distribution distribution, double a, double b);

// low + [0, span) modulo 2^64, for an integer dtype. A span of 0 stands for 2^64.
void draw_integers(const Rows& rows, uint64_t key, uint64_t low, uint64_t span);

void draw_permutation(int64_t* to, int64_t count, uint64_t key);

}  // namespace samebits
