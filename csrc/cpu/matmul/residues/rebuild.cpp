#include "cpu/matmul/residues/rebuild.h"

#include <array>
#include <memory>
#include <vector>

namespace samebits {
namespace {

// One vector of columns in four rows, which share their words.
struct Group {
  const uint32_t* words;
  int row, column;
};

class Rebuilder {
 public:
  Rebuilder(const MatrixProduct& product, const Offsets& origin, const Residues& residues)
      : product_(product),
        sums_(product.sums),
        origin_(origin),
        residues_(residues),
        rows_(product.rows, kOut, residues.lines[kA]),
        columns_(product.columns, kOut, residues.lines[kB]),
        bias_rows_(product.rows, kBias, residues.lines[kA]),
        bias_columns_(product.columns, kBias, residues.lines[kB]),
        rows_share_bias_(sums_.finish.beta == 0 || product.rows.reach(kBias) == 0),
        columns_share_bias_(product.columns.reach(kBias) == 0) {}

  bool round_all(int64_t most_undecided) {
    const auto kernel = with_stored(sums_.finish.dtype, [&](auto stored) {
      using S = decltype(stored);
      if constexpr (!std::is_same_v<S, double>) {
        if (sums_.suits_tier_one()) return &Rebuilder::round_square<S>;
      }
      return &Rebuilder::round_square<double>;
    });
    const bool by_rows = residues_.rows_are_outer;
    const int outer = (by_rows ? rows_ : columns_).count();
    const int inner = (by_rows ? columns_ : rows_).count();
    const uint32_t* squares = residues_.squares;
    for (int i = 0; i < outer; i += kStripLines) {
      for (int j = 0; j < inner; j += kStripLines) {
        (this->*kernel)(squares, by_rows ? i : j, by_rows ? j : i);
        squares += residues_.moduli.count * kSquareWords;
      }
      if (static_cast<int64_t>(undecided_.size()) > most_undecided) return false;
    }
    return true;
  }

  void settle_the_rest() {
    Tally tally;
    tally.outputs = int64_t{rows_.count()} * columns_.count();
    Slot slots[kMaxSlots];
    int count = 0;
    for (const auto& [row, column] : undecided_) {
      const Cursor down(product_.rows, residues_.lines[kA].first + row);
      const Cursor across(product_.columns, residues_.lines[kB].first + column);
      slots[count++] = Slot::of(origin_.advanced(down.at()).advanced(across.at()), 1);
      if (count == kMaxSlots) settle(sums_, slots, std::exchange(count, 0), 2, tally);
    }
    settle(sums_, slots, count, 2, tally);
  }

 private:
  // S stores the results, and is double if all need the careful estimate.
  template <class S>
  void round_square(const uint32_t* squares, int top, int left) {
    const int bottom = std::min(rows_.count(), top + kStripLines);
    const int right = std::min(columns_.count(), left + kStripLines);
    const Operand& out = sums_.operands[kOut];
    for (int row = top; row < bottom; row += 4) {
      for (int j = 4; j < 8; ++j) {
        prefetch<kStripLines * sizeof(S)>(
            out.data, (origin_[kOut] + rows_[row + j] + columns_[left]) * size_of(out.dtype));
      }
      for (int column = left; column < right; column += kLanes) {
        const Group group = {squares + (row - top) / 4 * kStripLines + column - left, row, column};
        unsigned rows = first_lanes(std::min(4, bottom - row));
        if constexpr (!std::is_same_v<S, double>) {
          if (rows == 0xf && columns_.is_run(column)) rows = round_roughly<S>(group);
        }
        if (rows != 0) round_carefully(group, rows);
      }
    }
  }

  template <bool kCareful>
  SB_INLINE void add_up(const uint32_t* words, Fraction<Doubles, kCareful> (&fractions)[4]) const {
    const Moduli& moduli = residues_.moduli;
    const int next_square = moduli.count * kSquareWords;
    for (int t = 0; t < moduli.count; ++t, words += kSquareWords) {
      prefetch(words, next_square);
      const Words64 bytes = load_widened(words);
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) fractions[j].add(centred_byte(bytes, j), moduli.weights[t]);
    }
  }

  template <bool kCareful>
  SB_INLINE Estimate estimate(const Fraction<Doubles, kCareful>& fraction, unsigned row,
                              unsigned column) const {
    return rebuild(fraction, residues_.moduli.product,
                   residues_.strips[kA][row / kStripLines].line(row % kStripLines),
                   residues_.strips[kB][column / kStripLines].lines_from(column % kStripLines));
  }

  SB_INLINE Doubles bias_at(int row, int column) const {
    if (sums_.finish.beta == 0) return 0.0;
    const Operand& bias = sums_.operands[kBias];
    const int64_t at = origin_[kBias] + bias_rows_[row];
    if (columns_share_bias_) return bias.get(at);
    if (bias_columns_.is_run(column)) return bias.load(at + bias_columns_[column], 1, kLanes);
    return gather_bias(at, column);
  }

  __attribute__((noinline)) Doubles gather_bias(int64_t at, int column) const {
    return make_doubles(
        [&](int lane) { return sums_.operands[kBias].get(at + bias_columns_[column + lane]); });
  }

  // Stores contiguous vectors, and returns the rows in which a lane was undecided.
  template <class S>
  SB_INLINE unsigned round_roughly(const Group& group) const {
    Fraction<Doubles, false> fractions[4];
    add_up(group.words, fractions);
    S* const out = sums_.operands[kOut].as<S>() + origin_[kOut] + columns_[group.column];
    const Finish finish = sums_.finish;
    const Doubles divisor = exact_or_zero(sums_.divisor);
    Doubles bias = bias_at(group.row, group.column);
    unsigned rows = 0;
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const Estimate x = estimate(fractions[j], group.row + j, group.column);
      if (j > 0 && !rows_share_bias_) bias = bias_at(group.row + j, group.column);
      const Interval<Doubles> ends = enclose(finish, x.hi, x.slack, bias, divisor);
      rows |= unsigned{!store_if_decided(out + rows_[group.row + j], ends)} << j;
    }
    return rows;
  }

  __attribute__((noinline)) void round_carefully(const Group& group, unsigned rows) {
    Fraction<Doubles, true> fractions[4];
    add_up(group.words, fractions);
    const Operand& out = sums_.operands[kOut];
    const int column = group.column;
    const unsigned lanes = first_lanes(std::min(kLanes, columns_.count() - column));
    for_each_lane(rows, [&](int j) SB_LAMBDA {
      const int row = group.row + j;
      Doubles result;
      const unsigned decided =
          round_estimate<2>(sums_, estimate(fractions[j], row, column), bias_at(row, column),
                            exact_or_zero(sums_.divisor), lanes, result);
      const int64_t at = origin_[kOut] + rows_[row];
      if (columns_.is_run(column)) {
        out.store(at + columns_[column], 1, decided, result);
      } else {
        for_each_lane(lanes & decided,
                      [&](int lane) { out.set(at + columns_[column + lane], result[lane]); });
      }
      for_each_lane(lanes & ~decided,
                    [&](int lane) { undecided_.push_back({row, column + lane}); });
    });
  }

  const MatrixProduct& product_;
  const Sums& sums_;
  const Offsets origin_;
  const Residues residues_;
  const Places rows_, columns_, bias_rows_, bias_columns_;
  const bool rows_share_bias_, columns_share_bias_;
  std::vector<std::array<int, 2>> undecided_;
};

}  // namespace

const Moduli& Moduli::first(int count) {
  // Each thread makes its own, since a lock that another thread holds would not survive a fork.
  thread_local std::unique_ptr<Moduli> made[kMostModuli + 1];
  if (!made[count]) {
    made[count].reset(new Moduli{count, product_of_moduli(count), {}});
    for (int t = 0; t < count; ++t) made[count]->weights[t] = weight_of(t, count);
  }
  return *made[count];
}

bool write_results(const MatrixProduct& product, const Offsets& origin, const Residues& residues,
                   int64_t most_undecided) {
  Rebuilder rebuilder(product, origin, residues);
  if (!rebuilder.round_all(most_undecided)) return false;
  rebuilder.settle_the_rest();
  return true;
}

}  // namespace samebits
