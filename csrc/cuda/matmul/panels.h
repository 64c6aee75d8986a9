// A block's tile of a matrix product, and the two ways to multiply its panels. The operands are
// read through tables of offsets, so windows and transposes are never copied.
#pragma once

#include "cuda/sums/contraction.h"

namespace samebits {

// A line is a row of a, or a column of b. The tile's rows come first.
constexpr int kTileRows = 128, kTileColumns = 64, kLines = kTileRows + kTileColumns;
constexpr int kStage = 16;          // terms of each line that are in shared memory at a time
constexpr int kPitch = kStage + 1;  // no pattern of access below then has a bank conflict
constexpr int kBlockTerms = 256;    // added in registers before they join the sums so far

// A thread has the outputs of 4 rows and 16 columns, in the places of `multiply_fragments`.
constexpr int kOwnRows = 4, kOwnColumns = 16, kSlots = kOwnRows * kOwnColumns;

SB_INLINE int row_of(int slot) {
  return thread_index() / kWarp * 32 + lane_index() / 4 + slot % kOwnRows * 8;
}
SB_INLINE int column_of(int slot) {
  return lane_index() % 4 * 2 + slot / (2 * kOwnRows) * 8 + slot / kOwnRows % 2;
}

struct alignas(16) Tile {
  double panels[kLines * kPitch];
  int64_t offsets[kLines + 2 * kBlockTerms];  // in bytes: the lines, and a block's terms in a and b
  int64_t out[kLines], bias[kLines];          // an output's is its row's plus its column's
  double norms[kLines], quanta[kLines];
  int64_t first_output, part, begin, end;  // of the terms
  int rows, columns;                       // that exist. The other lines repeat the last of them.
  int counts[kWarps];
};

SB_SHARED Tile tile;

SB_INLINE int64_t in_bytes(const Contraction& p, Role role, int64_t offset) {
  return offset << (p.dtype(role) == Dtype::float32 ? 2 : p.dtype(role) == Dtype::float64 ? 3 : 1);
}

// One thread's share of carrying a stage of one operand into the panels. Neighbouring threads take
// neighbouring terms or lines, whichever are closer in memory.
template <int kRole>
class Carrier {
 public:
  static constexpr int kOwnLines = kRole == kA ? kTileRows : kTileColumns;
  static constexpr int kCount = kOwnLines * kStage / kThreads;

  SB_INLINE explicit Carrier(const Contraction& p)
      : data_(p.data[kRole]), dtype_(p.dtype(kRole)), by_terms_(p.along >> kRole & 1) {
    const int thread = thread_index();
    line_ = (by_terms_ ? thread / kStage * kCount : thread % kOwnLines) + kRole * kTileRows;
    term_ = by_terms_ ? thread % kStage : thread / kOwnLines * kCount;
  }

  // Starts to read narrow terms from `first` on, of the block's.
  SB_INLINE void fetch(int first) {
    const auto address = addresses(first);
    if (dtype_ == Dtype::float32) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) bits_[i] = *reinterpret_cast<const uint32_t*>(address(i));
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) bits_[i] = *reinterpret_cast<const Word16*>(address(i));
    }
  }

  // Writes what was fetched. Only the first `terms` exist.
  SB_INLINE void deliver(int terms) {
    if (dtype_ == Dtype::bfloat16) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) bits_[i] = to_bits(decode_bfloat16(bits_[i]));
    } else if (dtype_ == Dtype::float16) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) bits_[i] = to_bits(decode_float16(bits_[i]));
    }
    write(terms, [&](int i) { return from_bits(bits_[i]); });
  }

  // Both at once, for any dtype.
  SB_INLINE void carry(int first, int terms) const {
    double values[kCount];
    load_from(addresses(first), dtype_, [](int) { return 0; }, values);
    write(terms, [&](int i) { return values[i]; });
  }

 private:
  struct Addresses {
    const char* origin;
    const int64_t* offsets;

    SB_INLINE const char* operator()(int i) const { return origin + offsets[i]; }
  };

  SB_INLINE Addresses addresses(int first) const {
    const int term = kLines + kRole * kBlockTerms + first + term_;
    // The second index is even. Saying so lets the compiler read two offsets at a time.
    return {data_ + tile.offsets[by_terms_ ? term : line_],
            tile.offsets + ((by_terms_ ? line_ : term) & ~1)};
  }

  // Each branch has constant offsets. A step in a variable would cost a register for each address.
  template <class Value>
  SB_INLINE void write(int terms, Value value) const {
    double* to = tile.panels + line_ * kPitch + term_;
    if (by_terms_) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) to[i * kPitch] = value(i);
#pragma unroll 1
      for (int i = 0; term_ >= terms && i < kCount; ++i) to[i * kPitch] = 0;
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) to[i] = value(i);
#pragma unroll 1
      for (int i = kCount - 1; i >= 0 && term_ + i >= terms; --i) to[i] = 0;
    }
  }

  const char* data_;
  Dtype dtype_;
  bool by_terms_;
  int line_, term_;
  uint32_t bits_[kCount];
};

// Fills the tables for the block of terms from `first` on, and returns how many it has. Entries
// past the end repeat the last term.
SB_INLINE int start_block(const Contraction& p, int64_t first) {
  const int terms = lesser(tile.end - first, kBlockTerms);
#pragma unroll 1
  for (int k = thread_index(); k < kBlockTerms && k < terms + kStage; k += kThreads) {
    const Offsets at = locate(p, kTerms, kTerms, first + lesser(k, terms - 1));
    tile.offsets[kLines + k] = in_bytes(p, kA, at[kA]);
    tile.offsets[kLines + kBlockTerms + k] = in_bytes(p, kB, at[kB]);
  }
  sync_block();
  return terms;
}

// Calls use() with each stage in the panels in turn.
template <class Use>
SB_INLINE void for_each_stage(const Contraction& p, Use use) {
  for (int64_t first = tile.begin; first < tile.end; first += kBlockTerms) {
    const int terms = start_block(p, first);
#pragma unroll 1
    for (int k = 0; k < terms; k += kStage) {
      Carrier<kA>(p).carry(k, terms - k);
      Carrier<kB>(p).carry(k, terms - k);
      sync_block();
      use();
      sync_block();
    }
  }
}

// Tier 1, on the tensor cores: sets the thread's sums and the tile's norms. The next stage is on
// its way to registers meanwhile.
SB_INLINE void multiply_roughly(const Contraction& p, double* sums) {
  const int thread = thread_index(), t = thread % 4;
  // Lane t gives the terms 4t to 4t + 3 to four successive products.
  const double* rows = tile.panels + row_of(0) * kPitch + 4 * t;
  const double* columns = tile.panels + (kTileRows + lane_index() / 4) * kPitch + 4 * t;
  const double* half_column = tile.panels + (kTileRows + thread / 2) * kPitch + thread % 2 * 8;
  double row_squares[kOwnRows] = {}, column_squares = 0;
  Carrier<kA> a(p);
  Carrier<kB> b(p);
  for (int64_t first = tile.begin; first < tile.end; first += kBlockTerms) {
    const int terms = start_block(p, first);
    double block[kOwnRows / 2][kOwnColumns / 2][4] = {};
    a.fetch(0), b.fetch(0);
#pragma unroll 1
    for (int k = 0; k < terms; k += kStage) {
      a.deliver(terms - k), b.deliver(terms - k);
      sync_block();
      if (k + kStage < terms) a.fetch(k + kStage), b.fetch(k + kStage);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        double x[kOwnRows];
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) x[i] = rows[8 * i * kPitch + step];
#pragma unroll
        for (int j = 0; j < kOwnColumns / 2; ++j) {
          const double y = columns[8 * j * kPitch + step];
          multiply_fragments(block[0][j], x[0], x[1], y);
          multiply_fragments(block[1][j], x[2], x[3], y);
        }
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) row_squares[i] = fma(x[i], x[i], row_squares[i]);
#pragma unroll
        for (int i = 2 * step; i < 2 * step + 2; ++i) {
          column_squares = fma(half_column[i], half_column[i], column_squares);
        }
      }
      sync_block();
    }
    const bool is_first = first == tile.begin;
#pragma unroll
    for (int group = 0; group < kSlots; group += 16) {
      double earlier[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) earlier[i] = is_first ? 0 : sums[group + i];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int row = i % kOwnRows, column = (group + i) / kOwnRows;
        sums[group + i] = earlier[i] + block[row / 2][column / 2][row % 2 * 2 + column % 2];
      }
    }
  }
  double squares = 0;  // lane t keeps those of its row t
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const double pair = row_squares[i] + shuffle_xor(row_squares[i], 1);
    const double all = pair + shuffle_xor(pair, 2);
    if (i == t) squares = all;
  }
  tile.norms[row_of(t)] = sqrt(squares);
  column_squares += shuffle_xor(column_squares, 1);
  if (thread % 2 == 0) tile.norms[kTileRows + thread / 2] = sqrt(column_squares);
  sync_block();
}

// The error of tier 1 over the product of the norms, which bounds the sum of |terms|
// (Cauchy-Schwarz). A term is exact, and goes through at most as many additions as its block has
// terms, and one for each block. kSlackMargin covers the rounding of the norms, and Higham's
// denominator.
SB_INLINE double rough_error() {
  const int64_t length = tile.end - tile.begin;
  return static_cast<double>(lesser(length, kBlockTerms) + length / kBlockTerms + 1) *
         kUnitRoundoff;
}

// Sets the tile's norms and quanta. The floor exceeds what the squares lose to underflow, and keeps
// u^2 * sigma far above what the products of tier 2 lose.
SB_OUTLINE void measure_lines(const Contraction& p) {
  constexpr double kSquaresFloor = 0x1p-900;
  double squares[2] = {kSquaresFloor, kSquaresFloor}, quanta[2] = {infinity(), infinity()};
  for_each_stage(p, [&] {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int line = thread_index() + i * kThreads;
#pragma unroll 4
      for (int k = 0; line < kLines && k < kStage; ++k) {
        const double x = tile.panels[line * kPitch + k];
        squares[i] = fma(x, x, squares[i]), quanta[i] = min(quantum_of(x), quanta[i]);
      }
    }
  });
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int line = thread_index() + i * kThreads;
    if (line < kLines) tile.norms[line] = sqrt(squares[i]), tile.quanta[line] = quanta[i];
  }
  sync_block();
}

// A power of two between 3.9 and 16 times the product of an output's norms, or else not finite.
SB_INLINE double sigma_of(int slot) {
  const auto scale = [](int line) {
    return 4 * from_bits(to_bits(tile.norms[line]) & to_bits(infinity()));
  };
  return scale(row_of(slot)) * scale(kTileRows + column_of(slot));
}

constexpr int kCarefulSlots = kSlots / 2;

// Tier 2, for half of the thread's slots: words[2i] + words[2i + 1] is the sum of slot first + i.
//
// Each sum starts at sigma and so stays within a third of it, and the difference of two of its
// values is exact (Sterbenz). One fma then recovers what a step rounded away, at most u * sigma, to
// within u^2 * sigma. `lost` starts a stage below u * sigma, so adding the j-th of these to it errs
// by at most (j + 1) * u^2 * sigma. That makes 16 + 152 such units for a stage.
SB_OUTLINE void multiply_carefully(const Contraction& p, int first, double* words) {
  const double* rows = tile.panels + row_of(first) * kPitch;
  const double* columns = tile.panels + (kTileRows + column_of(first)) * kPitch;
  double sums[kCarefulSlots], lost[kCarefulSlots];
#pragma unroll
  for (int i = 0; i < kCarefulSlots; ++i) sums[i] = sigma_of(first + i), lost[i] = 0;
  for_each_stage(p, [&] {
#pragma unroll 1
    for (int k = 0; k < kStage; ++k) {
#pragma unroll
      for (int i = 0; i < kCarefulSlots; ++i) {
        const double x = rows[(row_of(i) - row_of(0)) * kPitch + k];
        const double y = columns[(column_of(i) - column_of(0)) * kPitch + k];
        const double next = fma(x, y, sums[i]);
        lost[i] += fma(x, y, sums[i] - next);
        sums[i] = next;
      }
    }
#pragma unroll
    for (int i = 0; i < kCarefulSlots; ++i) {
      const DoubleDouble<double> sum = fast_two_sum(sums[i], lost[i]);
      sums[i] = sum.hi, lost[i] = sum.lo;
    }
  });
#pragma unroll
  for (int i = 0; i < kCarefulSlots; ++i) {
    words[2 * i] = sums[i] - sigma_of(first + i), words[2 * i + 1] = lost[i];
  }
}

// The error of tier 2 over sigma.
SB_INLINE double careful_error() {
  const int64_t stages = (tile.end - tile.begin + kStage - 1) / kStage;
  return static_cast<double>(stages) * (168 * kUnitRoundoff * kUnitRoundoff);
}

}  // namespace samebits
