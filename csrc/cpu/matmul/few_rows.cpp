// A few rows times a matrix that is read once, in place, since packing it would be most of the
// work.
#include "cpu/matmul/gemm.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sums/transpose.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kMostRows = 8, kGroupRows = 4;
constexpr int64_t kLongestSum = 1 << 15;  // beyond it, the bounds below grow loose
constexpr int64_t kDotBlock = 128 * kLanes;
constexpr int kStreams = 8;
constexpr int64_t kWidestStream = 4096;

// How many vectors of the matrix fit in sixteen registers beside their sums for so many rows.
constexpr int vectors_for(int rows) { return rows <= 2 ? 4 : 2; }

// A group of rows times some columns.
template <class S>
struct Part {
  const double* a;  // rows of `padded_length` terms, which end in zeros
  int64_t length, padded_length;
  const S* b;
  int64_t step;  // between columns, or between terms, whichever is not 1
  int64_t columns, pitch;
  Doubles* sums;     // row r has `pitch` vectors from r * pitch on
  Doubles* squares;  // of each column
};

template <class S>
SB_INLINE Doubles load_first(const S* from, int64_t count) {
  return make_doubles([&](int lane)
                          SB_LAMBDA { return lane < count ? value_of(from[lane]) : 0.0; });
}

// Adds the terms [begin, end) for one vector of columns that are each contiguous.
template <int kRows, class S>
SB_INLINE void add_dots(const Part<S>& part, int64_t vector, int64_t begin, int64_t end) {
  constexpr int kWidth = std::min(kLanes, vectors_for(kRows));
  Doubles lanes[kRows + 1][kLanes];
  for (int first = 0; first < kLanes; first += kWidth) {
    const S* b[kWidth];
    Doubles sums[kRows + 1][kWidth];
    for (int j = 0; j < kWidth; ++j) {
      b[j] = part.b + std::min(vector * kLanes + first + j, part.columns - 1) * part.step;
      for (int r = 0; r <= kRows; ++r) sums[r][j] = 0.0;
    }
    const auto add = [&](int64_t k, auto load) SB_LAMBDA {
#pragma GCC unroll 4
      for (int j = 0; j < kWidth; ++j) {
        const Doubles y = load(b[j] + k);
        sums[kRows][j] = mul_add(y, y, sums[kRows][j]);
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          sums[r][j] = mul_add(Doubles::load(part.a + r * part.padded_length + k), y, sums[r][j]);
        }
      }
    };
    constexpr int kLine = std::max<int>(64 / sizeof(S), kLanes);
    const auto whole = [](const S* from) SB_LAMBDA { return load_doubles(from); };
    int64_t k = begin;
    for (; k + kLine <= end; k += kLine) {
      for (int j = 0; j < kWidth; ++j) prefetch(b[j], k + kLanes * part.step);
#pragma GCC unroll 1
      for (int i = 0; i < kLine; i += kLanes) add(k + i, whole);
    }
    for (; k + kLanes <= end; k += kLanes) add(k, whole);
    if (k < end) add(k, [&](const S* from) SB_LAMBDA { return load_first(from, end - k); });
    for (int r = 0; r <= kRows; ++r) {
      for (int j = 0; j < kWidth; ++j) lanes[r][first + j] = sums[r][j];
    }
  }
  for (int r = 0; r < kRows; ++r) part.sums[r * part.pitch + vector] += lane_sums(lanes[r]);
  part.squares[vector] += lane_sums(lanes[kRows]);
}

template <int kRows, class S>
void multiply_dots(const Part<S> part, int64_t vector) {
  for (int64_t k = 0; k < part.length; k += kDotBlock) {
    add_dots<kRows>(part, vector, k, std::min(part.length, k + kDotBlock));
  }
}

// Adds a block of terms, each contiguous over the columns, for kWidth vectors of those.
template <int kRows, int kWidth, class S, class Load>
SB_INLINE void add_streams(const Part<S>& part, int64_t vector, int64_t begin, int64_t end,
                           Load load) {
  // A little further in each stream, or else the start of the next block's.
  const int64_t further = vector * kLanes + 128;
  const int64_t ahead = further < part.columns ? 128
                        : end + kStreams <= part.length && part.columns >= 128
                            ? 128 - part.columns + kStreams * part.step
                            : 0;
  Doubles sums[kRows + 1][kWidth];
  for (int r = 0; r <= kRows; ++r) std::fill_n(sums[r], kWidth, Doubles(0.0));
  for (int64_t k = begin; k < end; ++k) {
    const S* b = part.b + k * part.step + vector * kLanes;
    if (kWidth > 1) prefetch<kWidth * kLanes>(b, ahead);
#pragma GCC unroll 4
    for (int j = 0; j < kWidth; ++j) {
      const Doubles y = load(b + j * kLanes);
      sums[kRows][j] = mul_add(y, y, sums[kRows][j]);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        sums[r][j] = mul_add(Doubles(part.a[r * part.padded_length + k]), y, sums[r][j]);
      }
    }
  }
#pragma GCC unroll 4
  for (int j = 0; j < kWidth; ++j) {
    part.squares[vector + j] += sums[kRows][j];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) part.sums[r * part.pitch + vector + j] += sums[r][j];
  }
}

template <int kRows, class S>
void multiply_streams(const Part<S> part, int64_t begin) {
  constexpr int kWidth = vectors_for(kRows);
  const int64_t end = std::min(part.length, begin + kStreams);
  const auto whole = [](const S* from) SB_LAMBDA { return load_doubles(from); };
  int64_t v = 0;
  for (; (v + kWidth) * kLanes <= part.columns; v += kWidth) {
    add_streams<kRows, kWidth>(part, v, begin, end, whole);
  }
  for (; v < part.pitch; ++v) {
    add_streams<kRows, 1>(part, v, begin, end, [&](const S* from) SB_LAMBDA {
      return load_first(from, part.columns - v * kLanes);
    });
  }
}

class FewRows {
 public:
  FewRows(const MatrixProduct& product, int64_t width)
      : product_(product),
        sums_(product.sums),
        rows_(static_cast<int>(product.rows.size())),
        padded_length_(round_up(sums_.length, kLanes)),
        a_(rows_ * padded_length_),
        totals_((rows_ + 2) * ceil_div(width, kLanes)) {
    sums_.lane_step = product.columns[0].step;
  }

  void run(int64_t batch, int64_t first, int64_t count) {
    if (batch != std::exchange(batch_, batch)) read_rows();
    const int64_t pitch = ceil_div(count, kLanes);
    std::fill_n(totals_.data(), (rows_ + 2) * pitch, Doubles(0.0));
    with_stored(sums_.operands[kB].dtype, [&](auto stored) {
      if constexpr (!std::is_same_v<decltype(stored), double>) {
        multiply<decltype(stored)>(first, count, pitch);
      }
    });
    // A term goes through the additions of its block, and then one for each block. The product of
    // the norms bounds the sum of |terms|.
    const int64_t depth = has_dots() ? std::min(kDotBlock, padded_length_) / kLanes +
                                           kLaneSumDepth + ceil_div(sums_.length, kDotBlock)
                                     : kStreams + ceil_div(sums_.length, kStreams);
    Doubles* errors = &totals_[rows_ * pitch];
    for (int64_t v = 0; v < pitch; ++v) {
      errors[v] = sqrt(errors[v]) * (static_cast<double>(depth) * kUnitRoundoff);
    }
    Slot slots[kBatch];
    Estimate estimates[kBatch];
    int n = 0;
    for (int r = 0; r < rows_; ++r) {
      Offsets at = starts_[r].advanced(sums_.lane_step, first);
      for (int64_t v = 0; v < pitch; ++v, at.advance(sums_.lane_step, kLanes)) {
        slots[n] = Slot::of(at, std::min<int64_t>(kLanes, count - v * kLanes));
        estimates[n++] = {totals_[r * pitch + v], 0.0, errors[v] * norms_[r]};
        if (n == kBatch) settle_estimated(sums_, slots, std::exchange(n, 0), estimates, tally_);
      }
    }
    settle_estimated(sums_, slots, n, estimates, tally_);
    tally_.outputs += rows_ * count;
  }

 private:
  static constexpr int kBatch = 32;

  bool has_dots() const { return (*sums_.reduced)[0].step[kB] == 1; }

  void read_rows() {
    const Offsets origin = Cursor(product_.batches, batch_).at();
    const int64_t step = (*sums_.reduced)[0].step[kA];
    const Operand a = sums_.operands[kA];
    for (int r = 0; r < rows_; ++r) {
      starts_[r] = origin.advanced(Cursor(product_.rows, r).at());
      Doubles squares = 0.0;
      for (int64_t k = 0; k < sums_.length; k += kLanes) {
        const int count = static_cast<int>(std::min<int64_t>(kLanes, sums_.length - k));
        const Doubles x = a.load(starts_[r][kA] + k * step, step, count);
        x.store(&a_[r * padded_length_ + k]);
        squares = mul_add(x, x, squares);
      }
      norms_[r] = sqrt(lane_sum(squares));
    }
  }

  template <class S>
  void multiply(int64_t first, int64_t count, int64_t pitch) {
    using Kernel = void (*)(Part<S>, int64_t);
    constexpr Kernel kKernels[2][kGroupRows] = {
        {multiply_streams<1>, multiply_streams<2>, multiply_streams<3>, multiply_streams<4>},
        {multiply_dots<1>, multiply_dots<2>, multiply_dots<3>, multiply_dots<4>}};
    const bool dots = has_dots();
    const S* b = sums_.operands[kB].as<S>() + starts_[0][kB] + first * sums_.lane_step[kB];
    const int64_t step = dots ? sums_.lane_step[kB] : (*sums_.reduced)[0].step[kB];
    // The second group of rows finds the same piece of the matrix in the cache.
    for (int64_t i = 0; i < (dots ? pitch : sums_.length); i += dots ? 1 : kStreams) {
      for (int r = 0; r < rows_; r += kGroupRows) {
        Doubles* squares = &totals_[(rows_ + r / kGroupRows) * pitch];
        kKernels[dots][std::min(kGroupRows, rows_ - r) - 1](
            {&a_[r * padded_length_], sums_.length, padded_length_, b, step, count, pitch,
             &totals_[r * pitch], squares},
            i);
      }
    }
  }

  const MatrixProduct& product_;
  Sums sums_;
  const int rows_;
  const int64_t padded_length_;
  const Scratch<double, 8192> a_;
  const Scratch<Doubles, 8192> totals_;  // each row's sums, then each group's squares
  int64_t batch_ = -1;
  Offsets starts_[kMostRows];
  double norms_[kMostRows];
  Tally tally_;
};

}  // namespace

bool suits_few_rows(const Sums& sums, int64_t rows, const Axis& columns, int matrix) {
  const Axes& terms = *sums.reduced;
  return rows <= kMostRows && columns.size >= 16 && terms.count() == 1 && sums.length >= 32 &&
         sums.length <= kLongestSum && (terms[0].step[matrix] == 1 || columns.step[matrix] == 1) &&
         sums.suits_tier_one() && tiers.first == 1;
}

void multiply_few_rows(const MatrixProduct& product) {
  const int64_t columns = product.columns.size(), batches = product.batches.size();
  // Streams are fastest in long runs, so each thread gets one if that is all there is.
  const int64_t share = ceil_div(columns, ceil_div(thread_count(), batches));
  const bool dots = (*product.sums.reduced)[0].step[kB] == 1;
  const int64_t widest = dots ? 64 : kWidestStream;
  const int64_t width = round_up(ceil_div(share, ceil_div(share, widest)), 16);
  const int64_t parts = ceil_div(columns, width);
  const int64_t grain = (1 << 15) / (width * product.sums.length);
  parallel_ranges(batches * parts, grain, [&](int64_t begin, int64_t end) {
    FewRows worker(product, width);
    for (int64_t job = begin; job < end; ++job) {
      const int64_t first = job % parts * width;
      worker.run(job / parts, first, std::min(width, columns - first));
    }
  });
}

}  // namespace samebits
