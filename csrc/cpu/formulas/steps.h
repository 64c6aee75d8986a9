// Runs one step of a program on one block.
#pragma once

#include "cpu/formulas/program.h"
#include "cpu/tiers.h"

namespace samebits {

// The block has `rows` rows of `length` values. Functions, Opcode::narrow and the fma of floats
// round straight to `dtype`. `out` may be one of the sources, but not in a row step or an
// expansion.
template <class T>
void run_step(const Step& step, const T* a, const T* b, const T* c, T* out, int64_t rows,
              int64_t length, Dtype dtype, Tally& tally);

}  // namespace samebits
