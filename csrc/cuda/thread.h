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

// One bit for each lane, all of which must take part.
SB_INLINE uint32_t vote(bool yes) { return __ballot_sync(~0u, yes); }

SB_INLINE void multiply_by_shuffles(double (&c)[4], double a0, double a1, double b);

// The warp adds the product of a 16 x 4 and a 4 x 8 matrix to c, each step as an fma does. Lane
// 4g + t holds a[g][t], a[g + 8][t] and b[t][g], and the columns 2t and 2t + 1 of c[g] and c[g +
// 8].
SB_INLINE void multiply_fragments(double (&c)[4], double a0, double a1, double b) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a0), "d"(a1), "d"(b));
#elif __CUDA_ARCH__ >= 800
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(c[i]), "+d"(c[i + 1])
                 : "d"(i ? a1 : a0), "d"(b));
  }
#else
  multiply_by_shuffles(c, a0, a1, b);
#endif
}

// The same for 16 x 32 and 32 x 8 signed bytes, four to a word. Lane 4g + t holds the terms from 4t
// on, of a[g] and a[g + 8] and of column g, and then those from 16 + 4t on. It needs sm_75.
SB_INLINE void multiply_bytes(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
                 : "r"(a[i]), "r"(i < 2 ? b0 : b1));
  }
#endif
}

// a + b, rounded towards minus and plus infinity.
SB_INLINE double add_down(double a, double b) { return __dadd_rd(a, b); }
SB_INLINE double add_up(double a, double b) { return __dadd_ru(a, b); }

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

namespace samebits {

// multiply_fragments without tensor cores. Unrolled in a whole stage of a tile, its thousands of
// shuffles would take the assembler minutes.
SB_INLINE void multiply_by_shuffles(double (&c)[4], double a0, double a1, double b) {
  const int lane = thread_index() % 32, t = lane % 4;
#pragma unroll 1
  for (int k = 0; k < 4; ++k) {
    const double x0 = shuffle_from(a0, lane - t + k), x1 = shuffle_from(a1, lane - t + k);
    const double y0 = shuffle_from(b, 8 * t + k), y1 = shuffle_from(b, 8 * t + 4 + k);
    c[0] = fma(x0, y0, c[0]), c[1] = fma(x0, y1, c[1]);
    c[2] = fma(x1, y0, c[2]), c[3] = fma(x1, y1, c[3]);
  }
}

}  // namespace samebits
