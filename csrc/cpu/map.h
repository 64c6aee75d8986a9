// Applies a function to contiguous elements: whole vectors first, and then the rest one by one.
#pragma once

#include "cpu/vector.h"

namespace samebits {

template <class T, class Function, class... Source>
SB_INLINE void map(T* out, int64_t count, Function function, const Source*... sources) {
  using V = Vec<T>;
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i <= count - V::size; i += V::size) function(V::load(sources + i)...).store(out + i);
  for (; i < count; ++i) out[i] = function(sources[i]...);
}

}  // namespace samebits
