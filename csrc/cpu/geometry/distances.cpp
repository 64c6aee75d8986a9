// The differences are taken in double, as the definition takes them. Those of floats, and their
// products with floats or each other, can neither overflow nor underflow.
#include "cpu/geometry/distances.h"

#include <algorithm>
#include <atomic>

#include "arithmetic/finish.h"
#include "cpu/elements.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sums/access.h"

namespace samebits {
namespace {

constexpr int kPair = 2 * kLanes;
constexpr int64_t kTileRows = 256, kTileColumns = 128, kGrain = 1 << 16;

// `count` elements of a matrix of the batch, from (i, j) on, along dimension 1 or 2.
void read_line(double* to, const View& view, int64_t b, int64_t i, int64_t j, int dim,
               int64_t count) {
  const int64_t at = b * view.strides[0] + i * view.strides[1] + j * view.strides[2];
  read_elements(to, view.data + at * size_of(view.dtype), view.dtype, view.strides[dim], count);
}

// Stores the lanes [begin, end) of two vectors from out[at] on, and tells if any is undecided.
SB_INLINE bool store_pair(Interval<Doubles> first, Interval<Doubles> second, float* out, int64_t at,
                          int64_t begin, int64_t end) {
  const Floats lower = narrow(first.lower, second.lower), upper = narrow(first.upper, second.upper);
  const auto alike = (to_bits(lower) == to_bits(upper)) & (lower == upper);
  const Floats result = select(alike, lower, Floats(static_cast<float>(not_a_number())));
  if (begin <= 0 && end >= kPair) return result.store(out + at), !all(alike);
  bool is_undecided = false;
  for (int64_t lane = std::max<int64_t>(begin, 0); lane < std::min<int64_t>(end, kPair); ++lane) {
    out[at + lane] = result[lane], is_undecided |= !alike[lane];
  }
  return is_undecided;
}

// The same for the distances of one point of float64 from those of a panel.
bool store_wide_pair(const double* point, const double* panel, int64_t width, double* out,
                     int64_t at, int64_t begin, int64_t end) {
  constexpr Finish finish = {1, 0, false, true, Dtype::float64};
  bool is_undecided = false;
  for (int first = 0; first < kPair && first < end; first += kLanes) {
    auto sum = Compensated<Doubles>::zero();
    for (int64_t k = 0; k < width; ++k) {
      const Doubles d = point[k] - Doubles::load(panel + k * kPair + first);
      sum.add_product(d, d);
    }
    Doubles result;
    const auto decided = round_carefully(finish, sum, Doubles(0.0), Doubles(1.0), result);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (first + lane < begin || first + lane >= end) continue;
      out[at + first + lane] = decided[lane] ? result[lane] : not_a_number();
      is_undecided |= !decided[lane];
    }
  }
  return is_undecided;
}

}  // namespace

// No square is negative, and each goes through at most width + 1 roundings. That moves the root by
// half as many units u, and the root, the factor and the product round once each: twice that is the
// margin.
bool estimate_distances(const View& x, const View& y, bool above_diagonal, char* out) {
  constexpr int kRows = 4;
  const int64_t rows = x.sizes[1], columns = y.sizes[1], width = x.sizes[2];
  const int64_t down = ceil_div(rows, kTileRows), across = ceil_div(columns, kTileColumns);
  const double margin = static_cast<double>(width + 8) * kUnitRoundoff;
  const int64_t pitch = round_up(std::min(columns, kTileColumns), kPair);
  std::atomic<bool> any_undecided{false};
  const int64_t grain = kGrain / (std::min(rows, kTileRows) * pitch * width);
  parallel_ranges(x.sizes[0] * down * across, grain, [&](int64_t begin, int64_t end) {
    const Scratch<double> panels(pitch * width), lines(kRows * width), line(width);
    bool is_undecided = false;
    for (int64_t job = begin; job < end; ++job) {
      const int64_t b = job / (down * across), top = job / across % down * kTileRows;
      const int64_t left = job % across * kTileColumns;
      const int64_t count = std::min(kTileColumns, columns - left);
      const int64_t bottom = std::min(top + kTileRows, above_diagonal ? left + count - 1 : rows);
      if (top >= bottom) continue;
      if (job > begin) check_interrupt();
      for (int64_t j = 0; j < round_up(count, kPair); ++j) {
        read_line(line.data(), y, b, left + std::min(j, count - 1), 0, 2, width);
        for (int64_t k = 0; k < width; ++k) {
          panels[(j / kPair * width + k) * kPair + j % kPair] = line[k];
        }
      }
      for (int64_t i = top; i < bottom; i += kRows) {
        for (int r = 0; r < kRows; ++r) {
          read_line(&lines[r * width], x, b, std::min(i + r, bottom - 1), 0, 2, width);
        }
        for (int64_t j = 0; j < count; j += kPair) {
          if (above_diagonal && left + j + kPair <= i) continue;
          const auto store = [&](int r, auto write) SB_LAMBDA {
            const int64_t row = i + r, column = left + j;
            const int64_t skipped = above_diagonal ? (row + 1) * (row + 2) / 2 : 0;
            is_undecided |=
                write((b * rows + row) * columns + column - skipped,
                      above_diagonal ? row + 1 - column : 0, row < bottom ? count - j : 0);
          };
          if (x.dtype == Dtype::float64) {
            for (int r = 0; r < kRows; ++r) {
              store(r, [&](auto... place) {
                return store_wide_pair(&lines[r * width], &panels[j * width], width,
                                       reinterpret_cast<double*>(out), place...);
              });
            }
            continue;
          }
          Doubles sums[kRows][2];
          for (auto& pair : sums) pair[0] = pair[1] = 0.0;
          const double* panel = &panels[j * width];
          for (int64_t k = 0; k < width; ++k, panel += kPair) {
#pragma GCC unroll 8
            for (int n = 0; n < 2 * kRows; ++n) {
              const Doubles d = lines[n / 2 * width + k] - Doubles::load(panel + n % 2 * kLanes);
              sums[n / 2][n % 2] = mul_add(d, d, sums[n / 2][n % 2]);
            }
          }
          const auto ends = [&](Doubles sum) SB_LAMBDA {
            const Doubles root = sqrt(sum);
            return Interval<Doubles>{root * (1 - margin), root * (1 + margin)};
          };
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            store(r, [&](auto... place) SB_LAMBDA {
              return store_pair(ends(sums[r][0]), ends(sums[r][1]), reinterpret_cast<float*>(out),
                                place...);
            });
          }
        }
      }
    }
    if (is_undecided) any_undecided = true;
  });
  return any_undecided;
}

// A term goes through the rounding of its product, the additions of its tile, and one for each
// tile: see Terms::total.
bool estimate_pulls(const View& x, const View& y, const View& weights, float* out) {
  constexpr int kRows = 2;
  constexpr int64_t kHeight = 32;
  const int64_t rows = x.sizes[1], columns = y.sizes[1], width = x.sizes[2];
  const int64_t down = ceil_div(rows, kHeight), pitch = round_up(width, kPair);
  const auto depth =
      static_cast<double>(1 + std::min(columns, kTileColumns) + ceil_div(columns, kTileColumns));
  std::atomic<bool> any_undecided{false};
  const int64_t grain = kGrain / (kHeight * columns * width);
  parallel_ranges(x.sizes[0] * down, grain, [&](int64_t begin, int64_t end) {
    const Scratch<double> memory((3 * kHeight + kTileColumns) * pitch);
    double *const xs = memory.data(), *const totals = xs + kHeight * pitch;
    double *const sizes = totals + kHeight * pitch, *const ys = sizes + kHeight * pitch;
    std::fill_n(xs, (3 * kHeight + kTileColumns) * pitch, 0.0);
    bool is_undecided = false;
    for (int64_t job = begin; job < end; ++job) {
      const int64_t b = job / down, top = job % down * kHeight;
      const int64_t height = std::min(kHeight, rows - top);
      std::fill_n(totals, 2 * kHeight * pitch, 0.0);
      for (int64_t i = 0; i < height; ++i) read_line(xs + i * pitch, x, b, top + i, 0, 2, width);
      for (int64_t left = 0; left < columns; left += kTileColumns) {
        check_interrupt();
        const int64_t count = std::min(kTileColumns, columns - left);
        for (int64_t j = 0; j < count; ++j) read_line(ys + j * pitch, y, b, left + j, 0, 2, width);
        for (int64_t i = 0; i < height; i += kRows) {
          double w[kRows][kTileColumns];
          for (int r = 0; r < kRows; ++r) {
            read_line(w[r], weights, b, top + std::min(i + r, height - 1), left, 2, count);
          }
          for (int64_t k = 0; k < pitch; k += kPair) {
            const auto at = [&](int n) { return (i + n / 2) * pitch + k + n % 2 * kLanes; };
            Doubles sum[2 * kRows], size[2 * kRows];
            for (int n = 0; n < 2 * kRows; ++n) sum[n] = size[n] = 0.0;
            for (int64_t j = 0; j < count; ++j) {
#pragma GCC unroll 4
              for (int n = 0; n < 2 * kRows; ++n) {
                const Doubles weight = w[n / 2][j];
                const Doubles d =
                    Doubles::load(xs + at(n)) - Doubles::load(ys + j * pitch + k + n % 2 * kLanes);
                sum[n] = mul_add(weight, d, sum[n]);
                size[n] = mul_add(abs(weight), abs(d), size[n]);
              }
            }
#pragma GCC unroll 4
            for (int n = 0; n < 2 * kRows; ++n) {
              (Doubles::load(totals + at(n)) + sum[n]).store(totals + at(n));
              (Doubles::load(sizes + at(n)) + size[n]).store(sizes + at(n));
            }
          }
        }
      }
      const auto ends = [&](int64_t at) {
        const Doubles slack = Doubles::load(sizes + at) * (depth * kUnitRoundoff);
        return enclose(Finish{}, Doubles::load(totals + at), slack, Doubles(0.0), Doubles(1.0));
      };
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t k = 0; k < width; k += kPair) {
          is_undecided |= store_pair(ends(i * pitch + k), ends(i * pitch + k + kLanes), out,
                                     (b * rows + top + i) * width + k, 0, width - k);
        }
      }
    }
    if (is_undecided) any_undecided = true;
  });
  return any_undecided;
}

}  // namespace samebits
