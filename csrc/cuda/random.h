// Fills contiguous tensors from the random streams. A thread encrypts one block at a time.
#pragma once

#include "arithmetic/distributions.h"
#include "cuda/formulas/elements.h"
#include "cuda/thread.h"

namespace samebits {
namespace draws {

// Rows that each take consecutive positions of a stream.
struct Draw {
  char* data;
  const int64_t* starts;  // null for one row from position 0
  int64_t rows, length;
  Stream stream;
  Dtype dtype;
  Distribution distribution;  // unless they are integers
  uint64_t a, b;  // the bits of the distribution's parameters, or the lowest integer and the span
};

// convert(words, position, bits) gives the bits of the elements that one block's words make.
template <class Word, class Convert>
SB_INLINE void for_each_block(const Draw& p, const Convert& convert) {
  constexpr int kWords = 16 / sizeof(Word);
  const int64_t most_skipped = p.starts ? kWords - 1 : 0;
  const int64_t blocks = (most_skipped + p.length + kWords - 1) / kWords;
  const int size = formulas::bytes_in(p.dtype);
#pragma unroll 1
  for (int64_t task = block_index() * block_size() + thread_index(); task < p.rows * blocks;
       task += block_count() * block_size()) {
    const int64_t row = p.starts ? task / blocks : 0, start = p.starts ? p.starts[row] : 0;
    if (start < 0 || start >= kPositions) trap();
    const int64_t block = start / kWords + (task - row * blocks), column = block * kWords - start;
    uint64_t halves[2] = {static_cast<uint64_t>(block), p.stream.number}, bits[kWords];
    philox<1>(p.stream.key, halves, halves + 1);
    Word words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words[i] = static_cast<Word>(kWords == 2 ? halves[i % 2] : halves[i / 2] >> 32 * (i % 2));
    }
    convert(words, block * kWords, bits);
    const int64_t offset = row * p.length + column;
    const uint64_t address = reinterpret_cast<uint64_t>(p.data) + offset * size;
    if (column >= 0 && column + kWords <= p.length && (address & (kWords * size - 1)) == 0) {
      formulas::store_bits<kWords>(p.data, offset, p.dtype, bits);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (column + i < 0 || column + i >= p.length) continue;
      formulas::store_bits<1>(p.data, offset + i, p.dtype, bits + i);
    }
  }
}

// All distributions but Bernoulli's are for floats alone, so their kernels leave the other dtypes
// out.
template <class T>
SB_INLINE uint64_t encode_float(T x, Dtype dtype) {
  if (dtype == Dtype::float32) return formulas::encode(x, Dtype::float32);
  if (dtype == Dtype::bfloat16) return formulas::encode(x, Dtype::bfloat16);
  if (dtype == Dtype::float16) return formulas::encode(x, Dtype::float16);
  return formulas::encode(x, Dtype::float64);
}

// Each element is a function of its own word.
template <class Word, class Function>
SB_INLINE void draw_each(const Draw& p, const Function function) {
  for_each_block<Word>(p, [&](const Word* words, int64_t, uint64_t* bits) {
#pragma unroll
    for (int i = 0; i < int{16 / sizeof(Word)}; ++i)
      bits[i] = encode_float(function(words[i]), p.dtype);
  });
}

template <class T>
SB_INLINE void draw_normal(const Draw& p) {
  using Word = typename Variates<T>::Word;
  const distributions::Normal<T> distribution = {static_cast<T>(from_bits(p.a)),
                                                 static_cast<T>(from_bits(p.b))};
  for_each_block<Word>(p, [&](const Word* words, int64_t, uint64_t* bits) {
#pragma unroll
    for (int i = 0; i < int{16 / sizeof(Word)}; i += 2) {
      T x, y;
      distribution(Variates<T>::radius(words[i]), words[i + 1], x, y);
      bits[i] = encode_float(x, p.dtype), bits[i + 1] = encode_float(y, p.dtype);
    }
  });
}

SB_INLINE void draw_bernoulli(const Draw& p) {
  const distributions::Bernoulli distribution(from_bits(p.a));
  const uint64_t one = formulas::encode(1.0f, p.dtype);
  for_each_block<uint32_t>(p, [&](const uint32_t* words, int64_t, uint64_t* bits) {
#pragma unroll
    for (int i = 0; i < 4; ++i) bits[i] = distribution(words[i]) ? one : 0;
  });
}

SB_KERNEL_OF(256, 4, draw, Draw, p) {
  const bool wide = p.dtype == Dtype::float64;
  const double a = from_bits(p.a), b = from_bits(p.b);
  switch (p.distribution) {
    case Distribution::uniform:
      return wide ? draw_each<uint64_t>(p, distributions::Uniform<double>(a, b, p.dtype))
                  : draw_each<uint32_t>(p, distributions::Uniform<float>(a, b, p.dtype));
    case Distribution::normal: return wide ? draw_normal<double>(p) : draw_normal<float>(p);
    case Distribution::exponential:
      return draw_each<uint64_t>(p, distributions::Exponential(a, p.dtype));
    case Distribution::cauchy: return draw_each<uint64_t>(p, distributions::Cauchy{a, b});
    case Distribution::bernoulli: return draw_bernoulli(p);
    case Distribution::threshold:
      return draw_each<uint32_t>(p, [](uint32_t word) { return distributions::threshold(word); });
  }
}

SB_KERNEL_OF(256, 4, draw_integers, Draw, p) {
  const distributions::Integers distribution(p.stream.key, p.a, p.b);
  for_each_block<uint64_t>(p, [&](const uint64_t* words, int64_t position, uint64_t* bits) {
    bits[0] = distribution(words[0], position), bits[1] = distribution(words[1], position + 1);
  });
}

}  // namespace draws
}  // namespace samebits
