// Many sums of one shape, as primitives/cuda/sums/plan.py describes them to every kernel.
#pragma once

#include "arithmetic/finish.h"
#include "arithmetic/half.h"
#include "cuda/thread.h"

namespace samebits {

constexpr int kWarp = 32, kThreads = 128, kWarps = kThreads / kWarp;
constexpr int kMostAxes = 20;
constexpr int kChunk = 8;  // terms that a thread reads before it uses any

// The tensors of a call. kList is a scatter's `starts`.
enum Role { kA, kB, kPresent, kOut, kBias, kDivisor, kList, kRoles };

// The axes come in these groups, each with its innermost first. The last three count the outputs.
enum Group { kTerms, kRows, kColumns, kBatches, kGroups };

enum class Term : int64_t { value, magnitude, square, product, variance };

// Where the terms of an output are shared among blocks, a call takes several launches.
enum class Pass : int64_t {
  estimate,        // reads the terms, and writes results or else partial estimates
  combine,         // writes results from the partial estimates
  sift,            // the same, but only lists the outputs that those leave undecided
  retry,           // replaces the partial estimates of the listed outputs with better ones
  combine_listed,  // writes those outputs
};

struct Axis {
  int64_t size;
  uint64_t reciprocal;   // 2^64 / size, rounded up
  int64_t step[kRoles];  // in elements
};

using Word16 = unsigned short;
using Estimate = Compensated<double>;

struct Contraction {
  // What changes from call to call.
  char* data[kRoles];
  double alpha, beta, correction;
  int64_t divisor;  // unless there is a tensor of them
  Estimate* partials;
  int64_t* listed;  // a count, and then the outputs
  // A scatter's entries in the order of their destinations, and the row of each entry, or null.
  const int64_t *entries, *entry_rows;
  int64_t first_tier;  // tiers before this one decide nothing
  int64_t* tally;      // null, or counts of outputs taken one by one into tier 2 and into tier 3
  int64_t* is_left;    // null, or whether the kernels of residues.h have left the product to others

  // What changes from launch to launch.
  Pass pass;
  int64_t width;  // the threads that share an output: a power of two
  int64_t along;  // whether those are neighbours. Otherwise neighbours take neighbouring outputs.

  int64_t dtypes[kRoles];
  Term term;
  int64_t root;
  int64_t careful;  // whether estimates must be as good as tier 2's
  int64_t sizes[kGroups], outputs;
  int64_t parts, share;  // each part has `share` of an output's terms
  int64_t ends[kGroups];
  Axis axes[kMostAxes];

  SB_INLINE bool is_done() const { return is_left && *is_left == 0; }

  SB_INLINE Dtype dtype(int role) const { return static_cast<Dtype>(dtypes[role]); }

  SB_INLINE Finish finish() const {
    return {alpha, beta, data[kDivisor] != nullptr || divisor != 1, root != 0, dtype(kOut)};
  }

  // Narrow terms are exact in double, and their sums cannot overflow.
  SB_INLINE bool has_narrow_terms() const {
    return dtype(kA) != Dtype::float64 && dtype(kB) != Dtype::float64;
  }
  SB_INLINE bool is_exact(Term kind) const { return has_narrow_terms() || kind <= Term::magnitude; }

  SB_INLINE bool suits_tier_one() const {
    return first_tier == 1 && has_narrow_terms() && dtype(kBias) != Dtype::float64 &&
           dtype(kOut) != Dtype::float64 && finish().is_moderate();
  }
};

SB_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

SB_OUTLINE int64_t long_quotient(uint64_t a, uint64_t b) { return a / b; }

// The reciprocal is too large by less than 1, so position * reciprocal / 2^64 is by less than
// 2^-32. That is below 1 / size, the least distance from a quotient up to the next whole number.
SB_INLINE int64_t quotient(uint64_t position, const Axis& axis) {
  if ((position | axis.size) >> 32) return long_quotient(position, axis.size);
  const uint64_t x = static_cast<uint32_t>(position);
  return (x * (axis.reciprocal >> 32) + (x * static_cast<uint32_t>(axis.reciprocal) >> 32)) >> 32;
}

// A position in each tensor, in elements.
struct Offsets {
  int64_t of[kRoles];

  SB_INLINE int64_t operator[](int role) const { return of[role]; }
};

// The offsets of a position in the groups from `first` to `last`.
SB_INLINE Offsets locate(const Contraction& p, Group first, Group last, int64_t position) {
  Offsets at = {};
  const int end = p.ends[last];
#pragma unroll 1
  for (int d = first == kTerms ? 0 : p.ends[first - 1]; d < end; ++d) {
    const Axis& axis = p.axes[d];
    const int64_t outer = d + 1 < end ? quotient(position, axis) : 0;
    const int64_t index = position - outer * axis.size;
#pragma unroll
    for (int role = 0; role < kRoles; ++role) at.of[role] += index * axis.step[role];
    position = outer;
  }
  return at;
}

SB_INLINE Offsets locate_output(const Contraction& p, int64_t output) {
  return locate(p, kRows, kBatches, output);
}

// Reads element at(i) of data(i) for each i. All the loads start before the first is needed.
template <int kCount, class Data, class At>
SB_INLINE void load_from(Data data, Dtype dtype, At at, double (&to)[kCount]) {
  if (dtype == Dtype::float32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = reinterpret_cast<const float*>(data(i))[at(i)];
  } else if (dtype == Dtype::float64) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = reinterpret_cast<const double*>(data(i))[at(i)];
  } else {
    uint32_t bits[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = reinterpret_cast<const Word16*>(data(i))[at(i)];
    if (dtype == Dtype::bfloat16) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) to[i] = decode_bfloat16(bits[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) to[i] = decode_float16(bits[i]);
    }
  }
}

template <int kCount, class At>
SB_INLINE void load(const char* data, Dtype dtype, At at, double (&to)[kCount]) {
  load_from([data](int) { return data; }, dtype, at, to);
}

SB_INLINE double load(const Contraction& p, int role, int64_t at) {
  double x[1];
  load(p.data[role], p.dtype(role), [at](int) { return at; }, x);
  return x[0];
}

// Stores a value that the dtype holds exactly.
SB_INLINE void store(char* data, Dtype dtype, int64_t at, double x) {
  if (dtype == Dtype::float32) {
    reinterpret_cast<float*>(data)[at] = static_cast<float>(x);
  } else if (dtype == Dtype::float64) {
    reinterpret_cast<double*>(data)[at] = x;
  } else {
    const float narrow = static_cast<float>(x);
    reinterpret_cast<Word16*>(data)[at] =
        dtype == Dtype::bfloat16 ? encode_bfloat16(narrow) : encode_float16(narrow);
  }
}

SB_INLINE int lane_index() { return thread_index() % kWarp; }

SB_INLINE int count_ones(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// Reductions that give every lane the result.
struct Warp {
  template <class T>
  SB_INLINE static T total(T x) {
    for (int mask = 1; mask < kWarp; mask *= 2) x += shuffle_xor(x, mask);
    return x;
  }
  SB_INLINE static int least(int x) {
    for (int mask = 1; mask < kWarp; mask *= 2) x = lesser(x, shuffle_xor(x, mask));
    return x;
  }
};

}  // namespace samebits
