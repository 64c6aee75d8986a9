// Adds terms to one plane of running sums, and keeps what it cannot hold of each.
#pragma once

#include "arithmetic/absorb.h"
#include "cuda/formulas/elements.h"
#include "cuda/thread.h"

namespace samebits {

struct Absorption {
  double* plane;
  double* rests;  // may be the terms
  char* terms;
  int64_t stride, count, dtype;
  const int64_t* places;  // in rising order, or null for 0, 1, 2 and so on
};

// The thread of the first term at a place adds all the terms there, in order.
SB_KERNEL(accumulate, Absorption, p) {
  int64_t i = block_index() * block_size() + thread_index();
  if (i >= p.count) return;
  const int64_t place = p.places ? p.places[i] : i;
  if (p.places && i > 0 && p.places[i - 1] == place) return;
  const auto dtype = static_cast<Dtype>(p.dtype);
  double sum = p.plane[place];
  do {
    uint64_t bits;
    formulas::load_bits<1>(p.terms, i * p.stride, dtype, &bits);
    p.rests[i] = absorb(sum, formulas::decode<double>(bits, dtype));
  } while (p.places && ++i < p.count && p.places[i] == place);
  p.plane[place] = sum;
}

}  // namespace samebits
