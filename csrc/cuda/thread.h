// All that a kernel knows of the machine. The tests put a model of it in this file's place, and run
// the kernels on the host.
#pragma once

#include "arithmetic/lanes.h"

#ifndef SB_KERNEL_OF

// A kernel for blocks of up to `threads`, with few enough registers for `blocks` on a processor.
#define SB_KERNEL_OF(threads, blocks, name, Parameters, p)      \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      name(const __grid_constant__ Parameters p)
#define SB_SHARED __shared__

namespace samebits {

SB_INLINE int thread_index() { return threadIdx.x; }
SB_INLINE int block_size() { return blockDim.x; }
SB_INLINE int64_t block_index() { return blockIdx.x; }
SB_INLINE int64_t block_count() { return gridDim.x; }

SB_INLINE void sync_block() { __syncthreads(); }

// Every lane of the warp must take part. A lane with no source gets its own value.
template <class T>
SB_INLINE T shuffle_xor(T x, int mask) {
  return __shfl_xor_sync(~0u, x, mask);
}
template <class T>
SB_INLINE T shuffle_up(T x, int distance) {
  return __shfl_up_sync(~0u, x, distance);
}
template <class T>
SB_INLINE T shuffle_from(T x, int lane) {
  return __shfl_sync(~0u, x, lane);
}

// For integers of 32 or 64 bits. Each gives the value before.
template <class T>
SB_INLINE T atomic_add(T* to, T x) {
  if constexpr (sizeof(T) == 8) {
    return atomicAdd(reinterpret_cast<uint64_t*>(to), static_cast<uint64_t>(x));
  } else {
    return atomicAdd(reinterpret_cast<uint32_t*>(to), static_cast<uint32_t>(x));
  }
}
template <class T>
SB_INLINE T atomic_or(T* to, T x) {
  return atomicOr(to, x);
}
template <class T>
SB_INLINE T atomic_max(T* to, T x) {
  return atomicMax(to, x);
}
template <class T>
SB_INLINE T atomic_min(T* to, T x) {
  return atomicMin(to, x);
}

// Ends the kernel with an error that PyTorch raises at its next call.
SB_INLINE void trap() { __trap(); }

}  // namespace samebits

#endif

#define SB_KERNEL(name, Parameters, p) SB_KERNEL_OF(256, 1, name, Parameters, p)
