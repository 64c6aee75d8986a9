// Fills contiguous tensors from the Philox streams. A thread encrypts one block at a time.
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
  Distribution distribution;
  double probability;
};

// convert(words, bits) gives the bits of the elements that one block's words make.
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
    convert(words, bits);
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

// Each element is a function of its own word.
template <class Function>
SB_INLINE void draw_each(const Draw& p, const Function function) {
  for_each_block<uint64_t>(p, [&](const uint64_t* words, uint64_t* bits) {
    bits[0] = to_bits(function(words[0])), bits[1] = to_bits(function(words[1]));
  });
}

SB_INLINE void draw_normal(const Draw& p) {
  for_each_block<uint64_t>(p, [&](const uint64_t* words, uint64_t* bits) {
    double x, y;
    variates::normals(variates::radius(words[0]), words[1], x, y);
    bits[0] = to_bits(x), bits[1] = to_bits(y);
  });
}

SB_INLINE void draw_bernoulli(const Draw& p) {
  const Bernoulli distribution(p.probability);
  const uint64_t one = formulas::encode(1.0f, p.dtype);
  for_each_block<uint32_t>(p, [&](const uint32_t* words, uint64_t* bits) {
#pragma unroll
    for (int i = 0; i < 4; ++i) bits[i] = distribution(words[i]) ? one : 0;
  });
}

SB_KERNEL_OF(256, 4, draw, Draw, p) {
  switch (p.distribution) {
    case Distribution::uniform:
      return draw_each(p, [](uint64_t word) { return variates::uniform(word); });
    case Distribution::normal: return draw_normal(p);
    case Distribution::exponential:
      return draw_each(p, [](uint64_t word) { return variates::exponential(word); });
    case Distribution::bernoulli: return draw_bernoulli(p);
  }
}

}  // namespace draws
}  // namespace samebits
