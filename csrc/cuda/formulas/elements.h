// Reads and writes packs of elements of any dtype. Where the dtype is a constant, the switches
// fold.
#pragma once

#include "arithmetic/conversion.h"
#include "arithmetic/half.h"
#include "cuda/formulas/layout.h"

namespace samebits {
namespace formulas {

SB_INLINE int bytes_in(Dtype dtype) {
  switch (dtype) {
    case Dtype::boolean:
    case Dtype::uint8:
    case Dtype::int8: return 1;
    case Dtype::bfloat16:
    case Dtype::float16:
    case Dtype::uint16:
    case Dtype::int16: return 2;
    case Dtype::float32:
    case Dtype::uint32:
    case Dtype::int32: return 4;
    default: return 8;
  }
}

// The element with these bits, rounded once to T.
template <class T>
SB_INLINE T decode(uint64_t bits, Dtype dtype) {
  const auto word = static_cast<uint32_t>(bits);
  switch (dtype) {
    case Dtype::float32: return from_bits(word);
    case Dtype::float64: return static_cast<T>(from_bits(bits));
    case Dtype::bfloat16: return decode_bfloat16(word);
    case Dtype::float16: return decode_float16(word);
    case Dtype::boolean: return word != 0 ? T(1) : T(0);
    case Dtype::int8: return static_cast<signed char>(word);
    case Dtype::int16: return static_cast<short>(word);
    case Dtype::int32: return static_cast<T>(static_cast<int32_t>(word));
    case Dtype::int64: return nearest_float<T>(static_cast<int64_t>(bits));
    case Dtype::uint64: return nearest_float<T>(bits);
    default: return static_cast<T>(word);
  }
}

// A double is first rounded straight to a 16-bit dtype, so that its way through float is exact.
template <class T>
SB_INLINE uint64_t encode(T x, Dtype dtype) {
  const bool rounds_first = sizeof(T) == 8 && (dtype == Dtype::bfloat16 || dtype == Dtype::float16);
  const float single = static_cast<float>(rounds_first ? T(round_to<double>(x, dtype)) : x);
  switch (dtype) {
    case Dtype::float32: return to_bits(single);
    case Dtype::float64: return to_bits(static_cast<double>(x));
    case Dtype::bfloat16: return encode_bfloat16(single);
    case Dtype::float16: return encode_float16(single);
    case Dtype::boolean: return x != 0;
    case Dtype::uint8: return saturate<unsigned char>(x);
    case Dtype::int8: return saturate<signed char>(x);
    case Dtype::uint16: return saturate<unsigned short>(x);
    case Dtype::int16: return saturate<short>(x);
    case Dtype::uint32: return saturate<uint32_t>(x);
    case Dtype::int32: return saturate<int32_t>(x);
    case Dtype::int64: return saturate<int64_t>(x);
    default: return saturate<uint64_t>(x);
  }
}

// Its alignment lets one instruction move it.
template <class Word, int kWidth>
struct alignas(sizeof(Word) * kWidth) Words {
  Word each[kWidth];

  SB_INLINE static void load(char* address, int64_t offset, uint64_t* to) {
    const Words words = *reinterpret_cast<const Words*>(reinterpret_cast<Word*>(address) + offset);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) to[i] = words.each[i];
  }

  SB_INLINE static void store(char* address, int64_t offset, const uint64_t* from) {
    Words words;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) words.each[i] = static_cast<Word>(from[i]);
    *reinterpret_cast<Words*>(reinterpret_cast<Word*>(address) + offset) = words;
  }
};

// kWidth contiguous elements, which are aligned as a whole.
template <int kWidth>
SB_INLINE void load_bits(char* address, int64_t offset, Dtype dtype, uint64_t* to) {
  switch (bytes_in(dtype)) {
    case 1: return Words<unsigned char, kWidth>::load(address, offset, to);
    case 2: return Words<unsigned short, kWidth>::load(address, offset, to);
    case 4: return Words<uint32_t, kWidth>::load(address, offset, to);
    default: return Words<uint64_t, kWidth>::load(address, offset, to);
  }
}

template <int kWidth>
SB_INLINE void store_bits(char* address, int64_t offset, Dtype dtype, const uint64_t* from) {
  switch (bytes_in(dtype)) {
    case 1: return Words<unsigned char, kWidth>::store(address, offset, from);
    case 2: return Words<unsigned short, kWidth>::store(address, offset, from);
    case 4: return Words<uint32_t, kWidth>::store(address, offset, from);
    default: return Words<uint64_t, kWidth>::store(address, offset, from);
  }
}

// The float or double in the low bits of a word.
template <class T>
SB_INLINE T number_in(uint64_t word) {
  return from_bits(static_cast<decltype(to_bits(T()))>(word));
}

template <int kWidth, class T>
SB_INLINE void load(const Strided& x, Kind kind, int64_t offset, T* to) {
  uint64_t bits[kWidth];
  if (kWidth > 1 && kind.access == Access::packed)
    load_bits<kWidth>(x.data, offset, kind.dtype, bits);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (kind.access == Access::number) {
      to[i] = number_in<T>(x.word);
    } else if (kind.access == Access::repeated && i > 0) {
      to[i] = to[0];
    } else {
      if (kWidth == 1 || kind.access != Access::packed) {
        load_bits<1>(x.data, offset + i * x.strides[0], kind.dtype, bits + i);
      }
      to[i] = decode<T>(bits[i], kind.dtype);
    }
  }
}

template <int kWidth, class T>
SB_INLINE void store(const Strided& x, Kind kind, int64_t offset, const T* from) {
  const bool is_packed = kWidth > 1 && kind.access == Access::packed;
  uint64_t bits[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    bits[i] = encode(from[i], kind.dtype);
    if (!is_packed) store_bits<1>(x.data, offset + i * x.strides[0], kind.dtype, bits + i);
  }
  if (is_packed) store_bits<kWidth>(x.data, offset, kind.dtype, bits);
}

}  // namespace formulas
}  // namespace samebits
