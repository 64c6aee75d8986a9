// The routines of primitives/linalg.py: each reads a matrix into float64, factorises or solves
// there, and rounds its results once.
#pragma once

#include <vector>

#include "python/linalg/batch.h"

namespace samebits::linalg {

struct Options {
  const nb::tuple& values;

  bool flag(int i) const { return nb::cast<bool>(nb::bool_(nb::object(values[i]))); }
  int64_t count(int i) const { return nb::cast<int64_t>(values[i]); }
  double number(int i) const { return nb::cast<double>(values[i]); }
};

enum class Read { plain, transposed, adjoint };

template <class T>
Matrix<T> seen(const Matrix<T>& x, Read how) {
  return how == Read::plain ? x : how == Read::adjoint ? x.adjoint() : x.transposed();
}

// A working copy of one matrix of a batch.
template <class T>
struct Copy : Zeros<T> {
  SB_OUTLINE Copy(const Operand& x, int64_t index, Read how = Read::plain)
      : Zeros<T>(how == Read::plain ? x.rows : x.columns, how == Read::plain ? x.columns : x.rows) {
    x.read(index, seen<T>(*this, how));
  }
};

inline int32_t& info_at(const Operand& info, int64_t index) {
  return info.stored<int32_t>(index)(0);
}

inline void require_shapes(bool fit) { require(fit, "the matrices have incompatible shapes"); }

inline int64_t side_of(const Operand& a) {
  require(a.rows == a.columns, "expected square matrices");
  return a.rows;
}

struct Routine {
  const char *name, *own_dims;
  nb::object (*real)(Batch&, Options), (*complex)(Batch&, Options);
};

#define SB_BOTH(function) function<double>, function<Complex>

std::vector<Routine> eliminating_routines();
std::vector<Routine> orthogonal_routines();

}  // namespace samebits::linalg
