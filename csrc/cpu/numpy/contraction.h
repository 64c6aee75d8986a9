// Exact sums over NumPy's arrays, which may be complex and may step backwards.
#pragma once

#include <string_view>

#include "cpu/numpy/loop.h"
#include "cpu/sums/sums.h"

namespace samebits::numpy {

// Sums the terms of kA, or its products with kB, over the axes that kOut lacks.
class Contraction {
 public:
  Term term = Term::product;  // any other is for real elements
  bool root = false;
  bool conjugates = false;  // kA

  explicit Contraction(Element element) : element_(element) {}

  // Gives an operand an axis for each label, with steps in bytes. As in einsum, axes with one label
  // run together, and one of size 1 is broadcast. Throws if their sizes conflict.
  void add(Role role, char* data, std::string_view labels, const intptr_t* sizes,
           const intptr_t* steps);

  // That of a label's axes so far, or 1.
  int64_t size_of_label(char label) const;

  // About how many element operations it takes.
  double work() const;

  // Writes the sums, in the default floating-point mode, and tells whether any is exceptional.
  bool run();

 private:
  struct Dimension : Axis {  // with steps in floats
    char label;
    bool is_kept;
  };

  // A copy of an operand has a row of terms for each of its places among the sums.
  struct Rows {
    int64_t count = 1, length = 1;
  };

  Dimension& add_dimension(int64_t size, bool is_kept, char label = 0);
  Axes axes(bool kept) const;
  void reverse_backward_axes();
  bool steps_backward(Role role) const;
  Rows rows_of(Role role) const;
  void gather(Role role, char* to, int64_t row_step);
  void expand(Role role, char* to);

  static constexpr int kMostLabels = 2 * kMaxDims;
  Element element_;
  Operand operands_[kRoles];
  int count_ = 0;
  Dimension dimensions_[kMostLabels + 2];
};

}  // namespace samebits::numpy
