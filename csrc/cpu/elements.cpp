#include "cpu/elements.h"

#include <algorithm>
#include <type_traits>

#include "arithmetic/conversion.h"
#include "arithmetic/half.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

using Halves = Vec<uint16_t, Floats::size>;
#if defined(__AVX512F__)
using HalfRegister = __m256i;
#elif defined(__AVX2__)
using HalfRegister = __m128i;
#endif

template <class To, class From, class Convert>
SB_INLINE void copy(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count,
                    Convert convert) {
  if (to_stride == 1 && from_stride == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
  } else if (std::is_floating_point_v<From> && to_stride == 1 && from_stride == 2) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[2 * i]);  // a part of complex numbers
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, count ? convert(*from) : To{});
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = convert(from[i * from_stride]);
  }
}

// Calls `visit` with a value of the C++ type that stores a dtype other than the 16-bit floats.
template <class Visit>
SB_INLINE void with_storage(Dtype dtype, Visit visit) {
  switch (dtype) {
    case Dtype::float32: return visit(float{});
    case Dtype::float64: return visit(double{});
    case Dtype::int8: return visit(int8_t{});
    case Dtype::uint16: return visit(uint16_t{});
    case Dtype::int16: return visit(int16_t{});
    case Dtype::uint32: return visit(uint32_t{});
    case Dtype::int32: return visit(int32_t{});
    case Dtype::uint64: return visit(uint64_t{});
    case Dtype::int64: return visit(int64_t{});
    default: return visit(uint8_t{});
  }
}

// For words that fit in 16 bits.
SB_INLINE Halves packed(Words32 words) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto bits = bit_cast<__m256i>(words);
  return Halves::of(
      _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
#else
  return convert<uint16_t>(words);
#endif
}

SB_INLINE Words32 unpacked(Halves halves) {
#if defined(__AVX2__)
  return Words32::of(SB_X86(cvtepu16_epi32)(bit_cast<HalfRegister>(halves)));
#else
  return convert<uint32_t>(halves);
#endif
}

struct Bfloat16 {
  static constexpr Dtype dtype = Dtype::bfloat16;
  SB_INLINE static float decode(uint32_t bits) { return decode_bfloat16(bits); }
  SB_INLINE static Floats decode(Halves bits) { return decode_bfloat16(unpacked(bits)); }
  SB_INLINE static uint32_t encode(float x) { return encode_bfloat16(x); }
  SB_INLINE static Halves encode(Floats x) { return packed(encode_bfloat16(x)); }
};

// The processor's conversions differ from half.h only in the bits of a NaN.
struct Float16 {
  static constexpr Dtype dtype = Dtype::float16;
  SB_INLINE static float decode(uint32_t bits) { return decode_float16(bits); }
  SB_INLINE static Floats decode(Halves bits) {
#if defined(__AVX2__)
    const Floats x = Floats::of(SB_X86(cvtph_ps)(bit_cast<HalfRegister>(bits)));
    if (__builtin_expect(!any(x != x), true)) return x;
#endif
    return decode_float16(unpacked(bits));
  }
  SB_INLINE static uint32_t encode(float x) { return encode_float16(x); }
  SB_INLINE static Halves encode(Floats x) {
#if defined(__AVX512F__)
    if (!any(x != x)) return Halves::of(_mm512_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    if (!any(x != x)) return Halves::of(_mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT));
#endif
    return packed(encode_float16(x));
  }
};

template <class Half, class T>
void read_halves(T* to, const uint16_t* from, int64_t stride, int64_t count) {
  if (stride == 0 && count > 0) {
    return static_cast<void>(std::fill_n(to, count, Half::decode(uint32_t{*from})));
  }
  int64_t i = 0;
  for (; stride == 1 && i + Floats::size <= count; i += Floats::size) {
    const Floats x = Half::decode(Halves::load(from + i));
    if constexpr (std::is_same_v<T, float>) {
      x.store(to + i);
    } else {
      convert<double>(x).store(to + i);
    }
  }
  for (; i < count; ++i) to[i] = Half::decode(uint32_t{from[i * stride]});
}

// A double is first rounded straight to the dtype, so that its way through float is exact.
template <class Half, class T>
void write_halves(uint16_t* to, int64_t stride, const T* from, int64_t count) {
  constexpr bool kWide = std::is_same_v<T, double>;
  int64_t i = 0;
  for (; stride == 1 && i + Floats::size <= count; i += Floats::size) {
    if constexpr (kWide) {
      const Doubles first = round_to(Doubles::load(from + i), Half::dtype);
      const Doubles second = round_to(Doubles::load(from + i + Doubles::size), Half::dtype);
      Half::encode(narrow(first, second)).store(to + i);
    } else {
      Half::encode(Floats::load(from + i)).store(to + i);
    }
  }
  for (; i < count; ++i) {
    const float value =
        static_cast<float>(kWide ? round_to<double>(from[i], Half::dtype) : from[i]);
    to[i * stride] = static_cast<uint16_t>(Half::encode(value));
  }
}

}  // namespace

template <class T>
void read_elements(T* to, const char* from, Dtype dtype, int64_t stride, int64_t count) {
  const auto* halves = reinterpret_cast<const uint16_t*>(from);
  if (dtype == Dtype::bfloat16) {
    read_halves<Bfloat16>(to, halves, stride, count);
  } else if (dtype == Dtype::float16) {
    read_halves<Float16>(to, halves, stride, count);
  } else if (dtype == Dtype::boolean) {
    copy(to, 1, from, stride, count, [](char x) { return static_cast<T>(x != 0); });
  } else {
    with_storage(dtype, [&](auto zero) {
      copy(to, 1, reinterpret_cast<const decltype(zero)*>(from), stride, count,
           [](auto x) { return nearest_float<T>(x); });
    });
  }
}

template <class T>
void write_elements(char* to, Dtype dtype, int64_t stride, const T* from, int64_t count) {
  auto* halves = reinterpret_cast<uint16_t*>(to);
  if (dtype == Dtype::bfloat16) {
    write_halves<Bfloat16>(halves, stride, from, count);
  } else if (dtype == Dtype::float16) {
    write_halves<Float16>(halves, stride, from, count);
  } else if (dtype == Dtype::boolean) {
    copy(to, stride, from, 1, count, [](T x) { return static_cast<char>(x != 0); });
  } else {
    with_storage(dtype, [&](auto zero) {
      using Stored = decltype(zero);
      copy(reinterpret_cast<Stored*>(to), stride, from, 1, count,
           [](T x) { return saturate<Stored>(x); });
    });
  }
}

template <class T>
void write_complex(char* to, Dtype part, const T* re, const T* im, int64_t count) {
  const auto write = [&](auto* parts) {
    using Part = std::remove_pointer_t<decltype(parts)>;
    for (int64_t i = 0; i < count; ++i) {
      parts[2 * i] = static_cast<Part>(re[i]), parts[2 * i + 1] = static_cast<Part>(im[i]);
    }
  };
  if (part == Dtype::float32) return write(reinterpret_cast<float*>(to));
  write(reinterpret_cast<double*>(to));
}

template void write_complex(char*, Dtype, const float*, const float*, int64_t);
template void write_complex(char*, Dtype, const double*, const double*, int64_t);
template void read_elements(float*, const char*, Dtype, int64_t, int64_t);
template void read_elements(double*, const char*, Dtype, int64_t, int64_t);
template void write_elements(char*, Dtype, int64_t, const float*, int64_t);
template void write_elements(char*, Dtype, int64_t, const double*, int64_t);

}  // namespace samebits
