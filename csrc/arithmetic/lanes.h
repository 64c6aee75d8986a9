// The operations that arithmetic is written over, for one lane.
//
// Headers in this folder are templates over a lane type V: plain `double` (a CUDA thread, or a
// scalar fallback) or a CPU vector from cpu/vector.h, which overloads the same names. They use no
// heap, exception or standard header, so that NVRTC can compile them.
#pragma once

#ifdef __CUDACC__
#define SB_INLINE __device__ __forceinline__
#define SB_FUNCTION __device__ inline
#define SB_OUTLINE __device__ __noinline__ inline
#define SB_TABLE __device__ const
#define SB_BUILTIN(name) ::name
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#else
#include <stdint.h>
#define SB_INLINE inline __attribute__((always_inline))
#define SB_FUNCTION inline
#define SB_OUTLINE inline __attribute__((noinline))
#define SB_TABLE inline constexpr
#define SB_BUILTIN(name) __builtin_##name
#endif

namespace samebits {

// u in every error bound: rounding to double changes a normal number by at most this factor.
constexpr double kUnitRoundoff = 0x1p-53;

template <class To, class From>
SB_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  SB_BUILTIN(memcpy)(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

SB_INLINE uint64_t to_bits(double x) { return bit_cast<uint64_t>(x); }
SB_INLINE uint32_t to_bits(float x) { return bit_cast<uint32_t>(x); }
SB_INLINE double from_bits(uint64_t bits) { return bit_cast<double>(bits); }
SB_INLINE float from_bits(uint32_t bits) { return bit_cast<float>(bits); }
SB_INLINE double infinity() { return from_bits(uint64_t{0x7ff} << 52); }
SB_INLINE double not_a_number() { return from_bits(uint64_t{0xfff} << 51); }

SB_INLINE double abs(double x) { return SB_BUILTIN(fabs)(x); }
SB_INLINE float abs(float x) { return SB_BUILTIN(fabsf)(x); }
SB_INLINE double sqrt(double x) { return SB_BUILTIN(sqrt)(x); }
SB_INLINE float sqrt(float x) { return SB_BUILTIN(sqrtf)(x); }
SB_INLINE double copysign(double x, double sign) { return SB_BUILTIN(copysign)(x, sign); }
SB_INLINE float copysign(float x, float sign) { return SB_BUILTIN(copysignf)(x, sign); }

// a * b + c rounded once on every processor, in software where there is no such instruction.
#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDACC__)
#define SB_HAS_FMA
SB_INLINE double fma(double a, double b, double c) { return SB_BUILTIN(fma)(a, b, c); }
SB_INLINE float fma(float a, float b, float c) { return SB_BUILTIN(fmaf)(a, b, c); }
#else
SB_FUNCTION double fma(double a, double b, double c);
SB_FUNCTION float fma(float a, float b, float c);
#endif

// a * b + c rounded once or twice, whichever is faster: only for estimates whose bound allows both.
SB_INLINE double mul_add(double a, double b, double c) {
#ifdef SB_HAS_FMA
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

// Clang 14 for AArch64 compiles `0 > x ? 0 : x` to fmax, which gives +0 for -0. The empty statement
// hides from it what a condition has compared.
#if defined(__aarch64__) && defined(__clang__) && !defined(__CUDACC__)
#define SB_HIDE_COMPARISON(constraint, condition) asm("" : constraint(condition))
#else
#define SB_HIDE_COMPARISON(constraint, condition)
#endif

template <class T>
SB_INLINE T select(bool condition, T yes, T no) {
  SB_HIDE_COMPARISON("+r", condition);
  return condition ? yes : no;
}
SB_INLINE bool any(bool condition) { return condition; }
SB_INLINE bool all(bool condition) { return condition; }

// Both give b when either operand is NaN.
SB_INLINE double min(double a, double b) { return select(a < b, a, b); }
SB_INLINE double max(double a, double b) { return select(a > b, a, b); }

// Where GCC 12 joins two of these into a vector, it cancels the narrowing against the widening and
// rounds nothing. The empty statement hides the float from it.
SB_INLINE double round_to_float32(double x) {
  float rounded = static_cast<float>(x);
#if defined(__x86_64__) && !defined(__CUDACC__)
  asm("" : "+x"(rounded));
#elif defined(__aarch64__) && !defined(__CUDACC__)
  asm("" : "+w"(rounded));
#endif
  return rounded;
}

SB_INLINE double lookup(const double* table, uint64_t index) { return table[index]; }

// The unevaluated sum hi + lo.
template <class V>
struct DoubleDouble {
  V hi, lo;
};

// hi + lo == a + b, unless something overflows, which leaves lo infinite or NaN (Knuth).
template <class V>
SB_INLINE DoubleDouble<V> two_sum(V a, V b) {
  const V hi = a + b;
  const V b_part = hi - a;
  return {hi, (a - (hi - b_part)) + (b - b_part)};
}

// The sum if it is a double, and else the one of the two around it whose last bit is 1.
template <class V>
SB_INLINE V odd_sum(V a, V b) {
  const DoubleDouble<V> sum = two_sum(a, b);
  const auto bits = to_bits(sum.hi);
  const auto toward_zero = bits - ((bits ^ to_bits(sum.lo)) >> 63);
  return select(abs(sum.lo) > V(0), from_bits(toward_zero | 1u), sum.hi);
}

}  // namespace samebits

#ifndef SB_HAS_FMA
#include "arithmetic/software_fma.h"
#endif
