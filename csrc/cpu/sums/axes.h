// Index spaces that several strided tensors share.
#pragma once

#include <algorithm>

#include "cpu/view.h"

namespace samebits {

// The tensors of a sum of products.
enum Role { kA, kB, kPresent, kOut, kBias, kDivisor, kRoles };

// A position or a step in each of them, in elements.
struct Offsets {
  int64_t of[kRoles];

  int64_t& operator[](int role) { return of[role]; }
  int64_t operator[](int role) const { return of[role]; }

  SB_INLINE void advance(const Offsets& step, int64_t times) {
    for (int role = 0; role < kRoles; ++role) of[role] += times * step[role];
  }
  SB_INLINE Offsets advanced(const Offsets& step, int64_t times = 1) const {
    Offsets result = *this;
    result.advance(step, times);
    return result;
  }
};

struct Axis {
  int64_t size;
  Offsets step;
};

// Nested loops, the innermost first. There is always one, if only of size 1.
class Axes {
 public:
  Axes() { axes_[0] = {1, {}}; }
  Axes(const Axes& other) : count_(other.count_) { std::copy_n(other.axes_, count_, axes_); }
  Axes& operator=(const Axes&) = delete;

  int count() const { return count_; }
  const Axis& operator[](int i) const { return axes_[i]; }
  const Axis* begin() const { return axes_; }
  const Axis* end() const { return axes_ + count_; }

  int64_t size() const {
    uint64_t product = 1;  // may wrap on the way to a size of zero
    for (const Axis& axis : *this) product *= axis.size;
    return static_cast<int64_t>(product);
  }

  void add_outer(const Axis& axis) {
    if (axis.size != 1) axes_[axes_[0].size == 1 ? 0 : count_++] = axis;
  }

  void swap_factors() {
    for (int i = 0; i < count_; ++i) std::swap(axes_[i].step[kA], axes_[i].step[kB]);
  }

  void make_innermost(int i) { std::rotate(axes_, axes_ + i, axes_ + i + 1); }

  // Puts the axes in the order of `key`, and joins those that continue one another.
  template <class Key>
  void arrange(Key key) {
    for (int i = 1; i < count_; ++i) {
      for (int j = i; j > 0 && key(axes_[j]) < key(axes_[j - 1]); --j) {
        std::swap(axes_[j], axes_[j - 1]);
      }
    }
    for (int inner = 0; inner < count_; ++inner) {
      for (int outer = inner + 1; outer < count_; ++outer) {
        if (!continues(axes_[inner], axes_[outer])) continue;
        axes_[inner].size *= axes_[outer].size;
        std::copy(axes_ + outer + 1, axes_ + count_--, axes_ + outer);
        outer = inner;
      }
    }
  }

  // How far the last position is from the first.
  int64_t reach(int role) const {
    int64_t distance = 0;
    for (const Axis& axis : *this) distance += (axis.size - 1) * axis.step[role];
    return distance;
  }

 private:
  static bool continues(const Axis& inner, const Axis& outer) {
    for (int role = 0; role < kRoles; ++role) {
      if (outer.step[role] != inner.size * inner.step[role]) return false;
    }
    return true;
  }

  int count_ = 1;
  Axis axes_[kMaxDims];
};

// A position in axes that are not empty.
class Cursor {
 public:
  SB_INLINE Cursor(const Axes& axes, int64_t position) : axes_(axes) {
    index_[0] = 0;
    for (int d = 0; d < axes.count(); ++d) {
      const int64_t outer = position < axes[d].size ? 0 : position / axes[d].size;
      index_[d] = position - outer * axes[d].size;
      if (index_[d] != 0) at_.advance(axes[d].step, index_[d]);
      position = outer;
    }
  }

  const Offsets& at() const { return at_; }
  int64_t left_in_run() const { return axes_[0].size - index_[0]; }

  // Moves by at most left_in_run().
  SB_INLINE void advance(int64_t count) {
    at_.advance(axes_[0].step, count);
    index_[0] += count;
    for (int d = 0; d + 1 < axes_.count() && index_[d] == axes_[d].size; ++d) {
      at_.advance(axes_[d].step, -index_[d]);
      at_.advance(axes_[d + 1].step, 1);
      index_[d] = 0;
      ++index_[d + 1];
    }
  }

 private:
  const Axes& axes_;
  Offsets at_ = {};
  int64_t index_[kMaxDims];
};

// Calls visit(offsets, count) for runs along the innermost axis, none longer than `longest`, that
// cover the positions [begin, end).
template <class Visit>
SB_INLINE void for_each_run(const Axes& axes, int64_t begin, int64_t end, int64_t longest,
                            Visit visit) {
  if (begin >= end) return;
  for (Cursor cursor(axes, begin);;) {
    const int64_t count = std::min({cursor.left_in_run(), end - begin, longest});
    visit(cursor.at(), count);
    if ((begin += count) == end) return;
    cursor.advance(count);
  }
}

}  // namespace samebits
