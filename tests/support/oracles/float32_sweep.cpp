// The inner loop of float32_sweep.py: finds the results that an interval does not confirm.
#include <stdint.h>

namespace {

constexpr int kBlock = 2048, kRow = 9;

struct Interval {
  double centre, margin;
};

struct Doubt {
  double position;
  Interval interval;
};

inline int32_t word(float x) {
  int32_t bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return bits;
}

// Zero if both ends round to `result`.
inline int32_t difference(float result, Interval interval) {
  const float lower = interval.centre - interval.margin, upper = interval.centre + interval.margin;
  const int32_t bits = (word(result) ^ word(lower)) | (word(result) ^ word(upper));
  return bits & -int32_t{(result == result) | (lower == lower)};
}

// Each block has a row of parameters, whose last is its margin; a negative one skips the block.
// The result at `probe` is listed in any case.
template <class Enclose>
int scan(const float* results, const double* rows, int blocks, int probe, Doubt* doubts,
         Enclose enclose) {
  int count = 0;
  for (int start = 0; start < blocks * kBlock; start += kBlock, rows += kRow) {
    if (rows[8] < 0) continue;
    int32_t differs = start <= probe && probe < start + kBlock;
    for (int i = 0; i < kBlock; ++i) differs |= difference(results[start + i], enclose(rows, i));
    for (int i = 0; differs && i < kBlock; ++i) {
      const Interval interval = enclose(rows, i);
      if (difference(results[start + i], interval) || start + i == probe) {
        doubts[count++] = {double(start + i), interval};
      }
    }
  }
  return count;
}

}  // namespace

#define SCAN(name)                                                                               \
  extern "C" int name(const float* results, const double* rows, const double* table, int blocks, \
                      int probe, Doubt* doubts)

// A row has eight coefficients, and the table has the variable at each position.
SCAN(polynomial) {
  return scan(results, rows, blocks, probe, doubts, [=](const double* row, int i) {
    double value = row[7];
    for (int k = 6; k >= 0; --k) value = value * table[i] + row[k];
    return Interval{value, row[8]};
  });
}

// A row starts with the weights of the table's cosines and sines.
SCAN(rotation) {
  return scan(results, rows, blocks, probe, doubts, [=](const double* row, int i) {
    return Interval{row[0] * table[i] + row[1] * table[kBlock + i], row[8]};
  });
}

// A quotient t of two of those errs by as much as they do, times about 1 + t^2.
SCAN(quotient) {
  return scan(results, rows, blocks, probe, doubts, [=](const double* row, int i) {
    const double cos = table[i], sin = table[kBlock + i];
    const double t = (row[0] * cos + row[1] * sin) / (row[2] * cos + row[3] * sin);
    return Interval{t, row[8] * (1 + t * t)};
  });
}
