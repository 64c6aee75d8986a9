// One call of a ufunc's inner loop, as NumPy makes it.
#pragma once

#include <stdint.h>

#include <atomic>

#include "cpu/view.h"

namespace samebits::numpy {

using Loop = void (*)(char** operands, const intptr_t* sizes, const intptr_t* steps, void* context);

// The inputs come before the output. Steps are in bytes, of either sign, and keep the alignment.
struct LoopCall {
  char** operands;
  const intptr_t *sizes, *steps;
  Loop stock;
  void* context;

  void run_stock() const { stock(operands, sizes, steps, context); }
};

// What an array holds: floats, or complex numbers as pairs of them.
struct Element {
  Dtype dtype;
  int parts;

  int64_t bytes() const { return parts * size_of(dtype); }
};

// Tells whether a run has got other values than stock NumPy would have given it. While it is on,
// functions are computed both ways. Any sum counts, since BLAS seldom has the exact one.
struct Audit {
  std::atomic<bool> is_on{false}, has_differed{false};

  bool is_undecided() const { return is_on.load(std::memory_order_relaxed) && !has_differed; }
};
inline Audit audit;

}  // namespace samebits::numpy
