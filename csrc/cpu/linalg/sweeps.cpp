#include "cpu/linalg/sweeps.h"

#include "cpu/linalg/basic/packs.h"

namespace samebits::linalg {
namespace {

using Angle = Rotations::Angle;

constexpr int kPacks = 4;

template <int kCount>
void turn(double* columns, const Angle* angles, int64_t count) {
  Doubles x[kCount];
  for (int i = 0; i < kCount; ++i) x[i] = load(columns + i * kLanes);
  for (int64_t k = 0; k < count; ++k, columns += kCount * kLanes) {
    const Doubles c = angles[k].c, s = angles[k].s;
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const Doubles y = load(columns + (kCount + i) * kLanes);
      store(columns + i * kLanes, fma(c, x[i], s * y));
      x[i] = fma(-s, x[i], c * y);
    }
  }
  for (int i = 0; i < kCount; ++i) store(columns + i * kLanes, x[i]);
}

// The rotation that takes (x, y) to (r, 0).
struct Givens {
  double c, s, r;
};

SB_INLINE Givens givens(double x, double y) {
  if (const double square = x * x + y * y; square > 0x1p-900) {
    const double r = sqrt(square);
    return {x / r, y / r, r};
  }
  if (y == 0) return {1, 0, x};
  x *= 0x1p600, y *= 0x1p600;
  const double r = sqrt(x * x + y * y);
  return {x / r, y / r, r / 0x1p600};
}

// Calls sweep(first, last) on the lowest block that needs a sweep, until none does.
//
// An entry of e is dropped when it is below the rounding error of its neighbours in d, or, once a
// value has been slow to converge, below that of the largest entry.
template <class Sweep>
void for_blocks(const Band& band, Sweep sweep) {
  constexpr int kPatience = 30;
  double *const d = band.d, *const e = band.e;
  int64_t last = band.n - 1, waited = 0;
  for (int64_t step = 0; step < kSweepsPerRow * band.n; ++step) {
    const double floor = waited < kPatience ? kNegligible : kUnitRoundoff;
    int64_t first = last;
    while (first > 0 &&
           abs(e[first - 1]) > kUnitRoundoff * (abs(d[first - 1]) + abs(d[first])) + floor) {
      --first;
    }
    if (first > 0) e[first - 1] = 0;
    if (first < last) {
      if (last - first > 256) check_interrupt();
      ++waited, sweep(first, last);
    } else if (last <= 1) {
      return;
    } else {
      --last, waited = 0;
    }
  }
  throw Failure("the QR iteration failed to converge");
}

// Golub and Kahan's sweep over rows 0 to `last`, shifted by the smaller singular value of the last
// 2 x 2 block.
void shifted_sweep(double* d, double* e, int64_t last, Angle* left, Angle* right) {
  const double a = abs(d[last - 1]), b = abs(d[last]), corner = e[last - 1] * e[last - 1];
  const double shift =
      2 * a * b / (sqrt((a + b) * (a + b) + corner) + sqrt((a - b) * (a - b) + corner));
  double x = (abs(d[0]) - shift) * (copysign(1.0, d[0]) + shift / d[0]), bulge = e[0];
  for (int64_t i = 0; i < last; ++i) {
    const Givens p = givens(x, bulge);
    if (i > 0) e[i - 1] = p.r;
    const double above = p.c * e[i] - p.s * d[i], below = p.c * d[i + 1];
    const Givens q = givens(p.c * d[i] + p.s * e[i], p.s * d[i + 1]);
    d[i] = q.r, x = q.c * above + q.s * below, d[i + 1] = q.c * below - q.s * above;
    if (i + 1 < last) bulge = q.s * e[i + 1], e[i + 1] *= q.c;
    if (left) left[i] = {q.c, q.s}, right[i] = {p.c, p.s};
  }
  e[last - 1] = x;
}

// Demmel and Kahan's sweep, which subtracts nothing, and moves a zero of d to the end.
void unshifted_sweep(double* d, double* e, int64_t last, Angle* left, Angle* right) {
  Givens p = {1, 0, 0}, q = {1, 0, 0};
  for (int64_t i = 0; i < last; ++i) {
    p = givens(d[i] * p.c, e[i]);
    if (i > 0) e[i - 1] = q.s * p.r;
    q = givens(q.c * p.r, d[i + 1] * p.s);
    d[i] = q.r;
    if (left) left[i] = {q.c, q.s}, right[i] = {p.c, p.s};
  }
  e[last - 1] = d[last] * p.c * q.s, d[last] = d[last] * p.c * q.c;
}

}  // namespace

Rotations::Rotations(int64_t n)
    : n_(n),
      height_(n <= 2 * kLanes ? kLanes : kPacks * kLanes),
      strips_(1, (n + height_ - 1) / height_ * height_ * n),
      angles_(kWaiting * n) {
  double* entry = strips_.data;
  for (int64_t i = 0, row = 0; i < n; ++i) {
    entry[i * height_ + row] = 1;
    if (++row == height_) entry += height_ * n, row = 0;
  }
}

Angle* Rotations::sweep(int64_t first, int64_t last) {
  if (waiting_ == kWaiting) apply_waiting();
  spans_[waiting_] = {first, last};
  return &angles_[waiting_++ * n_];
}

void Rotations::apply_waiting() {
  for_tasks((n_ + height_ - 1) / height_, 2 * waiting_ * n_ * n_, [&](int64_t strip) {
    for (int64_t k = 0; k < waiting_; ++k) {
      const auto [first, last] = spans_[k];
      double* const columns = strips_.data + (strip * n_ + first) * height_;
      (height_ == kLanes ? turn<1> : turn<kPacks>)(columns, &angles_[k * n_], last - first);
    }
  });
  waiting_ = 0;
}

void Rotations::write(const Matrix<double>& z, const Matrix<int64_t>& order) {
  apply_waiting();
  for (int64_t start = 0; start < n_; start += height_) {
    for (int64_t j = 0; j < n_; ++j) {
      const double* const column = strips_.data + start * n_ + order(j) * height_;
      for (int64_t i = 0; i < lesser(height_, n_ - start); ++i) z(start + i, j) = column[i] + 0;
    }
  }
}

void diagonalise_symmetric(const Band& band, Rotations* vectors) {
  double *const d = band.d, *const e = band.e;
  for_blocks(band, [=](int64_t first, int64_t last) {
    Angle* const angles = vectors ? vectors->sweep(first, last) : nullptr;
    const double ratio = (d[last - 1] - d[last]) / (2 * e[last - 1]);
    const double shift = d[last] - e[last - 1] / (ratio + copysign(sqrt(ratio * ratio + 1), ratio));
    Givens g = {1, 1, 0};
    double x = d[first] - shift, moved = 0;
    for (int64_t i = first; i < last; ++i) {
      const double kept = g.c * e[i], entry = d[i] - moved;
      g = givens(x, g.s * e[i]);
      if (i > first) e[i - 1] = g.r;
      const double r = (d[i + 1] - entry) * g.s + 2 * g.c * kept;
      moved = g.s * r;
      d[i] = entry + moved, x = g.c * r - kept;
      if (angles) angles[i - first] = {g.c, g.s};
    }
    d[last] -= moved, e[last - 1] = x;
  });
}

void diagonalise_bidiagonal(const Band& band, Rotations* left, Rotations* right) {
  for_blocks(band, [&](int64_t first, int64_t last) {
    double *const d = band.d + first, *const e = band.e + first;
    double smallest = abs(d[0]), largest = smallest;
    for (int64_t i = 0; i < last - first; ++i) {
      smallest = min(abs(d[i + 1]), smallest);
      largest = max(max(abs(d[i + 1]), abs(e[i])), largest);
    }
    const auto sweep = smallest <= kUnitRoundoff * largest ? unshifted_sweep : shifted_sweep;
    sweep(d, e, last - first, left ? left->sweep(first, last) : nullptr,
          right ? right->sweep(first, last) : nullptr);
  });
}

}  // namespace samebits::linalg
