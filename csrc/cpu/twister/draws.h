// Stock PyTorch's draws from the words of a CPU generator, as docs/random.md defines them.
#pragma once

#include "cpu/twister/twister.h"
#include "cpu/view.h"

namespace samebits {

// Contiguous memory.
struct Elements {
  char* data;
  Dtype dtype;
  int64_t count;

  char* at(int64_t index) const { return data + index * size_of(dtype); }
};

constexpr int kNormalBlock = 16;

void draw_uniform(Twister& twister, Elements out, double low, double high);
void draw_exponential(Twister& twister, Elements out, double rate);

// For at least kNormalBlock elements.
void draw_normal_blocks(Twister& twister, Elements out, double mean, double deviation);
void draw_normal_pairs(Twister& twister, Elements out, double mean, double deviation);

// low + word % span modulo 2^64, from words of 64 or 32 bits. A span of 0 stands for 2^64.
void draw_integers(Twister& twister, Elements out, uint64_t low, uint64_t span, bool is_wide);
void draw_permutation(Twister& twister, int64_t* to, int64_t count);

// With replacement, from one row of weights.
void draw_categories(Twister& twister, int64_t* to, int64_t count, Elements weights);

// The positions of the `count` greatest scores, with ties as in stock's `topk` on Linux.
void rank_as_stock(int64_t* to, int64_t count, Elements scores);

}  // namespace samebits
