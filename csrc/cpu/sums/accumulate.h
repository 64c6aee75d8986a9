// Running sums that lose nothing: what one double cannot hold goes on to the next.
#pragma once

#include <vector>

#include "cpu/view.h"

namespace samebits {

// What the planes could not hold of the term for one place.
struct Leftover {
  int64_t place;
  double value;
};

// Adds element i of the 1-D `terms` at place `first + i` of the planes, or at `places[i]` if those
// are given. The real sum over the planes and the leftovers grows by exactly the term. Infinities
// and NaN stay in the first plane, where they add up as in IEEE 754.
std::vector<Leftover> accumulate(const std::vector<double*>& planes, const View& terms,
                                 int64_t first, const int64_t* places);

// Writes each column's sum over `divisor`, rounded once to a dtype narrower than float64, and gives
// the columns where it did not, because a double could not hold their running sum.
std::vector<int64_t> round_columns(const View& rows, int64_t divisor, const View& out);

constexpr int64_t kLargestDivisor = int64_t{1} << 28;

}  // namespace samebits
