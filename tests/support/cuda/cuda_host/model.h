// csrc/cuda/thread.h for the host. Threads are fibers of scheduler.cpp.
#pragma once

#include <stdint.h>

namespace host {

struct Kernel {
  void (*body)(const void*);
  int64_t parameter_bytes, most_threads;
};

struct Place {
  int thread, threads;
  int64_t block, blocks;
};

extern Place place;
void barrier();
uint64_t exchange(uint64_t value, int source_lane);
[[noreturn]] void fail(const char* cause);

template <class T>
T shuffle(T x, int source_lane) {
  static_assert(sizeof(T) <= 8);
  uint64_t word = 0;
  __builtin_memcpy(&word, &x, sizeof x);
  word = exchange(word, source_lane);
  __builtin_memcpy(&x, &word, sizeof x);
  return x;
}

template <class T>
T replace(T* to, T x) {
  const T before = *to;
  *to = x;
  return before;
}

}  // namespace host

#define SB_KERNEL_OF(threads, blocks, name, Parameters, p)                        \
  static void body_of_##name(const Parameters&);                                  \
  extern "C" __attribute__((visibility("default"))) const ::host::Kernel name = { \
      [](const void* x) { body_of_##name(*static_cast<const Parameters*>(x)); },  \
      sizeof(Parameters), threads};                                               \
  static void body_of_##name(const Parameters& p)
#define SB_SHARED static

namespace samebits {

inline int thread_index() { return host::place.thread; }
inline int block_size() { return host::place.threads; }
inline int64_t block_index() { return host::place.block; }
inline int64_t block_count() { return host::place.blocks; }

inline void sync_block() { host::barrier(); }

template <class T>
T shuffle_xor(T x, int mask) {
  return host::shuffle(x, (thread_index() ^ mask) % 32);
}
template <class T>
T shuffle_up(T x, int distance) {
  const int lane = thread_index() % 32;
  return host::shuffle(x, lane >= distance ? lane - distance : lane);
}
template <class T>
T shuffle_from(T x, int lane) {
  return host::shuffle(x, lane & 31);
}

// In these two, shuffles make each lane wait for the others. One warp runs at a time.
inline uint32_t vote(bool yes) {
  static uint32_t ballot;
  const uint32_t own = 1u << thread_index() % 32;
  ballot = yes ? ballot | own : ballot & ~own;
  shuffle_xor(0, 0);
  return shuffle_xor(ballot, 0);
}

__attribute__((noinline)) inline void multiply_fragments(double (&c)[4], double a0, double a1,
                                                         double b) {
  static double left[16][4], right[4][8];
  const int g = thread_index() % 32 / 4, t = thread_index() % 4;
  left[g][t] = a0, left[g + 8][t] = a1, right[t][g] = b;
  shuffle_xor(0, 0);
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 4; ++k) {
      c[i] = __builtin_fma(left[g + i / 2 * 8][k], right[k][2 * t + i % 2], c[i]);
    }
  }
  shuffle_xor(0, 0);
}

__attribute__((noinline)) inline void multiply_bytes(int32_t (&c)[4], const uint32_t (&a)[4],
                                                     uint32_t b0, uint32_t b1) {
  static int8_t left[16][32], right[8][32];
  const int g = thread_index() % 32 / 4, t = thread_index() % 4;
  for (int i = 0; i < 4; ++i) __builtin_memcpy(&left[g + i % 2 * 8][i / 2 * 16 + 4 * t], a + i, 4);
  __builtin_memcpy(&right[g][4 * t], &b0, 4);
  __builtin_memcpy(&right[g][16 + 4 * t], &b1, 4);
  shuffle_xor(0, 0);
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 32; ++k) c[i] += left[g + i / 2 * 8][k] * right[2 * t + i % 2][k];
  }
  shuffle_xor(0, 0);
}

// For sums that do not overflow.
inline double add_up(double a, double b) {
  const double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
  return error > 0 ? __builtin_nextafter(sum, __builtin_inf()) : sum;
}
inline double add_down(double a, double b) { return -add_up(-a, -b); }

template <class T>
T atomic_add(T* to, T x) {
  return __atomic_fetch_add(to, x, __ATOMIC_RELAXED);
}
template <class T>
T atomic_or(T* to, T x) {
  return __atomic_fetch_or(to, x, __ATOMIC_RELAXED);
}
template <class T>
T atomic_max(T* to, T x) {
  return host::replace(to, x > *to ? x : *to);
}
template <class T>
T atomic_min(T* to, T x) {
  return host::replace(to, x < *to ? x : *to);
}

inline void trap() { host::fail("the kernel trapped"); }

}  // namespace samebits
