#pragma once

#include "python/tensor.h"

namespace samebits {

// `run_program` of primitives/backend.py: gives the results, or a cpu.Declined.
nb::object run_on_cpu(nb::bytes code, nb::tuple operands, nb::handle dtypes, nb::handle outs,
                      nb::handle dim, bool wide);

// The members of cpu.Declined. These references are never given back.
inline struct Declined {
  nb::handle elsewhere, mixed, integers;
} declined;

// Gives `view` the sizes of a shape that it broadcasts to.
void expand_to(View& view, const Shape& shape);

}  // namespace samebits
