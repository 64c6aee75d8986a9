#include "cpu/random.h"

#include <algorithm>

#include "cpu/elements.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace samebits {

SB_INLINE Words64 multiply_low_halves(Words64 a, Words64 b) {
#if defined(SB_X86)
  using Register = Vec<long long>::Raw;
  return Words64::of(SB_X86(mul_epu32)(bit_cast<Register>(a), bit_cast<Register>(b)));
#elif defined(SAMEBITS_NEON)
  return Words64::of(
      vmull_u32(vmovn_u64(bit_cast<uint64x2_t>(a)), vmovn_u64(bit_cast<uint64x2_t>(b))));
#else
  return lane_by_lane([](uint64_t x, uint64_t y) { return multiply_low_halves(x, y); }, a, b);
#endif
}

// Few vector units convert 64-bit integers. Each half goes into the significand of a power of two,
// the high one biased by 2^31; taking the offsets away is exact, and only the last sum rounds.
SB_INLINE Doubles signed_value(Words64 words) {
  const Doubles high = from_bits((words >> 32) ^ (to_bits(0x1p84) | 0x80000000u));
  const Doubles low = from_bits((words & 0xffffffffu) | to_bits(0x1p52));
  return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a block is split into words in memory");

constexpr int kInterleaved = kVectorBytes == 64 ? 4 : 2;  // as many as stay in registers
constexpr int kBatchBlocks = kInterleaved * Words64::size;
constexpr int kChunkBlocks = 256;  // a chunk's buffers fit the first-level cache
constexpr int64_t kGrain = 1 << 14;

template <class Word>
constexpr int kPerBlock = 16 / sizeof(Word);
template <class Word>
constexpr int kChunk = kChunkBlocks * kPerBlock<Word>;

// Writes `count` blocks from the block `first` on. It is a multiple of kBatchBlocks.
void encrypt(Stream stream, uint64_t first, int count, void* to) {
  alignas(64) uint64_t lows[kChunkBlocks], highs[kChunkBlocks];
  Words64 counter = first;
  for (int lane = 0; lane < Words64::size; ++lane) counter.raw[lane] += lane;
  for (int block = 0; block < count; block += kBatchBlocks) {
    Words64 low[kInterleaved], high[kInterleaved];
    for (int i = 0; i < kInterleaved; ++i, counter += Words64::size) {
      low[i] = counter, high[i] = stream.number;
    }
    philox<kInterleaved>(stream.key, low, high);
    for (int i = 0; i < kInterleaved; ++i) {
      low[i].store(lows + block + i * Words64::size);
      high[i].store(highs + block + i * Words64::size);
    }
  }
  using Half [[gnu::may_alias]] = uint64_t;
  Half* halves = static_cast<Half*>(to);
  for (int64_t i = 0; i < count; ++i) halves[2 * i] = lows[i], halves[2 * i + 1] = highs[i];
}

// Elements that take consecutive words of a chunk.
template <class Word>
struct Run {
  const Word* words;
  int ready;        // how many words there are: a multiple of two vectors
  int skip, count;  // the elements take words[skip] to words[skip + count - 1]
  char* to;
};

template <class Word, class Visit>
void for_each_run(const Rows& rows, Stream stream, const Visit& visit) {
  parallel_ranges(rows.count * rows.length, kGrain, [&](int64_t begin, int64_t end) {
    alignas(64) Word words[kChunk<Word>];
    while (begin < end) {
      const int64_t column = begin % rows.length;
      const int64_t position = rows.starts[begin / rows.length] + column;
      const int skip = position % kPerBlock<Word>;
      const int count = std::min({end - begin, rows.length - column, int64_t{kChunk<Word> - skip}});
      const int blocks = round_up(ceil_div(skip + count, kPerBlock<Word>), kBatchBlocks);
      encrypt(stream, position / kPerBlock<Word>, blocks, words);
      const int ready = round_up(skip + count, 2 * Vec<Word>::size);
      visit(Run<Word>{words, ready, skip, count, rows.data + begin * size_of(rows.dtype)});
      begin += count;
    }
  });
}

// Each element is a function of its own word.
template <class Function>
void draw_each(const Rows& rows, Stream stream, Function function) {
  for_each_run<uint64_t>(rows, stream, [&](const auto run) {
    alignas(64) double values[kChunk<double>];
    for (int i = 0; i < run.ready; i += Words64::size) {
      function(Words64::load(run.words + i)).store(values + i);
    }
    write_elements(run.to, rows.dtype, 1, values + run.skip, run.count);
  });
}

void draw_normal(const Rows& rows, Stream stream) {
  for_each_run<uint64_t>(rows, stream, [&](const auto run) {
    constexpr int kPairs = kChunk<double> / 2;
    alignas(64) uint64_t firsts[kPairs], seconds[kPairs];
    alignas(64) double xs[kPairs], ys[kPairs], values[2 * kPairs];
    const int64_t pairs = run.ready / 2;
    for (int64_t i = 0; i < pairs; ++i) {
      firsts[i] = run.words[2 * i], seconds[i] = run.words[2 * i + 1];
    }
    // Two short loops overlap their long chains of dependent steps better than one would.
    for (int64_t i = 0; i < pairs; i += Words64::size) {
      variates::radius(Words64::load(firsts + i)).store(xs + i);
    }
    for (int64_t i = 0; i < pairs; i += Words64::size) {
      Doubles x, y;
      variates::normals(Doubles::load(xs + i), Words64::load(seconds + i), x, y);
      x.store(xs + i), y.store(ys + i);
    }
    for (int64_t i = 0; i < pairs; ++i) values[2 * i] = xs[i], values[2 * i + 1] = ys[i];
    write_elements(run.to, rows.dtype, 1, values + run.skip, run.count);
  });
}

void draw_bernoulli(const Rows& rows, Stream stream, Bernoulli distribution) {
  for_each_run<uint32_t>(rows, stream, [&rows, distribution](const auto run) {
    const auto decide = [=](auto* __restrict to) {
      for (int i = 0; i < run.count; ++i) to[i] = distribution(run.words[run.skip + i]);
    };
    if (size_of(rows.dtype) == 1) return decide(run.to);
    alignas(64) float values[kChunk<float>];
    decide(values);
    write_elements(run.to, rows.dtype, 1, values, run.count);
  });
}

}  // namespace

void philox_blocks(const uint64_t* pairs, int64_t count, int64_t length, uint64_t* halves) {
  parallel_ranges(count * length, kGrain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t row = begin / length, column = begin % length;
      const uint64_t key = pairs[2 * row], first = pairs[2 * row + 1] + column;
      const int blocks = std::min({end - begin, length - column, int64_t{kChunkBlocks}});
      const int batched = blocks - blocks % kBatchBlocks;
      uint64_t* to = halves + 2 * begin;
      encrypt({key, 0}, first, batched, to);
      for (int i = batched; i < blocks; ++i) {
        uint64_t low = first + i, high = 0;
        philox<1>(key, &low, &high);
        to[2 * i] = low, to[2 * i + 1] = high;
      }
      begin += blocks;
    }
  });
}

void draw(const Rows& rows, Stream stream, Distribution distribution, double p) {
  switch (distribution) {
    case Distribution::uniform:
      return draw_each(rows, stream, [](Words64 words) { return variates::uniform(words); });
    case Distribution::normal: return draw_normal(rows, stream);
    case Distribution::exponential:
      return draw_each(rows, stream, [](Words64 words) { return variates::exponential(words); });
    case Distribution::bernoulli: return draw_bernoulli(rows, stream, Bernoulli(p));
  }
}

}  // namespace samebits
