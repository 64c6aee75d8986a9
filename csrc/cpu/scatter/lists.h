// Sums over lists of rows, one list for each slice of the result.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

// List i has the terms [starts[i], starts[i + 1]), and goes to the slice destinations[i].
struct Lists {
  const int64_t *destinations, *starts;
  const int64_t* offsets[2];  // of each term, from a and b
  int64_t count;
  Offsets step;             // from one slice to the next
  int64_t source_size = 0;  // in elements, if the terms may lie anywhere in it
};

// Writes the outputs [begin, end) of each list's slice.
void settle_lists(Sums sums, const Axes& slice, const Lists& lists, int64_t begin, int64_t end,
                  Tally& tally);

}  // namespace samebits
