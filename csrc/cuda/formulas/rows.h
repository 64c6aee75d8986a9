// The kernel for a formula with row steps. A group of threads walks its row once for each of them,
// and once more to write. It keeps only the values per row, so a row may have any length.
#pragma once

#include "arithmetic/long_accumulator.h"
#include "cuda/formulas/pack.h"

namespace samebits {
namespace formulas {

constexpr int kWarp = 32;

// A group is a power of two of the threads of a warp, or else the whole block. Each member gets
// the merger of all their parts, and those of a block get the same bits. The whole warp must call.
template <class Part>
SB_INLINE Part merged(Part part, int group) {
#pragma unroll 1
  for (int mask = 1; mask < group && mask < kWarp; mask *= 2) part.merge(part.from_lane(mask));
  if (group <= kWarp) return part;
  SB_SHARED Part parts[kBlockThreads / kWarp];
  if (thread_index() % kWarp == 0) parts[thread_index() / kWarp] = part;
  sync_block();
  part = parts[0];
#pragma unroll 1
  for (int i = 1; i < group / kWarp; ++i) part.merge(parts[i]);
  sync_block();
  return part;
}

template <class N>
struct Plain {
  N sum;

  SB_INLINE Plain from_lane(int mask) const { return {shuffle_xor(sum, mask)}; }
  SB_INLINE void merge(Plain other) { sum += other.sum; }
};

SB_INLINE bool whole_warp(bool condition) { return vote(!condition) == 0; }

// NaN wins.
template <class T>
struct Greatest {
  T value;

  SB_INLINE void add(T x, T, bool) { value = x > value || x != x ? x : value; }
  SB_INLINE Greatest from_lane(int mask) const { return {shuffle_xor(value, mask)}; }
  SB_INLINE void merge(Greatest other) { add(other.value, 0, false); }
};

// Tier 1, for floats. Their products are exact in double, and no sum of those overflows.
struct RoughSum {
  double sum, size;

  SB_INLINE void add(double a, double b, bool is_product) {
    const double term = is_product ? a * b : a;
    sum += term, size += abs(term);
  }
  SB_INLINE RoughSum from_lane(int mask) const {
    return {shuffle_xor(sum, mask), shuffle_xor(size, mask)};
  }
  SB_INLINE void merge(RoughSum other) { sum += other.sum, size += other.size; }

  // If no term passes through more than `depth` additions, the sum errs by at most
  // depth * u / (1 - depth * u) times the sum of the sizes. kSlackMargin covers that denominator
  // and the roundings in `size`.
  SB_INLINE bool round(const Finish& finish, double divisor, double depth, double& result) const {
    if (!is_finite(sum)) return result = sum, true;
    const Compensated<double> estimate = {sum, 0.0, depth * kUnitRoundoff * size};
    return round_roughly(finish, estimate, 0.0, divisor, result);
  }
};

// Tier 2.
template <class T>
struct CarefulSum {
  Compensated<double> sum;

  SB_INLINE void add(double a, double b, bool is_product) {
    if (sizeof(T) == 8 && is_product) return sum.add_product(a, b);
    sum.add(is_product ? a * b : a);
  }
  SB_INLINE CarefulSum from_lane(int mask) const {
    return {{shuffle_xor(sum.hi, mask), shuffle_xor(sum.lo, mask), shuffle_xor(sum.slack, mask)}};
  }
  SB_INLINE void merge(const CarefulSum& other) { sum.add(other.sum); }
  SB_INLINE bool round(const Finish& finish, double divisor, double& result) const {
    return round_carefully(finish, sum, 0.0, divisor, result);
  }
};

// For FixedPoint::join. The groups of a warp go through the same digits, so that it stays together.
struct Team {
  int group;

  SB_INLINE int least(int x) const {
    return -merged(Greatest<int>{-x}, group < kWarp ? kWarp : group).value;
  }
  SB_INLINE int64_t total(int64_t x) const { return merged(Plain<int64_t>{x}, group).sum; }
};

// Tier 3.
template <class T>
struct ExactSum {
  FixedPoint<sizeof(T) == 4 ? kFloatPlaces : kDoublePlaces> finite;
  double unbounded = 0;

  SB_INLINE void add(double a, double b, bool is_product) {
    if (!is_product) b = 1;
    if (!is_finite(a) || !is_finite(b)) {
      unbounded += a * b;
    } else if (sizeof(T) == 8) {
      finite.add_product(a, b);
    } else {
      finite.add(a * b);
    }
  }

  SB_INLINE double round(int group, int64_t divisor, Dtype dtype) {
    unbounded = merged(Plain<double>{unbounded}, group).sum;
    finite.join(Team{group});
    return unbounded != 0 || divisor == 0 ? unbounded : finite.take_quotient(divisor, dtype);
  }
};

template <class Walker>
SB_OUTLINE double sum_again_elsewhere(Walker& walker, Stage stage) {
  return walker.sum_again(stage);
}

template <class Form>
struct RowWalker {
  using T = typename Form::T;

  const Form form;
  Offsets<Form> start;
  uint32_t length;  // zero in the groups beyond the last row, which only keep their warp company
  int group, member;
  T r[Form::kRegisters];  // where the values per row are kept

  // Runs the stage on this thread's share of the row, and writes it or adds it to `part`.
  template <int kWidth, int kDepth, bool kWrites, class Part>
  SB_INLINE void sweep(Stage stage, Part& part) {
    const uint32_t gap = group * kWidth;
    const bool is_product = stage.b != kNoRegister;
    Batch<Form, kWidth, kDepth> batch;
#pragma unroll
    for (int j = 0; j < kDepth * kWidth; ++j) {
#pragma unroll(Form::kUnrolled == 1 ? 4 : Form::kRegisters)
      for (int i = 0; i < Form::kRegisters; ++i) batch.r[j][i] = r[i];
    }
#pragma unroll 1
    for (uint32_t first = member * kWidth; first < length; first += kDepth * gap) {
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        batch.offsets[k].advance(form, start, 0,
                                 first + k * gap < length ? first + k * gap : first);
      }
      batch.run(form, stage);
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        if (first + k * gap >= length) continue;
        if constexpr (kWrites) {
          batch.write(form, k);
        } else {
#pragma unroll
          for (int j = k * kWidth; j < (k + 1) * kWidth; ++j) {
            part.add(batch.r[j][stage.a], batch.r[j][is_product ? stage.b : stage.a], is_product);
          }
        }
      }
    }
  }

  template <int kWidth = Form::kWidth, int kDepth = Form::kDepth, class Part>
  SB_INLINE Part reduce(Stage stage, Part part) {
    sweep<kWidth, kDepth, false>(stage, part);
    return merged(part, group);
  }

  SB_INLINE static Finish finish_of(Stage stage) {
    Finish finish;
    finish.divides = static_cast<Opcode>(stage.action) == Opcode::row_mean;
    finish.dtype = sizeof(T) == 4 ? Dtype::float32 : Dtype::float64;
    return finish;
  }

  // The tiers after the first that T has. A whole warp goes on until each of its rows is decided.
  SB_INLINE double sum_again(Stage stage) {
    const Finish finish = finish_of(stage);
    if constexpr (sizeof(T) == 4) {
      double result;
      const CarefulSum<T> sum = reduce<1, 1>(stage, CarefulSum<T>{});
      if (whole_warp(sum.round(finish, length, result) || length == 0)) return result;
    }
    ExactSum<T> sum;
    sweep<1, 1, false>(stage, sum);
    return sum.round(group, finish.divides ? length : 1, finish.dtype);
  }

  SB_INLINE T sum(Stage stage) {
    const Finish finish = finish_of(stage);
    double result;
    bool decided;
    if constexpr (sizeof(T) == 4) {
      // A thread adds its packs in turn. Merging takes 5 more additions in a warp, and 7 in a
      // block.
      const double depth = length / group + Form::kWidth + 12;
      decided = reduce(stage, RoughSum{}).round(finish, length, depth, result);
    } else {
      decided = reduce(stage, CarefulSum<T>{}).round(finish, length, result);
    }
    if (length == 0) result = finish.divides ? not_a_number() : 0.0, decided = true;
    if (whole_warp(decided)) return static_cast<T>(result);
    if constexpr (Form::kUnrolled == 1) {
      result = sum_again_elsewhere(*this, stage);
    } else {
      RowWalker copy = *this;  // so that this one can stay in registers
      result = sum_again_elsewhere(copy, stage);
    }
    return static_cast<T>(result);
  }

  SB_INLINE void run(Stage stage) {
    const auto action = static_cast<Opcode>(stage.action);
    if (action == Opcode::constant) {
      form.template run<1>(stage.segment, &r);
    } else if (action == Opcode::copy) {
      sweep<Form::kWidth, Form::kDepth, true>(stage, *this);
    } else if (action == Opcode::row_max) {
      r[stage.target] = reduce(stage, Greatest<T>{-static_cast<T>(infinity())}).value + T(0);
    } else {
      r[stage.target] = sum(stage);
    }
  }
};

template <class Form>
SB_INLINE void run_rows(const Form form) {
  const Grid& grid = form.p.grid;
  const int64_t row = block_index() * (block_size() / grid.group) + thread_index() / grid.group;
  const bool exists = row < grid.count;
  RowWalker<Form> walker = {form};
  walker.start.locate(form, 1, exists ? row : 0);
  walker.length = exists ? static_cast<uint32_t>(grid.axes[0].size) : 0;
  walker.group = grid.group, walker.member = thread_index() % grid.group;
  form.walk(walker);
  if (!exists || walker.member != 0) return;
#pragma unroll Form::kUnrolled
  for (int i = 0; i < form.outline().result_count; ++i) {
    const int place = form.outline().operand_count + i;
    if (!form.outline().is_per_row(i)) continue;
    form.template write<1>(place, walker.start.of[place], walker.r + form.outline().register_of(i));
  }
}

}  // namespace formulas
}  // namespace samebits
