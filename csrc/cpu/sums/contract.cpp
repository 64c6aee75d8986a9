// Chooses the kernel and the order of the loops for a contraction.
#include "cpu/copy.h"
#include "cpu/matmul/gemm.h"
#include "cpu/parallel.h"
#include "cpu/sums/row_sums.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int64_t kTermsPerTask = 1 << 14;

int64_t input_step(const Axis& axis) { return std::max(axis.step[kA], axis.step[kB]); }

// Roughly the time per term of reading vectors along an axis, with `overhead` for each run of it.
double cost_of_vectors(const Axis& axis, double overhead) {
  const int64_t step = input_step(axis);
  const double per_vector = step <= 1 ? 1 : step <= 16 ? kLanes / 2.0 + 0.5 : kLanes;
  const auto vectors = static_cast<double>(ceil_div(axis.size, kLanes));
  return (vectors * per_vector + overhead) / static_cast<double>(axis.size);
}

double cost_along(const Axis& axis) { return cost_of_vectors(axis, axis.size < kLanes ? 8 : 3); }
double cost_across(const Axis& axis) { return cost_of_vectors(axis, 0); }

template <class Cost>
void put_cheapest_innermost(Axes& axes, Cost cost) {
  int best = 0;
  for (int i = 1; i < axes.count(); ++i) {
    if (cost(axes[i]) < 0.8 * cost(axes[best])) best = i;
  }
  axes.make_innermost(best);
}

void choose_lanes(Sums& sums, const Axes& outputs) {
  sums.lane_step = outputs[0].step;
  // A lone vector of outputs waits for each addition in turn.
  const double across = cost_across(outputs[0]) * (outputs.size() <= kLanes ? 3 : 1);
  sums.along = sums.length > 12 && cost_along((*sums.reduced)[0]) < across;
  for (int role : {kA, kB}) sums.last_start[role] = outputs.reach(role);
}

void stream(Sums sums, Axes& outputs) {
  put_cheapest_innermost(outputs, cost_across);
  choose_lanes(sums, outputs);
  const int64_t count = outputs.size();
  // Too few outputs to share: the threads then share the terms of each.
  const int64_t fewest = sums.along ? kLanes : kMaxSlots * kLanes / 4;
  if (count < fewest * thread_count() && sums.length >= 1024) {
    Tally tally;
    return settle_range(sums, outputs, {}, 0, count, tally);
  }
  const int64_t grain =
      std::max(kTermsPerTask / (sums.length + 4), sums.length < 1024 ? 1 : fewest);
  parallel_ranges(ceil_div(count, kLanes), grain / kLanes, [&](int64_t begin, int64_t end) {
    Tally tally;
    settle_range(sums, outputs, {}, begin * kLanes, std::min(count, end * kLanes), tally);
  });
}

// Uses the kernels for matrices, if the outputs form any that are large enough.
bool multiply_if_matrices(const Sums& sums, const Axes& outputs, Axes& reduced) {
  if (sums.term != Term::product || sums.operands[kDivisor] || sums.length == 0) return false;
  int64_t lines[2] = {1, 1};
  const Axis* innermost[2] = {};
  int fastest = -1;
  for (const Axis& axis : outputs) {
    if ((axis.step[kA] == 0) == (axis.step[kB] == 0)) continue;
    const int role = axis.step[kA] != 0 ? kA : kB;
    lines[role] *= axis.size;
    if (!innermost[role]) innermost[role] = &axis;
    if (fastest < 0) fastest = role;
  }
  const int more = lines[kA] > lines[kB] ? kA : kB, fewer = kA + kB - more;
  if (lines[more] < 8 || tiers.first == 3) return false;
  const bool has_few_rows = innermost[more]->size == lines[more] &&
                            suits_few_rows(sums, lines[fewer], *innermost[more], more);
  if (!has_few_rows && (lines[fewer] < 2 || lines[kA] * lines[kB] * sums.length < 512))
    return false;

  // Vectors run along the columns: the way that the result does, if that fills them.
  const bool swaps = (has_few_rows || lines[fastest] <= 4 ? more : fastest) == kA;
  MatrixProduct product{sums, {}, {}, {}};
  product.sums.along = true;
  if (swaps) {
    std::swap(product.sums.operands[kA], product.sums.operands[kB]);
    reduced.swap_factors();
  }
  for (Axis axis : outputs) {
    if (swaps) std::swap(axis.step[kA], axis.step[kB]);
    const bool moves_a = axis.step[kA] != 0, moves_b = axis.step[kB] != 0;
    (moves_a == moves_b ? product.batches
     : moves_a          ? product.rows
                        : product.columns)
        .add_outer(axis);
  }
  has_few_rows ? multiply_few_rows(product) : multiply(product);
  return true;
}

// Whether no input moves along the axis, as with the expanded gradient of a sum.
bool only_repeats(const Axis& axis) {
  for (int role : {kA, kB, kPresent, kBias, kDivisor}) {
    if (axis.step[role] != 0) return false;
  }
  return axis.size > 1;
}

// Works out the first results along such axes, and copies them to the others.
void contract_once(const Sums& sums, const Axes& outputs, Axes& reduced) {
  Axes distinct, written;
  for (Axis axis : outputs) {
    if (only_repeats(axis)) continue;
    distinct.add_outer(axis);
    axis.step[kBias] = axis.step[kOut];
    written.add_outer(axis);
  }
  contract(sums, distinct, reduced);
  const Operand& out = sums.operands[kOut];
  for (Axis axis : outputs) {
    if (!only_repeats(axis)) continue;
    Axes rest = written;
    rest.add_outer({axis.size - 1, axis.step});
    copy_strided({out.data + axis.step[kOut] * size_of(out.dtype), out.dtype}, out, rest);
    axis.step[kBias] = axis.step[kOut];
    written.add_outer(axis);
  }
}

}  // namespace

void contract(Sums sums, Axes& outputs, Axes& reduced) {
  if (outputs.size() == 0) return;
  if (std::any_of(outputs.begin(), outputs.end(), only_repeats)) {
    return contract_once(sums, outputs, reduced);
  }
  // Not in the binding, where the caller's floating-point mode may read a subnormal as zero.
  if (sums.finish.beta == 0) sums.operands[kBias] = {};
  sums.length = reduced.size();
  sums.reduced = &reduced;
  reduced.arrange(input_step);
  outputs.arrange([](const Axis& axis) { return axis.step[kOut]; });
  if (sums.length > 0) put_cheapest_innermost(reduced, cost_along);
  if (!multiply_if_matrices(sums, outputs, reduced)) stream(sums, outputs);
}

template <class T>
void sum_rows(const T* a, const T* b, int64_t rows, int64_t length, int64_t divisor, T* out) {
  const auto operand = [](const T* data) {
    return Operand{reinterpret_cast<char*>(const_cast<T*>(data)), kDtypeOf<T>};
  };
  Axes outputs, reduced;
  outputs.add_outer({rows, {{length, length, 0, 1}}});
  reduced.add_outer({length, {{1, 1}}});
  Sums sums;
  sums.operands[kA] = operand(a);
  sums.operands[kB] = operand(b);
  sums.operands[kOut] = operand(out);
  sums.term = !b ? Term::value : a == b ? Term::square : Term::product;
  sums.finish.dtype = kDtypeOf<T>;
  sums.finish.divides = divisor != 1;
  sums.divisor = divisor;
  sums.length = length;
  sums.reduced = &reduced;
  if (rows == 0) return;
  choose_lanes(sums, outputs);
  const int threads = thread_count();
  set_thread_count(1);
  Tally tally;
  settle_range(sums, outputs, {}, 0, rows, tally);
  set_thread_count(threads);
}

template void sum_rows(const float*, const float*, int64_t, int64_t, int64_t, float*);
template void sum_rows(const double*, const double*, int64_t, int64_t, int64_t, double*);

}  // namespace samebits
