// The vector type: all that the kernels know of an instruction set.
//
// It overloads the names in arithmetic/lanes.h on top of the vector extension of GCC and Clang.
// Intrinsics appear only where those compilers do not find the instruction by themselves.
#pragma once

#include <type_traits>

#include "arithmetic/lanes.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__) && defined(SAMEBITS_NEON)
#include <arm_neon.h>
#endif

namespace samebits {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#define SB_X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#define SB_X86(name) _mm256_##name
#elif defined(__x86_64__)
constexpr int kVectorBytes = 16;
#define SB_X86(name) _mm_##name
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N = kVectorBytes / sizeof(T)>
struct Vec {
  typedef T Raw __attribute__((vector_size(N * sizeof(T))));
  using Lane = T;
  // A comparison gives all ones or all zeros in each lane.
  using Mask = Vec<std::conditional_t<sizeof(T) == 8, int64_t, int32_t>, N>;
  static constexpr int size = N;

  Raw raw;

  Vec() = default;
  SB_INLINE Vec(T value) : raw(value - Raw{}) {}  // subtracting +0 keeps the sign of a zero
  template <class Other>
  SB_INLINE static Vec of(Other other) {
    return bit_cast<Vec>(other);
  }
  SB_INLINE static Vec load(const T* from) {
    Vec v;
    __builtin_memcpy(&v.raw, from, sizeof v.raw);
    return v;
  }
  SB_INLINE void store(T* to) const { __builtin_memcpy(to, &raw, sizeof raw); }
  SB_INLINE T operator[](int lane) const { return raw[lane]; }

#define SB_ARITHMETIC(op)                                                       \
  SB_INLINE friend Vec operator op(Vec a, Vec b) { return of(a.raw op b.raw); } \
  SB_INLINE Vec& operator op##=(Vec b) { return *this = *this op b; }
  SB_ARITHMETIC(+)
  SB_ARITHMETIC(-)
  SB_ARITHMETIC(*)
  SB_ARITHMETIC(/)
  SB_ARITHMETIC(&)
  SB_ARITHMETIC(|)
  SB_ARITHMETIC(^)
#undef SB_ARITHMETIC
#define SB_COMPARISON(op) \
  SB_INLINE friend Mask operator op(Vec a, Vec b) { return Mask::of(a.raw op b.raw); }
  SB_COMPARISON(==)
  SB_COMPARISON(!=)
  SB_COMPARISON(<)
  SB_COMPARISON(<=)
  SB_COMPARISON(>)
  SB_COMPARISON(>=)
#undef SB_COMPARISON
  SB_INLINE friend Vec operator-(Vec a) { return of(-a.raw); }
  SB_INLINE friend Vec operator!(Vec mask) { return of(~mask.raw); }
  SB_INLINE friend Vec operator<<(Vec a, int count) { return of(a.raw << count); }
  SB_INLINE friend Vec operator>>(Vec a, int count) { return of(a.raw >> count); }
};

using Doubles = Vec<double>;
using Floats = Vec<float>;
using Words64 = Vec<uint64_t>;
using Words32 = Vec<uint32_t>;

template <class To, class From, int N>
SB_INLINE Vec<To, N> convert(Vec<From, N> x) {
  return Vec<To, N>::of(__builtin_convertvector(x.raw, typename Vec<To, N>::Raw));
}

template <class V, class Function, class... Rest>
SB_INLINE V lane_by_lane(Function function, V first, Rest... rest) {
  V result = first;
  for (int i = 0; i < V::size; ++i) result.raw[i] = function(first[i], rest[i]...);
  return result;
}

SB_INLINE Words64 to_bits(Doubles x) { return Words64::of(x); }
SB_INLINE Words32 to_bits(Floats x) { return Words32::of(x); }
SB_INLINE Doubles from_bits(Words64 bits) { return Doubles::of(bits); }
SB_INLINE Floats from_bits(Words32 bits) { return Floats::of(bits); }

template <class T, int N>
SB_INLINE Vec<T, N> select(typename Vec<T, N>::Mask condition, Vec<T, N> yes, Vec<T, N> no) {
  SB_HIDE_COMPARISON("+w", condition.raw);
  return Vec<T, N>::of(condition.raw < 0 ? yes.raw : no.raw);
}

// Bit i is set where lane i of the mask is.
template <class T>
SB_INLINE unsigned lanes_of(Vec<T> mask) {
#if defined(__AVX512F__)
  const auto bits = bit_cast<__m512i>(mask);
  return sizeof(T) == 8 ? _mm512_movepi64_mask(bits) : _mm512_movepi32_mask(bits);
#elif defined(SB_X86)
  return sizeof(T) == 8 ? SB_X86(movemask_pd)(Doubles::of(mask).raw)
                        : SB_X86(movemask_ps)(Floats::of(mask).raw);
#else
  unsigned lanes = 0;
  for (int i = 0; i < mask.size; ++i) lanes |= static_cast<unsigned>(mask[i] & 1) << i;
  return lanes;
#endif
}
template <class T>
SB_INLINE bool any(Vec<T> mask) {
  return lanes_of(mask) != 0;
}
template <class T>
SB_INLINE bool all(Vec<T> mask) {
  return lanes_of(mask) == (1u << mask.size) - 1;
}

#if defined(SB_X86)
#define SB_MIN_MAX_SQRT(V, x86, neon)                                          \
  SB_INLINE V min(V a, V b) { return V::of(SB_X86(min_##x86)(a.raw, b.raw)); } \
  SB_INLINE V max(V a, V b) { return V::of(SB_X86(max_##x86)(a.raw, b.raw)); } \
  SB_INLINE V sqrt(V x) { return V::of(SB_X86(sqrt_##x86)(x.raw)); }
#else
#define SB_MIN_MAX_SQRT(V, x86, neon)                          \
  SB_INLINE V min(V a, V b) { return select(a < b, a, b); }    \
  SB_INLINE V max(V a, V b) { return select(a > b, a, b); }    \
  SB_INLINE V sqrt(V x) {                                      \
    return lane_by_lane([](V::Lane a) { return sqrt(a); }, x); \
  }
#endif

#if defined(__FMA__)
#define SB_FUSED(V, x86, neon) V::of(SB_X86(fmadd_##x86)(a.raw, b.raw, c.raw))
#define SB_MUL_ADD fma(a, b, c)
#elif defined(SAMEBITS_NEON)
#define SB_FUSED(V, x86, neon) V::of(vfmaq_##neon(c.raw, a.raw, b.raw))
#define SB_MUL_ADD fma(a, b, c)
#elif defined(SB_HAS_FMA)
#define SB_FUSED(V, x86, neon) lane_by_lane([](auto... x) { return fma(x...); }, a, b, c)
#define SB_MUL_ADD (a * b + c)
#else
SB_FUNCTION Doubles fma_in_software(Doubles a, Doubles b, Doubles c);
SB_FUNCTION Floats fma_in_software(Floats a, Floats b, Floats c);
#define SB_FUSED(V, x86, neon) fma_in_software(a, b, c)
#define SB_MUL_ADD (a * b + c)
#endif

#define SB_REAL_FUNCTIONS(V, x86, neon)                                      \
  SB_MIN_MAX_SQRT(V, x86, neon)                                              \
  SB_INLINE V fma(V a, V b, V c) { return SB_FUSED(V, x86, neon); }          \
  SB_INLINE V mul_add(V a, V b, V c) { return SB_MUL_ADD; }                  \
  SB_INLINE V abs(V x) { return from_bits(to_bits(x) & !to_bits(V(-0.0))); } \
  SB_INLINE V copysign(V x, V sign) {                                        \
    return from_bits(to_bits(abs(x)) | (to_bits(sign) & to_bits(V(-0.0))));  \
  }
SB_REAL_FUNCTIONS(Doubles, pd, f64)
SB_REAL_FUNCTIONS(Floats, ps, f32)
#undef SB_REAL_FUNCTIONS
#undef SB_MIN_MAX_SQRT
#undef SB_FUSED
#undef SB_MUL_ADD

// As many floats as Doubles has lanes.
using HalfOfFloats = Vec<float, Doubles::size>;

SB_INLINE Doubles widen(HalfOfFloats x) {
#if defined(__AVX2__)
  return Doubles::of(SB_X86(cvtps_pd)(x.raw));
#else
  return convert<double>(x);
#endif
}

// The lanes of `first`, then those of `second`, rounded to float.
SB_INLINE Floats narrow(Doubles first, Doubles second) {
  const auto a = convert<float>(first).raw, b = convert<float>(second).raw;
#if defined(__AVX512F__)
  return Floats::of(_mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1));
#elif defined(__AVX2__)
  return Floats::of(_mm256_set_m128(b, a));
#else
  return Floats::of(Floats::Raw{a[0], a[1], b[0], b[1]});
#endif
}

SB_INLINE Doubles load_doubles(const float* from) { return widen(HalfOfFloats::load(from)); }
SB_INLINE Doubles load_doubles(const double* from) { return Doubles::load(from); }
SB_INLINE void store_doubles(float* to, Doubles x) { convert<float>(x).store(to); }
SB_INLINE void store_doubles(double* to, Doubles x) { x.store(to); }
SB_INLINE Doubles round_to_float32(Doubles x) { return widen(convert<float>(x)); }

#ifndef SB_HAS_FMA
SB_FUNCTION Doubles fma_in_software(Doubles a, Doubles b, Doubles c) {
  if (all(software::is_in_range(a, b, c))) return software::fma_in_range(a, b, c);
  return lane_by_lane([](auto... x) { return fma(x...); }, a, b, c);
}

SB_FUNCTION Floats fma_in_software(Floats a, Floats b, Floats c) {
  const auto half = [&](int first) {
    const auto wide = [first](Floats x) {
      return Doubles::of(Doubles::Raw{x[first], x[first + 1]});
    };
    return software::fma_for_floats(wide(a), wide(b), wide(c));
  };
  return narrow(half(0), half(2));
}
#endif

SB_INLINE Doubles lookup(const double* table, Words64 index) {
  Doubles result = 0.0;
  for (int i = 0; i < Doubles::size; ++i) result.raw[i] = table[index[i]];
  return result;
}

}  // namespace samebits
