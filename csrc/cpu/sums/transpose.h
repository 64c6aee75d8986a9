// Exchanges lanes between vectors.
#pragma once

#include "arithmetic/compensated.h"
#include "cpu/sums/access.h"

namespace samebits {

// Cuts x and y into blocks of kBlock lanes, and alternates their even blocks, or their odd ones.
template <int kBlock, int kOdd, class V, int... kLane>
SB_INLINE V interleave(V x, V y, std::integer_sequence<int, kLane...>) {
#define SB_SOURCE_LANES (kLane & kBlock ? V::size + kLane - kBlock : kLane) + kOdd* kBlock...
#ifdef __clang__
  return V::of(__builtin_shufflevector(x.raw, y.raw, SB_SOURCE_LANES));
#else
  return V::of(__builtin_shuffle(x.raw, y.raw, typename V::Mask::Raw{SB_SOURCE_LANES}));
#endif
#undef SB_SOURCE_LANES
}
template <int kBlock, int kOdd, class V>
SB_INLINE V interleave(V x, V y) {
  return interleave<kBlock, kOdd>(x, y, std::make_integer_sequence<int, V::size>());
}

template <int kBlock = 1, class V>
SB_INLINE void transpose(V (&rows)[V::size]) {
  if constexpr (kBlock < V::size) {
#pragma GCC unroll 16
    for (int i = 0; i < V::size; ++i) {
      if (i & kBlock) continue;
      const V x = rows[i], y = rows[i + kBlock];
      rows[i] = interleave<kBlock, 0>(x, y);
      rows[i + kBlock] = interleave<kBlock, 1>(x, y);
    }
    transpose<2 * kBlock>(rows);
  }
}

// The additions that a lane goes through in the sums below.
constexpr int kLaneSumDepth = 3;

// Lane i of the result is the sum of the lanes of rows[i]. The rows are overwritten.
template <int kBlock = 1>
SB_INLINE Doubles lane_sums(Doubles (&rows)[kLanes]) {
  if constexpr (kBlock < kLanes) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; i += 2 * kBlock) {
      const Doubles x = rows[i], y = rows[i + kBlock];
      rows[i] = interleave<kBlock, 0>(x, y) + interleave<kBlock, 1>(x, y);
    }
    return lane_sums<2 * kBlock>(rows);
  }
  return rows[0];
}

template <int kBlock = 1>
SB_INLINE double lane_sum(Doubles x) {
  if constexpr (kBlock < kLanes) return lane_sum<2 * kBlock>(x + interleave<kBlock, 1>(x, x));
  return x[0];
}

// The sum of the lanes.
template <int kBlock = 1>
SB_INLINE Compensated<double> merged(Compensated<Doubles> x) {
  if constexpr (kBlock < kLanes) {
    const auto partner = [](Doubles v) SB_LAMBDA { return interleave<kBlock, 1>(v, v); };
    x.add({partner(x.hi), partner(x.lo), partner(x.slack)});
    return merged<2 * kBlock>(x);
  }
  return {x.hi[0], x.lo[0], x.slack[0]};
}

}  // namespace samebits
