// Lets tests force a tier, and benchmarks count how often each is reached.
#pragma once

#include <stdint.h>

#include <atomic>

namespace samebits {

// Tier 1 estimates in double, tier 2 in double-double, and tier 3 is exact.
struct Tiers {
  std::atomic<int> first{1};          // tiers before this one decide nothing
  std::atomic<int64_t> outputs{0};    // results asked for
  std::atomic<int64_t> to_second{0};  // those that tier 1 left undecided
  std::atomic<int64_t> to_third{0};   // those that tier 2 left undecided
};

inline Tiers tiers;

}  // namespace samebits
