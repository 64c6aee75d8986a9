// Walks a strided tensor in runs.
#pragma once

#include <algorithm>

#include "cpu/view.h"

namespace samebits {

// Drops dimensions of size 1 and joins neighbours that this view alone can walk as one.
inline void coalesce(View& view) {
  int kept = 0;
  for (int d = 0; d < view.ndim; ++d) {
    if (view.sizes[d] == 1) continue;
    if (kept > 0 && view.strides[kept - 1] == view.sizes[d] * view.strides[d]) {
      view.sizes[kept - 1] *= view.sizes[d];
    } else {
      view.sizes[kept++] = view.sizes[d];
    }
    view.strides[kept - 1] = view.strides[d];
  }
  if (kept == 0) view.sizes[0] = 1, view.strides[0] = 0;
  view.ndim = std::max(kept, 1);
}

inline int64_t run_length(const View& view) { return view.sizes[view.ndim - 1]; }
inline int64_t run_stride(const View& view) { return view.strides[view.ndim - 1]; }
inline bool is_uniform(const View& view) { return view.ndim == 1 && view.strides[0] == 0; }

// A place in a coalesced view that moves on in logical order.
class ViewCursor {
 public:
  void start(const View& view, int64_t position) {
    view_ = &view, offset_ = 0;
    for (int d = view.ndim - 1; d >= 0; --d) {
      index_[d] = position ? position % view.sizes[d] : 0;
      position = position ? position / view.sizes[d] : 0;
      offset_ += index_[d] * view.strides[d];
    }
  }

  int64_t left_in_run() const { return run_length(*view_) - index_[view_->ndim - 1]; }

  // Asks the cache for a share of the next `count` elements of a contiguous view.
  void prefetch(int64_t count, int share, int shares) const {
    const int64_t size = size_of(view_->dtype);
    const int64_t lines = ceil_div(std::min(count, left_in_run()) * size, kLineBytes);
    const char* first = view_->data + offset_ * size;
    for (int64_t line = share; line < lines; line += shares) {
      __builtin_prefetch(first + line * kLineBytes);
    }
  }

  // The next `count` elements where they lie, if they are contiguous and of type T.
  template <class T>
  T* take_in_place(int64_t count) {
    const bool usable = view_->dtype == kDtypeOf<T> && run_stride(*view_) == 1;
    return usable && count <= left_in_run() ? reinterpret_cast<T*>(take(count)) : nullptr;
  }

  // Calls visit(address, elements so far, elements) for each run in the next `count` elements.
  template <class Visit>
  void take_runs(int64_t count, Visit visit) {
    for (int64_t done = 0, run; done < count; done += run) {
      run = std::min(count - done, left_in_run());
      visit(take(run), done, run);
    }
  }

  // The same, but whole runs that lie evenly apart come together: visit(address, elements so far,
  // elements in a run, runs, bytes from one to the next).
  template <class Visit>
  void take_rows(int64_t count, Visit visit) {
    const int outer = view_->ndim - 2;
    const int64_t length = run_length(*view_);
    for (int64_t done = 0; done < count;) {
      const int64_t run = std::min(count - done, left_in_run());
      int64_t runs = 1, step = 0;
      char* const address = view_->data + offset_ * size_of(view_->dtype);
      if (outer >= 0 && run == length && count - done >= 2 * length) {
        runs = view_->sizes[outer] - index_[outer], step = view_->strides[outer];
        if (runs * length > count - done) runs = (count - done) / length;
        index_[outer] += runs - 1, offset_ += (runs - 1) * step;
      }
      take(run);
      visit(address, done, run, runs, step * size_of(view_->dtype));
      done += runs * run;
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  char* take(int64_t count) {
    char* address = view_->data + offset_ * size_of(view_->dtype);
    for (int d = view_->ndim - 1; d >= 0; --d, count = 1) {
      index_[d] += count, offset_ += count * view_->strides[d];
      if (index_[d] < view_->sizes[d]) break;
      offset_ -= index_[d] * view_->strides[d], index_[d] = 0;
    }
    return address;
  }

  const View* view_;
  int64_t offset_, index_[kMaxDims];
};

}  // namespace samebits
