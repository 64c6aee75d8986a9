#include "cpu/sums/accumulate.h"

#include <algorithm>
#include <mutex>

#include "arithmetic/absorb.h"
#include "cpu/elements.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

constexpr int64_t kBlock = 512, kGrain = 1 << 14;

// Replaces each term by its rest, and tells whether any of those is not zero.
bool absorb_all(double* sums, double* terms, int64_t count) {
  bool rests = false;
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) rests |= (terms[i] = absorb(sums[i], terms[i])) != 0;
  };
  int64_t i = 0;
  for (; i + Doubles::size <= count; i += Doubles::size) {
    const auto [hi, lo] = two_sum(Doubles::load(sums + i), Doubles::load(terms + i));
    if (any(lo != 0.0)) {
      if (!all(abs(lo) < infinity())) {
        one_by_one(i, i + Doubles::size);
        continue;
      }
      rests = true;
    }
    hi.store(sums + i);
    lo.store(terms + i);
  }
  one_by_one(i, count);
  return rests;
}

}  // namespace

std::vector<Leftover> accumulate(const std::vector<double*>& planes, const View& terms,
                                 int64_t first, const int64_t* places) {
  std::vector<Leftover> leftovers;
  std::mutex mutex;
  const int64_t stride = terms.strides[0], longest = places ? 1 : kBlock;
  const auto add_range = [&](int64_t begin, int64_t end) {
    double block[kBlock];
    for (int64_t i = begin; i < end; i += longest) {
      const int64_t count = std::min(longest, end - i), place = places ? places[i] : first + i;
      read_elements(block, terms.data + i * stride * size_of(terms.dtype), terms.dtype, stride,
                    count);
      size_t depth = 0;
      while (depth < planes.size() && absorb_all(planes[depth] + place, block, count)) ++depth;
      if (depth < planes.size()) continue;
      const std::lock_guard<std::mutex> lock(mutex);
      for (int64_t j = 0; j < count; ++j) {
        if (block[j] != 0) leftovers.push_back({place + j, block[j]});
      }
    }
  };
  if (places) {
    add_range(0, terms.sizes[0]);  // a place may repeat
  } else {
    parallel_ranges(terms.sizes[0], kGrain, add_range);
  }
  return leftovers;
}

// The quotient of an exact sum S by d is rounded to a double first, which does harm only if that
// lands on a midpoint m of the dtype although S != d * m. But m has at most 25 bits and d at most
// 28, so d * m is a double, and any other double differs from it by a factor of at least 2^-53.
// Rounding to m bridges less than that, unless m is a power of two and S lies above d * m, in which
// case the factor between those two is more than 2^-53.
std::vector<int64_t> round_columns(const View& rows, int64_t divisor, const View& out) {
  std::vector<int64_t> undecided;
  std::mutex mutex;
  const double d = static_cast<double>(divisor);
  parallel_ranges(rows.sizes[1], kGrain, [&](int64_t begin, int64_t end) {
    double sums[kBlock], errors[kBlock], terms[kBlock];
    for (int64_t i = begin; i < end; i += kBlock) {
      const int64_t count = std::min(kBlock, end - i);
      const auto read = [&](double* to, int64_t row) {
        const int64_t offset = row * rows.strides[0] + i * rows.strides[1];
        read_elements(to, rows.data + offset * size_of(rows.dtype), rows.dtype, rows.strides[1],
                      count);
        std::fill(to + count, to + kBlock, 0.0);
      };
      read(sums, 0);
      Doubles all_errors = 0.0;
      for (int64_t row = 1; row < rows.sizes[0]; ++row) {
        read(terms, row);
        for (int64_t j = 0; j < count; j += Doubles::size) {
          const auto [hi, lo] = two_sum(Doubles::load(sums + j), Doubles::load(terms + j));
          const Doubles error = row == 1 ? abs(lo) : abs(lo) + Doubles::load(errors + j);
          hi.store(sums + j);
          error.store(errors + j);
          all_errors += error;
        }
      }
      for (int64_t j = 0; j < count; j += Doubles::size) {
        const Doubles sum = Doubles::load(sums + j) + 0.0;  // an exact zero is +0
        (divisor == 1 ? sum : sum / d).store(sums + j);
      }
      write_elements(out.data + i * size_of(out.dtype), out.dtype, 1, sums, count);
      if (all(all_errors == 0.0)) continue;
      const std::lock_guard<std::mutex> lock(mutex);
      for (int64_t j = 0; j < count; ++j) {
        if (errors[j] != 0) undecided.push_back(i + j);
      }
    }
  });
  return undecided;
}

}  // namespace samebits
