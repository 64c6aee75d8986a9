// Moves single vectors between tensors of a float dtype and registers of doubles.
#pragma once

#include <stddef.h>

#include <utility>

#include "arithmetic/half.h"
#include "cpu/vector.h"
#include "cpu/view.h"

namespace samebits {

constexpr int kLanes = Doubles::size;
constexpr unsigned first_lanes(int64_t count) { return (1u << count) - 1; }
constexpr unsigned kAllLanes = first_lanes(kLanes);

struct Bfloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

// Calls `visit` with a value of the type that stores a float dtype.
template <class Visit>
SB_INLINE auto with_stored(Dtype dtype, Visit visit) {
  if (dtype == Dtype::float32) return visit(float{});
  if (dtype == Dtype::float64) return visit(double{});
  if (dtype == Dtype::bfloat16) return visit(Bfloat16{});
  return visit(Float16{});
}

template <class S>
constexpr Dtype kStoredDtype = std::is_same_v<S, Bfloat16>  ? Dtype::bfloat16
                               : std::is_same_v<S, Float16> ? Dtype::float16
                                                            : kDtypeOf<S>;

#define SB_LAMBDA __attribute__((always_inline))

SB_INLINE double value_of(double x) { return x; }
SB_INLINE double value_of(float x) { return x; }
SB_INLINE double value_of(Bfloat16 x) { return decode_bfloat16(uint32_t{x.bits}); }
SB_INLINE double value_of(Float16 x) {
#if defined(__F16C__)
  return _cvtsh_ss(x.bits);
#elif defined(SAMEBITS_NEON)
  return bit_cast<__fp16>(x);
#else
  return decode_float16(uint32_t{x.bits});
#endif
}

// These take a value that the type holds exactly.
SB_INLINE void assign(double& to, double x) { to = x; }
SB_INLINE void assign(float& to, double x) { to = static_cast<float>(x); }
SB_INLINE void assign(Bfloat16& to, double x) {
  to.bits = static_cast<uint16_t>(to_bits(static_cast<float>(x)) >> 16);
}
SB_INLINE void assign(Float16& to, double x) {
  to.bits = static_cast<uint16_t>(encode_float16(static_cast<float>(x)));
}

template <class Lane, size_t... kLane>
SB_INLINE Doubles make_doubles(Lane lane, std::index_sequence<kLane...>) {
  return Doubles::of(Doubles::Raw{lane(int{kLane})...});
}
template <class Lane>
SB_INLINE Doubles make_doubles(Lane lane) {
  return make_doubles(lane, std::make_index_sequence<kLanes>());
}

template <class S>
SB_INLINE Doubles gather_doubles(const S* from, int64_t step) {
  return make_doubles([&](int lane) SB_LAMBDA { return value_of(from[lane * step]); });
}

using HalfOfWords = Vec<uint32_t, kLanes>;
using HalfOfHalves = Vec<uint16_t, kLanes>;

#if defined(__AVX512F__)
SB_INLINE bool all_of_half(HalfOfFloats::Mask mask) {
  return _mm256_movemask_ps(HalfOfFloats::of(mask).raw) == kAllLanes;
}
#elif defined(__AVX2__)
SB_INLINE bool all_of_half(HalfOfFloats::Mask mask) {
  return _mm_movemask_ps(HalfOfFloats::of(mask).raw) == kAllLanes;
}
#endif

SB_INLINE Doubles load_doubles(const Bfloat16* from) {
#if defined(__AVX512F__)
  const auto words = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return widen(HalfOfFloats::of(_mm256_slli_epi32(words, 16)));
#elif defined(__AVX2__)
  const auto halves = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
  return widen(HalfOfFloats::of(_mm_unpacklo_epi16(_mm_setzero_si128(), halves)));
#else
  return gather_doubles(from, 1);
#endif
}

SB_INLINE Doubles load_doubles(const Float16* from) {
#if defined(__AVX512F__) && defined(__F16C__)
  return widen(
      HalfOfFloats::of(_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))));
#elif defined(__F16C__)
  return widen(
      HalfOfFloats::of(_mm_cvtph_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)))));
#else
  return gather_doubles(from, 1);
#endif
}

SB_INLINE void store_doubles(Bfloat16* to, Doubles x) {
  convert<uint16_t>(HalfOfWords::of(convert<float>(x)) >> 16).store(&to->bits);
}

SB_INLINE void store_doubles(Float16* to, Doubles x) {
#if defined(__AVX512F__) && defined(__F16C__)
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(convert<float>(x).raw, 0));
#elif defined(__F16C__)
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_cvtps_ph(convert<float>(x).raw, 0));
#else
  for (int lane = 0; lane < kLanes; ++lane) assign(to[lane], x[lane]);
#endif
}

// Asks for kCount elements from data[at] on, which need not lie inside the tensor.
template <int kCount = 1, class S>
SB_INLINE void prefetch(const S* data, int64_t at) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + at * sizeof(S);
#pragma GCC unroll 4
  for (size_t byte = 0; byte < kCount * sizeof(S); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + byte), 0, 2);
  }
}

SB_INLINE Doubles lane_numbers() {
  return make_doubles([](int lane) SB_LAMBDA { return static_cast<double>(lane); });
}

// The memory of a tensor, or of none.
struct Operand {
  char* data = nullptr;
  Dtype dtype = Dtype::float32;

  explicit operator bool() const { return data != nullptr; }

  template <class S>
  SB_INLINE S* as() const {
    return reinterpret_cast<S*>(data);
  }

  SB_INLINE double get(int64_t at) const {
    return with_stored(dtype, [&](auto s) SB_LAMBDA { return value_of(as<decltype(s)>()[at]); });
  }

  SB_INLINE void set(int64_t at, double x) const {
    with_stored(dtype, [&](auto s) SB_LAMBDA { assign(as<decltype(s)>()[at], x); });
  }

  // `count` elements, `step` apart, followed by zeros.
  SB_INLINE Doubles load(int64_t at, int64_t step, int count) const {
    if (step != 1 || count != kLanes) return gather(*this, at, step, count);
    return with_stored(dtype,
                       [&](auto s) SB_LAMBDA { return load_doubles(as<decltype(s)>() + at); });
  }

  // Writes the given lanes, whose values the dtype holds exactly.
  SB_INLINE void store(int64_t at, int64_t step, unsigned lanes, Doubles x) const {
    if (step != 1 || lanes != kAllLanes) return scatter(*this, at, step, lanes, x);
    with_stored(dtype, [&](auto s) SB_LAMBDA { store_doubles(as<decltype(s)>() + at, x); });
  }

 private:
  __attribute__((noinline)) static Doubles gather(Operand operand, int64_t at, int64_t step,
                                                  int count) {
    return with_stored(operand.dtype, [&](auto s) SB_LAMBDA {
      const auto* from = operand.as<decltype(s)>() + at;
      if (count == kLanes) return step ? gather_doubles(from, step) : Doubles(value_of(*from));
      return make_doubles(
          [&](int lane) SB_LAMBDA { return lane < count ? value_of(from[lane * step]) : 0.0; });
    });
  }

  __attribute__((noinline)) static void scatter(Operand operand, int64_t at, int64_t step,
                                                unsigned lanes, Doubles x) {
    with_stored(operand.dtype, [&](auto s) SB_LAMBDA {
      decltype(s) values[kLanes];
      store_doubles(values, x);
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        if (lanes >> lane & 1) operand.as<decltype(s)>()[at + lane * step] = values[lane];
      }
    });
  }
};

// Calls visit(lane) for each bit that is set.
template <class Visit>
SB_INLINE void for_each_lane(unsigned lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace samebits
