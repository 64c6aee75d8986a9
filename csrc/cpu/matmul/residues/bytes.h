// The few vector operations that residues need beyond those of cpu/vector.h.
#pragma once

#include "arithmetic/residues.h"
#include "cpu/sums/access.h"

namespace samebits {

using Ints = Vec<int32_t>;

template <class T>
SB_INLINE Vec<T> round_to_integer(Vec<T> x) {
  using V = Vec<T>;
#if defined(__AVX2__)
  constexpr int kMode = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return V::of(_mm512_roundscale_ps(x.raw, kMode));
  if constexpr (sizeof(T) == 8) return V::of(_mm512_roundscale_pd(x.raw, kMode));
#else
  if constexpr (sizeof(T) == 4) return V::of(_mm256_round_ps(x.raw, kMode));
  if constexpr (sizeof(T) == 8) return V::of(_mm256_round_pd(x.raw, kMode));
#endif
#else
  const V shift = sizeof(T) == 4 ? 0x1p23 : 0x1p52;  // from which on all numbers are integers
  return select(abs(x) < shift, copysign((abs(x) + shift) - shift, x), x);
#endif
}

// Byte j of each word is the low byte of that lane of x[j].
SB_INLINE Words32 low_bytes(const Floats (&x)[4]) {
#if defined(__AVX512F__)
  const __m512i low = _mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0);
  auto bytes = bit_cast<__m512i>(x[0]);
#pragma GCC unroll 4
  for (int j = 1; j < 4; ++j) {
    bytes = _mm512_mask_shuffle_epi8(bytes, 0x1111111111111111u << j, bit_cast<__m512i>(x[j]), low);
  }
  return Words32::of(bytes);
#else
  const auto byte = [&](int j) SB_LAMBDA { return (to_bits(x[j]) & 0xffu) << 8 * j; };
  return byte(0) | byte(1) | byte(2) | byte(3);
#endif
}

// The low 16 bits of x, plus the rest times `factor`, which is below 2^15.
SB_INLINE Ints fold_halves(Ints x, int factor) {
#if defined(SB_X86)
  using Raw = Vec<long long>::Raw;
  const Ints high =
      Ints::of(SB_X86(madd_epi16)(bit_cast<Raw>(x), bit_cast<Raw>(Ints(factor << 16))));
#else
  const Ints high = (x >> 16) * factor;
#endif
  return (x & 0xffff) + high;
}

SB_INLINE Words64 load_widened(const uint32_t* from) {
#if defined(__AVX2__)
  using Raw = Vec<long long, kLanes / 2>::Raw;
  return Words64::of(SB_X86(cvtepu32_epi64)(bit_cast<Raw>(HalfOfWords::load(from))));
#else
  return convert<uint64_t>(HalfOfWords::load(from));
#endif
}

// Byte j of each word, less 128. It is put into a double in whose fraction it counts units.
SB_INLINE Doubles centred_byte(Words64 words, int j) {
  const double power = power_of_two(52 - 8 * j);
  return from_bits((words & (uint64_t{0xff} << 8 * j)) | to_bits(power)) - (power + 128);
}

}  // namespace samebits
