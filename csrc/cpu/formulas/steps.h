// Runs one step of a program on one block.
#pragma once

#include "arithmetic/steps.h"
#include "cpu/formulas/program.h"
#include "cpu/tiers.h"
#include "cpu/vector.h"

namespace samebits {

// `rows` rows of `length` values: one row after another, or as the columns of columns.h.
struct BlockShape {
  int64_t rows, length;
  bool in_columns;
  unsigned uniform;  // bit k is set if all values of source k are equal
};

// Whether a step reads only the first kBriefBytes of a uniform source, given the dtype below.
template <class T>
constexpr bool reads_briefly(Opcode opcode, Dtype dtype) {
#define SB_IS(name, sources) opcode == Opcode::name ||
  return SB_PLAIN_OPCODES(SB_IS)(opcode == Opcode::fma &&
                                 (sizeof(T) == 8 || dtype == Dtype::float32));
#undef SB_IS
}
constexpr int kBriefBytes = 4 * sizeof(Floats);

// Functions, Opcode::narrow and the fma of floats round straight to `dtype`. `out` may be one of
// the sources, but not in a row step or an expansion.
template <class T>
void run_step(const Step& step, const T* a, const T* b, const T* c, T* out, BlockShape block,
              Dtype dtype, Tally& tally);

// The steps total = fma(total, x, coefficients[k]) from `start`, without a trip to memory between
// them. `out` may be one of the sources.
template <class T>
void run_horner(const T* start, const T* x, const T* coefficients, int degree, T* out,
                int64_t count);

constexpr bool runs_by_rows(Opcode opcode) {
  return opcode == Opcode::subtract || opcode == Opcode::multiply || opcode == Opcode::divide;
}

// Such a step, whose second source has one value for each row. `out` may be either source.
template <class T>
void run_by_rows(Opcode opcode, const T* a, const T* b, T* out, int64_t rows, int64_t length);

}  // namespace samebits
