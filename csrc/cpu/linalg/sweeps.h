// The implicit QR iterations that diagonalise a tridiagonal or a bidiagonal matrix.
//
// They are scalar recurrences of + - * / and sqrt, each rounded. The entries must be finite, with a
// largest near 1.
#pragma once

#include <stdexcept>

#include "cpu/linalg/householder.h"

namespace samebits::linalg {

constexpr double kNegligible = 0x1p-400;
constexpr int64_t kSweepsPerRow = 60;

// Becomes torch.linalg.LinAlgError.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The identity of n columns, times the rotations of neighbouring columns that it is given.
class Rotations {
 public:
  struct Angle {
    double c, s;
  };

  explicit Rotations(int64_t n);

  // Room for a sweep that turns the columns first and first + 1, and so on up to `last`. Columns x
  // and y become fma(c, x, s * y) and fma(-s, x, c * y).
  Angle* sweep(int64_t first, int64_t last);

  // Column j of z becomes column order(j) of the product, with zeros as +0.
  void write(const Matrix<double>& z, const Matrix<int64_t>& order);

 private:
  struct Span {
    int64_t first, last;
  };
  static constexpr int64_t kWaiting = 32;  // sweeps, which then pass over one strip at a time

  void apply_waiting();

  int64_t n_, height_, waiting_ = 0;
  Zeros<double> strips_;  // each is height_ x n
  Scratch<Angle, 2048> angles_;
  Span spans_[kWaiting];
};

// Turns d into the eigenvalues, by sweeps with Wilkinson's shift. The rotations may be null.
void diagonalise_symmetric(const Band& band, Rotations* vectors);

// Turns d into the singular values, but for their signs.
void diagonalise_bidiagonal(const Band& band, Rotations* left, Rotations* right);

}  // namespace samebits::linalg
