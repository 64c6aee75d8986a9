// Moves lines of a tensor to and from buffers of doubles: one line, or one in each lane.
#pragma once

#include "cpu/sums/access.h"
#include "cpu/sums/axes.h"

namespace samebits {

template <class V>
constexpr int kLinesIn = sizeof(V) / sizeof(double);

struct Lines {
  Operand tensor;
  const int64_t* starts;  // one for each lane. Spare lanes repeat the last line
  int64_t step;
  bool paired = false;  // each position holds a real and an imaginary part, side by side
};

// Takes the next `count` lines from the cursor, and lists their starts in each role for `lanes`.
template <int kCount, int kMost>
SB_INLINE void list_starts(const Axes& axes, Cursor& cursor, int64_t count, int64_t lanes,
                           int64_t (&starts)[kCount][kMost]) {
  for (int64_t done = 0; done < count;) {
    const int64_t run = std::min(count - done, cursor.left_in_run());
    for (int role = 0; role < kCount; ++role) {
      const int64_t at = cursor.at()[role], step = axes[0].step[role];
      for (int64_t i = 0; i < run; ++i) starts[role][done + i] = at + i * step;
    }
    cursor.advance(run);
    done += run;
  }
  for (auto& row : starts) std::fill(row + count, row + lanes, row[count - 1]);
}

// Positions [first, first + count) of the lines lie `spacing` apart in the buffer, from its start.
// The spacing of pairs is 2. Writing rounds once.
void read_lines(const Lines& lines, int64_t first, int64_t count, Doubles* to, int spacing);
void read_lines(const Lines& lines, int64_t first, int64_t count, double* to, int spacing);
void write_lines(const Lines& lines, int64_t first, int64_t count, const Doubles* from,
                 int spacing);
void write_lines(const Lines& lines, int64_t first, int64_t count, const double* from, int spacing);

}  // namespace samebits
