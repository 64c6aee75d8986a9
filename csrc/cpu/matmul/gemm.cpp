// A task takes one tile of the result through the tiers. Tiles share nothing but the inputs.
#include "cpu/matmul/gemm.h"

#include <memory>
#include <optional>
#include <vector>

#include "cpu/matmul/pack.h"
#include "cpu/matmul/residues/tier.h"
#include "cpu/parallel.h"
#include "cpu/sums/unbounded.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kTileSize = kBlocking.tile_size;
constexpr int kMostVectors = kTileSize * kTileSize / kLanes;

// Added to each block's sum of squares in tier 2. It exceeds what those lose to underflow, and
// keeps u^2 * sigma far above what the products lose.
constexpr double kSquaresFloor = 0x1p-900;

// The rows of a tile in a, or its columns in b.
struct Lines {
  static constexpr int kCapacity = Table::kCapacity;

  Table input, terms, out, bias;
  int64_t first;
  int count;
  double block_squares[kCapacity], squares[kCapacity];
  double scales[kCapacity];  // for tier 2, in this block
  double norms[kCapacity], quanta[kCapacity];
  double biases[kCapacity];

  int padded_count(int multiple) const { return static_cast<int>(round_up(count, multiple)); }

  // Takes note of the squares that packing has just found.
  void measure(int begin, int end, int tier, bool is_first, bool is_last) {
    for (int i = begin; i < end; i += kLanes) {
      Doubles sum = Doubles::load(block_squares + i);
      if (tier == 2) {
        // Between two and four times the norm.
        sum += kSquaresFloor;
        (from_bits(to_bits(sqrt(sum)) & to_bits(infinity())) * 4.0).store(scales + i);
      }
      if (!is_first) sum += Doubles::load(squares + i);
      sum.store(squares + i);
      if (is_last) sqrt(sum).store(norms + i);
    }
  }
};

// A vector of outputs with lanes that are still undecided.
struct Pending {
  uint16_t row, column, lanes;
};

// Pages are touched only as far as the products of a thread have needed them.
struct Workspace {
  Lines rows, columns;
  alignas(64) double row_panels[kBlocking.block_rows * kBlocking.block_depth];
  alignas(64) double column_panels[kTileSize * kBlocking.block_depth];
  alignas(64) Doubles hi[kMostVectors], lo[kMostVectors];
  Pending pending[kMostVectors];
};

// A thread keeps its workspace between calls. It is taken out while in use, because a signal
// handler may multiply too.
thread_local std::unique_ptr<Workspace> spare_workspace;

class Tile {
 public:
  explicit Tile(const MatrixProduct& product)
      : product_(product),
        sums_(product.sums),
        work_(spare_workspace ? std::move(spare_workspace)
                              : std::unique_ptr<Workspace>(new Workspace)),
        rows_(work_->rows),
        columns_(work_->columns) {
    // With few rows, short blocks let the columns stream by in long runs.
    const bool streams = product.rows.size() <= 2 * kPanelRows && product.columns[0].step[kB] == 1;
    const int64_t longest = streams ? 32 : kBlocking.block_depth;
    block_terms_ =
        static_cast<int>(round_up(ceil_div(sums_.length, ceil_div(sums_.length, longest)), kLanes));
    blocks_ = ceil_div(sums_.length, block_terms_);
    if (sums_.finish.beta != 0) {
      const bool by_row = product.rows.reach(kBias), by_column = product.columns.reach(kBias);
      bias_ = !by_row ? Bias::by_column : !by_column ? Bias::by_row : Bias::by_element;
    }
  }
  ~Tile() { spare_workspace = std::move(work_); }

  void run(int64_t batch, int64_t row, int row_count, int64_t column, int column_count) {
    origin_ = Cursor(product_.batches, batch).at();
    locate(rows_, product_.rows, kA, row, row_count, bias_ == Bias::by_row);
    locate(columns_, product_.columns, kB, column, column_count, bias_ == Bias::by_column);
    has_quanta_ = false;
    const int64_t outputs = int64_t{row_count} * column_count;
    tally_.outputs += outputs;
    undecided_ = outputs;
    if (tiers.first == 1 && sums_.suits_tier_one()) attempt(1);
    // A whole tile in tier 2 costs about as much as a tenth of its outputs one by one.
    if (undecided_ > outputs / 10) {
      const int64_t reached = undecided_;
      attempt(2);
      tally_.to_second += std::max<int64_t>(0, reached - undecided_);
    }
    settle_the_rest();
  }

 private:
  enum class Bias { none, by_row, by_column, by_element };

  void locate(Lines& lines, const Axes& axes, int role, int64_t first, int count, bool has_bias) {
    lines.first = first, lines.count = count;
    lines.input.fill(axes, role, first, count);
    lines.out.fill(axes, kOut, first, count);
    if (has_bias || bias_ == Bias::by_element) lines.bias.fill(axes, kBias, first, count);
    for (int i = 0; has_bias && i < lines.padded_count(kLanes); ++i) {
      lines.biases[i] = sums_.operands[kBias].get(origin_[kBias] + lines.bias[i]);
    }
  }

  // Calls visit(is_first, is_last) for each block of terms, with its tables ready.
  template <class Visit>
  void for_each_block(Visit visit) {
    for (int64_t k = 0; k < sums_.length; k += block_terms_) {
      terms_ = static_cast<int>(std::min<int64_t>(block_terms_, sums_.length - k));
      depth_ = static_cast<int>(round_up(terms_, kLanes));
      rows_.terms.fill(*sums_.reduced, kA, k, terms_);
      columns_.terms.fill(*sums_.reduced, kB, k, terms_);
      visit(k == 0, k + terms_ == sums_.length);
      if (k > 0 || rows_.count * columns_.count > 1 << 14) check_interrupt();
    }
  }

  Block block_of(const Lines& lines, int role, int begin, int end) const {
    return {sums_.operands[role], origin_[role], lines.input, begin,
            end - begin,          lines.terms,   depth_};
  }

  // The sums of the register tile that starts at this row and column, in the order of their use.
  int place_of_sums(int row, int column) const {
    const int block = row - row % kBlocking.block_rows;
    const int height = std::min(kBlocking.block_rows, rows_.padded_count(kPanelRows) - block);
    return (block * columns_.padded_count(kPanelColumns) + column * height) / kLanes +
           (row - block) * kPanelVectors;
  }

  void attempt(int tier) {
    const auto terms = static_cast<double>(block_terms_), blocks = static_cast<double>(blocks_);
    // The error over the product of the norms, which bounds the sum of |terms| (Cauchy-Schwarz).
    // Tier 1: a term goes through at most terms + blocks additions. Tier 2: see multiply_carefully;
    // each sigma is at most 16 times the product of its block's norms, and so S is for the whole.
    // kSlackMargin covers the roundings of the norms.
    const double steps = (terms + 2 * blocks + 2) * kUnitRoundoff;
    error_ = tier == 1 ? (terms + blocks) * kUnitRoundoff : 16 * steps * steps;
    pending_ = 0, undecided_ = 0;
    for_each_block([&](bool is_first, bool is_last) { multiply_block(tier, is_first, is_last); });
    // Reading the operands again costs about as much as this many outputs one by one.
    if (undecided_ > (rows_.count + columns_.count) / 4) decide_exact_sums(tier);
  }

  void multiply_block(int tier, bool is_first, bool is_last) {
    const int rows = rows_.padded_count(kLanes), columns = columns_.padded_count(kPanelColumns);
    // Columns are packed just before their first use, and kept only if more rows will follow.
    const bool keeps_columns = rows > kBlocking.block_rows;
    const int group = !columns_.input.is_denser_than(columns_.terms) ? kPanelColumns
                      : depth_ <= 32                                 ? columns
                                                                     : 128;
    for (int top = 0; top < rows; top += kBlocking.block_rows) {
      const int bottom = std::min(rows, top + kBlocking.block_rows);
      pack_rows(block_of(rows_, kA, top, bottom), work_->row_panels, rows_.block_squares);
      rows_.measure(top, bottom, tier, is_first, is_last);
      for (int left = 0; left < columns; left += group) {
        const int right = std::min(columns, left + group);
        double* panel = work_->column_panels + (keeps_columns ? left * depth_ : 0);
        if (top == 0) {
          pack_columns(block_of(columns_, kB, left, right), panel, columns_.block_squares);
          columns_.measure(left, right, tier, is_first, is_last);
        }
        for (int column = left; column < right; column += kPanelColumns) {
          multiply_panel(tier, top, std::min(bottom, rows_.count), column,
                         panel + (column - left) * depth_, is_first, is_last);
        }
      }
    }
  }

  // The kept columns outgrow the second-level cache, so each register tile fetches a share of the
  // next panel.
  void prefetch_share(const double* panel, int share) const {
    constexpr int kShares = kBlocking.block_rows / kPanelRows, kLine = 64 / sizeof(double);
    const int size = static_cast<int>(ceil_div(kPanelColumns * depth_, kShares));
    for (int i = 0; i < size; i += kLine) prefetch(panel, share * size + i);
  }

  // A block of rows times one panel of columns.
  void multiply_panel(int tier, int top, int bottom, int column, const double* b, bool is_first,
                      bool is_last) {
    const int first_place = place_of_sums(top, column);
    Doubles last[kBlocking.block_rows * kPanelVectors];
    const bool prefetches = top > 0;  // the first rows find their columns freshly packed
    for (int row = top; row < bottom; row += kPanelRows) {
      const double* a = work_->row_panels + (row - top) * depth_;
      const int offset = (row - top) * kPanelVectors, height = bottom - row;
      Doubles* hi = work_->hi + first_place + offset;
      if (prefetches) prefetch_share(b + kPanelColumns * depth_, (row - top) / kPanelRows);
      if (is_last && blocks_ > 1) prefetch_results(row, column);
      if (tier == 2) {
        const auto kernel =
            sums_.has_narrow_terms() ? multiply_carefully<false> : multiply_carefully<true>;
        kernel(a, b, terms_, rows_.scales + row, columns_.scales + column, is_first, hi,
               work_->lo + first_place + offset);
      } else {
        constexpr int kThird = kPanelRows / 3;
        const auto kernel = height > 2 * kThird ? multiply_roughly<kPanelRows>
                            : height > kThird   ? multiply_roughly<2 * kThird>
                                                : multiply_roughly<kThird>;
        kernel(a, b, terms_, is_first ? nullptr : hi, is_last ? last + offset : hi);
      }
    }
    if (!is_last) return;
    if (tier == 2) return finish_carefully(top, bottom, column, first_place);
    with_stored(sums_.finish.dtype, [&](auto stored) {
      using S = decltype(stored);
      if constexpr (!std::is_same_v<S, double>) {
        finish_roughly<S>(top, bottom, column, last, first_place);
      }
    });
  }

  SB_INLINE void prefetch_results(int row, int column) const {
    const Operand& out = sums_.operands[kOut];
    const int64_t size = size_of(out.dtype),
                  at = origin_[kOut] + columns_.out[column + kPanelColumns - 1];
    for (int i = 0; i < kPanelRows; ++i)
      __builtin_prefetch(out.data + (at + rows_.out[row + i]) * size, 1, 2);
  }

  unsigned lanes_at(int column) const {
    return first_lanes(std::clamp(columns_.count - column, 0, kLanes));
  }

  SB_INLINE Doubles bias_at(Bias bias, int row, int column) const {
    if (bias == Bias::by_column) return Doubles::load(columns_.biases + column);
    if (bias != Bias::by_element) return bias == Bias::by_row ? rows_.biases[row] : 0.0;
    return bias_by_element(row, column);
  }

  Doubles bias_by_element(int row, int column) const {
    return with_stored(sums_.operands[kBias].dtype, [&](auto stored) SB_LAMBDA {
      const auto* data = sums_.operands[kBias].as<decltype(stored)>();
      return columns_.bias.load(data + origin_[kBias] + rows_.bias[row], column);
    });
  }

  void write(int row, int column, unsigned lanes, Doubles result) const {
    const Operand& out = sums_.operands[kOut];
    const int64_t at = origin_[kOut] + rows_.out[row];
    if (columns_.out.is_run(column)) return out.store(at + columns_.out[column], 1, lanes, result);
    for_each_lane(lanes,
                  [&](int lane) { out.set(at + columns_.out[column + lane], result[lane]); });
  }

  void leave_pending(int row, int column, unsigned lanes) {
    if (lanes == 0) return;
    work_->pending[pending_++] = {static_cast<uint16_t>(row), static_cast<uint16_t>(column),
                                  static_cast<uint16_t>(lanes)};
    undecided_ += __builtin_popcount(lanes);
  }

  // Writes what the estimate decides among these lanes, and leaves the rest pending.
  template <int kTier>
  void finish_vector(int row, int column, unsigned lanes, const Estimate& estimate) {
    Doubles result;
    const unsigned decided = round_estimate<kTier>(sums_, estimate, bias_at(bias_, row, column),
                                                   exact_or_zero(sums_.divisor), lanes, result);
    write(row, column, lanes & decided, result);
    leave_pending(row, column, lanes & ~decided);
  }

  SB_INLINE Doubles slack_at(int row, int column) const {
    return Doubles::load(columns_.norms + column) * (rows_.norms[row] * error_);
  }

  // As finish_vector<1> on every vector, but faster where contiguous ones are wholly decided.
  template <class S>
  void finish_roughly(int top, int bottom, int first_column, const Doubles* sums, int first_place) {
    for (int j = 0; j < kPanelVectors; ++j) {
      const int column = first_column + j * kLanes;
      const unsigned lanes = lanes_at(column);
      const bool is_run = columns_.out.is_run(column);
      for (int row = top; lanes != 0 && row < bottom; ++row) {
        const auto place = [&] { return (row - top) * kPanelVectors + j; };
        if (is_run && (row = store_decided<S>(row, bottom, column, sums + place())) == bottom)
          break;
        work_->hi[first_place + place()] = sums[place()];
        finish_vector<1>(row, column, lanes, {sums[place()], 0.0, slack_at(row, column)});
      }
    }
  }

  // Stores one vector for each row, and returns the row at which a lane was undecided.
  template <class S>
  SB_INLINE int store_decided(int row, int bottom, int column, const Doubles* sums) const {
    S* const out = sums_.operands[kOut].as<S>() + origin_[kOut] + columns_.out[column];
    const Lines& rows = rows_;
    const Doubles slacks = Doubles::load(columns_.norms + column) * error_;
    const auto store = [&](const Finish finish, Doubles divisor, auto bias) SB_LAMBDA {
      for (; row < bottom; ++row, sums += kPanelVectors) {
        const auto ends = enclose(finish, *sums, slacks * rows.norms[row], bias(), divisor);
        if (!store_if_decided(out + rows.out[row], ends)) break;
      }
      return row;
    };
    // The common finishes are spelt out, so that the compiler can simplify them.
    const Finish& finish = sums_.finish;
    if (finish.alpha == 1 && !finish.divides) {
      if (bias_ == Bias::none) return store({}, 1.0, []() SB_LAMBDA { return Doubles(0.0); });
      if (finish.beta == 1 && bias_ == Bias::by_column) {
        const Doubles bias = Doubles::load(columns_.biases + column);
        return store({1, 1}, 1.0, [bias]() SB_LAMBDA { return bias; });
      }
    }
    return store(finish, exact_or_zero(sums_.divisor),
                 [&]() SB_LAMBDA { return bias_at(bias_, row, column); });
  }

  // An infinite sigma makes a sum NaN whatever the result is, so that sum tells nothing.
  bool has_overflowed(int place, unsigned lanes) const {
    return (lanes & ~lanes_of(is_finite(work_->hi[place]))) != 0;
  }

  void finish_carefully(int top, int bottom, int first_column, int place) {
    for (int row = top; row < bottom; ++row) {
      for (int j = 0; j < kPanelVectors; ++j, ++place) {
        const int column = first_column + j * kLanes;
        const Doubles slack = slack_at(row, column);
        unsigned lanes = lanes_at(column);
        if (lanes == 0) continue;
        // Only a NaN among the factors makes a norm NaN.
        if (const unsigned nan = lanes & lanes_of(slack != slack);
            nan && !sums_.operands[kPresent]) {
          write(row, column, nan, not_a_number());
          lanes &= ~nan;
        }
        if (has_overflowed(place, lanes)) {
          leave_pending(row, column, lanes);
        } else if (lanes != 0) {
          finish_vector<2>(row, column, lanes, {work_->hi[place], work_->lo[place], slack});
        }
      }
    }
  }

  // Every term of an output is a multiple of q, the product of its row's and its column's quanta,
  // and so is every rounded sum of such multiples. In tier 1, all are exact while they stay below
  // 2^53 * q. In tier 2, the error is a multiple of q too, and so zero if it is less than q.
  void decide_exact_sums(int tier) {
    if (!std::exchange(has_quanta_, true)) {
      const int rows = rows_.padded_count(kLanes), columns = columns_.padded_count(kLanes);
      std::fill_n(rows_.quanta, rows, infinity());
      std::fill_n(columns_.quanta, columns, infinity());
      for_each_block([&](bool, bool) {
        find_quanta(block_of(rows_, kA, 0, rows), rows_.quanta);
        find_quanta(block_of(columns_, kB, 0, columns), columns_.quanta);
      });
    }
    const double factor = kSlackMargin * (tier == 1 ? kUnitRoundoff : error_);
    undecided_ = 0;
    for (int i = 0, count = std::exchange(pending_, 0); i < count; ++i) {
      const auto [row, column, lanes] = work_->pending[i];
      const auto exact = Doubles::load(columns_.norms + column) * (rows_.norms[row] * factor) <
                         Doubles::load(columns_.quanta + column) * rows_.quanta[row];
      const int across = column % kPanelColumns;
      const int place = place_of_sums(row, column - across) + across / kLanes;
      if ((lanes & lanes_of(exact)) == 0 || has_overflowed(place, lanes)) {
        leave_pending(row, column, lanes);
        continue;
      }
      finish_vector<2>(row, column, lanes,
                       {work_->hi[place], tier == 2 ? work_->lo[place] : Doubles(0.0),
                        select(exact, Doubles(0.0), slack_at(row, column))});
    }
  }

  void settle_the_rest() {
    // Each row's, then each column's, found when first needed.
    std::vector<std::optional<UnboundedFactors>> unbounded;
    const auto factors = [&](int line, int role, const Offsets& at) -> const UnboundedFactors& {
      unbounded.resize(rows_.count + columns_.count);
      return unbounded[line] ? *unbounded[line] : unbounded[line].emplace(sums_, role, at[role]);
    };
    Slot slots[kMaxSlots];
    int count = 0;
    for (int i = 0; i < pending_; ++i) {
      const Pending pending = work_->pending[i];
      const Offsets row = origin_.advanced(Cursor(product_.rows, rows_.first + pending.row).at());
      for_each_lane(pending.lanes, [&](int lane) {
        const int column = pending.column + lane;
        const Offsets at = row.advanced(Cursor(product_.columns, columns_.first + column).at());
        if (!is_finite(rows_.norms[pending.row] + columns_.norms[column]) &&
            settle_unbounded(sums_, at, factors(pending.row, kA, at),
                             factors(rows_.count + column, kB, at))) {
          return;
        }
        slots[count++] = Slot::of(at, 1);
        if (count == kMaxSlots) settle(sums_, slots, std::exchange(count, 0), 2, tally_);
      });
    }
    settle(sums_, slots, count, 2, tally_);
  }

  const MatrixProduct& product_;
  const Sums& sums_;
  std::unique_ptr<Workspace> work_;
  Lines &rows_, &columns_;
  Bias bias_ = Bias::none;
  int block_terms_;
  int64_t blocks_;

  Offsets origin_;
  int terms_ = 0, depth_ = 0;  // in this block; the depth is whole vectors
  double error_ = 0;
  bool has_quanta_ = false;
  int pending_ = 0;
  int64_t undecided_ = 0;
  Tally tally_;
};

// Cuts `size` lines into `count` nearly equal parts of whole panels.
struct Cuts {
  int64_t size, panel, count;

  int64_t panels() const { return ceil_div(size, panel); }
  int64_t start(int64_t part) const { return std::min(size, panels() * part / count * panel); }
  int length(int64_t part) const { return static_cast<int>(start(part + 1) - start(part)); }
};

}  // namespace

void multiply(const MatrixProduct& product) {
  if (multiply_by_residues(product)) return;
  multiply_in_doubles(product, {0, product.batches.size()}, {0, product.rows.size()},
                      {0, product.columns.size()});
}

void multiply_in_doubles(const MatrixProduct& product, Range batches, Range all_rows,
                         Range all_columns) {
  const auto cut = [](Range lines, int panel) {
    return Cuts{lines.count, panel, ceil_div(lines.count, kTileSize)};
  };
  Cuts rows = cut(all_rows, kPanelRows), columns = cut(all_columns, kPanelColumns);
  const int64_t threads = thread_count();
  const auto tiles = [&] { return batches.count * rows.count * columns.count; };
  const auto tile_terms = [&] {
    return (rows.size / rows.count + 8) * (columns.size / columns.count + 8) * product.sums.length;
  };
  // Smaller tiles pack more often, so there are only as many as keep the threads evenly busy.
  constexpr int64_t kTermsPerTask = 1 << 17;
  while (8 * round_up(tiles(), threads) > 9 * tiles() && tile_terms() > 2 * kTermsPerTask) {
    Cuts& longer = rows.size / rows.count > columns.size / columns.count ? rows : columns;
    if (longer.count == longer.panels()) break;
    ++longer.count;
  }
  const int64_t per_task = ceil_div(kTermsPerTask, tile_terms());
  parallel_for(ceil_div(tiles(), per_task), [&](int64_t task) {
    Tile tile(product);
    for (int64_t t = task * per_task; t < std::min(tiles(), (task + 1) * per_task); ++t) {
      const int64_t i = t % rows.count, j = t / rows.count % columns.count;
      tile.run(batches.first + t / (rows.count * columns.count), all_rows.first + rows.start(i),
               rows.length(i), all_columns.first + columns.start(j), columns.length(j));
    }
  });
}

}  // namespace samebits
