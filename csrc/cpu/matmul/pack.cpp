#include "cpu/matmul/pack.h"

#include "cpu/sums/transpose.h"

namespace samebits {

void Table::fill(const Axes& axes, int role, int64_t begin, int count) {
  step_ = axes[0].step[role];
  int64_t* to = offsets_;
  for_each_run(axes, begin, begin + count, count, [&](const Offsets& at, int64_t run) {
    const int64_t first = at[role], step = step_;
    for (int64_t i = 0; i < run; ++i) *to++ = first + i * step;
  });
  const int padded = static_cast<int>(round_up(count, kPanelColumns));
  std::fill(to, offsets_ + padded + kLookAhead + kLanes, to[-1]);
  int runs = 0;
  for (int i = 0; i < padded; i += kLanes) {
    bool is_run = true;
    for (int lane = 1; lane < kLanes; ++lane) is_run &= offsets_[i + lane] == offsets_[i] + lane;
    runs += runs_[i / kLanes] = is_run;
  }
  run_share_ = (4 * kLanes * runs + count / 2) / count;
}

namespace {

// A square of kLanes lines by kLanes terms.
using Square = Doubles[kLanes];

struct Squares {
  static Doubles start(const double*) { return 0.0; }
  SB_INLINE static Doubles with(Doubles sum, Doubles x) { return mul_add(x, x, sum); }
  SB_INLINE static Doubles combine(Doubles a, Doubles b) { return a + b; }
};

struct Quanta {
  static Doubles start(const double* so_far) { return Doubles::load(so_far); }
  SB_INLINE static Doubles with(Doubles least, Doubles x) { return min(quantum_of(x), least); }
  SB_INLINE static Doubles combine(Doubles a, Doubles b) { return min(a, b); }
};

// Both readers follow the matrix through memory, and call put(line, k, square) for each square.
// Here each of its vectors holds one term of several lines.
template <class Measure, class S, class Put>
SB_INLINE void read_across_lines(const Block block, double* measures, Put put) {
  const S* origin = block.matrix.as<S>() + block.origin;
  const int first = block.first_line, end = first + block.line_count;
  for (int line = first; line < end; line += kLanes) {
    Measure::start(measures + line).store(measures + line);
  }
  for (int k = 0; k < block.depth; k += kLanes) {
    const S* terms[kLanes];
    for (int j = 0; j < kLanes; ++j) terms[j] = origin + block.terms[k + j];
    for (int line = first; line < end; line += kLanes) {
      __builtin_prefetch(origin + block.terms[k + Table::kLookAhead + line / kLanes % kLanes] +
                         block.lines[line]);
      Square square;
      Doubles measure = Doubles::load(measures + line);
#pragma GCC unroll 8
      for (int j = 0; j < kLanes; ++j) square[j] = block.lines.load(terms[j], line);
#pragma GCC unroll 8
      for (int j = 0; j < kLanes; ++j) measure = Measure::with(measure, square[j]);
      put(line - first, k, square);
      measure.store(measures + line);
    }
  }
}

// Here each vector holds several terms of one line.
template <class Measure, class S, class Put>
SB_INLINE void read_along_lines(const Block block, double* measures, Put put) {
  const S* origin = block.matrix.as<S>() + block.origin;
  const int first = block.first_line, end = first + block.line_count;
  for (int line = first; line < end; line += kLanes) {
    const S* lines[kLanes];
    Square measure;
    const Doubles start = Measure::start(measures + line);
    for (int j = 0; j < kLanes; ++j) {
      lines[j] = origin + block.lines[line + j];
      measure[j] = start[j];
    }
    for (int k = 0; k < block.depth; k += kLanes) {
      __builtin_prefetch(origin + block.lines[line + Table::kLookAhead + k / kLanes % kLanes] +
                         block.terms[k]);
      Square square;
#pragma GCC unroll 8
      for (int j = 0; j < kLanes; ++j) square[j] = block.terms.load(lines[j], k);
#pragma GCC unroll 8
      for (int j = 0; j < kLanes; ++j) measure[j] = Measure::with(measure[j], square[j]);
      put(line - first, k, square);
    }
    transpose(measure);
    for (int j = 1; j < kLanes; ++j) measure[0] = Measure::combine(measure[0], measure[j]);
    measure[0].store(measures + line);
  }
}

// Calls put(line, k, square) with vectors that run along the lines, or else across them.
template <class Measure, bool kAlong, class Put>
SB_INLINE void read(const Block& block, double* measures, Put put) {
  const auto put_turned = [&](int line, int k, Square& square) SB_LAMBDA {
    transpose(square);
    put(line, k, square);
  };
  const bool along =
      kAlong ? !block.lines.is_denser_than(block.terms) : block.terms.is_denser_than(block.lines);
  with_stored(block.matrix.dtype, [&](auto stored) {
    using S = decltype(stored);
    if constexpr (kAlong) {
      along ? read_along_lines<Measure, S>(block, measures, put)
            : read_across_lines<Measure, S>(block, measures, put_turned);
    } else {
      along ? read_along_lines<Measure, S>(block, measures, put_turned)
            : read_across_lines<Measure, S>(block, measures, put);
    }
  });
}

// Unlike Doubles::store, this cannot alias the tables, which so stay in registers.
SB_INLINE void put_aligned(double* to, Doubles x) { *reinterpret_cast<Doubles::Raw*>(to) = x.raw; }

}  // namespace

void pack_rows(const Block& block, double* panels, double* squares) {
  int places[kBlocking.block_rows];
  for (int row = 0; row < block.line_count; ++row) places[row] = place_of_row(row, 0, block.depth);
  read<Squares, true>(block, squares, [&places, panels](int row, int k, Square& square) SB_LAMBDA {
#pragma GCC unroll 8
    for (int j = 0; j < kLanes; ++j)
      put_aligned(panels + places[row + j] + k * kPanelRows, square[j]);
  });
}

void pack_columns(const Block& block, double* panels, double* squares) {
  const int depth = block.depth;
  read<Squares, false>(block, squares, [=](int column, int k, Square& square) SB_LAMBDA {
    double* to = panels + place_of_column(column, k, depth);
#pragma GCC unroll 8
    for (int j = 0; j < kLanes; ++j) put_aligned(to + j * kPanelColumns, square[j]);
  });
}

void find_quanta(const Block& block, double* quanta) {
  read<Quanta, true>(block, quanta, [](int, int, Square&) SB_LAMBDA {});
}

}  // namespace samebits
