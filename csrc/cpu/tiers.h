// Lets tests force a tier, and benchmarks count how often each is reached.
#pragma once

#include <stdint.h>

#include <atomic>

namespace samebits {

// A sum that threads add to without fighting over one cache line.
class Counter {
 public:
  void operator+=(int64_t amount) {
    static std::atomic<unsigned> threads{0};
    thread_local const unsigned slot = threads++ % kSlots;
    slots_[slot].value.fetch_add(amount, std::memory_order_relaxed);
  }

  // Gives the sum, and starts again from zero.
  int64_t take() {
    int64_t sum = 0;
    for (Slot& slot : slots_) sum += slot.value.exchange(0);
    return sum;
  }

 private:
  static constexpr unsigned kSlots = 64;
  struct alignas(128) Slot {
    std::atomic<int64_t> value{0};
  };
  Slot slots_[kSlots];
};

// Tier 1 estimates in double, tier 2 in double-double, and tier 3 is exact.
struct Tiers {
  std::atomic<int> first{1};  // tiers before this one decide nothing
  Counter outputs;            // results asked for
  Counter to_second;          // those that tier 1 left undecided
  Counter to_third;           // those that tier 2 left undecided
};

inline Tiers tiers;

// Adds to the counters once, at the end of a task: an atomic addition waits for all earlier stores.
struct Tally {
  int64_t outputs = 0, to_second = 0, to_third = 0;

  ~Tally() {
    if (outputs != 0) tiers.outputs += outputs;
    if (to_second != 0) tiers.to_second += to_second;
    if (to_third != 0) tiers.to_third += to_third;
  }
};

}  // namespace samebits
