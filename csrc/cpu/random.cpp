#include "cpu/random.h"

#include <algorithm>
#include <vector>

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

SB_INLINE Floats signed_value(Words32 words) { return convert<float>(Vec<int32_t>::of(words)); }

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
template <class T>
using WordOf = typename Variates<T>::Word;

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
  int ready;         // how many words there are: a multiple of two vectors
  int skip, count;   // the elements take words[skip] to words[skip + count - 1]
  int64_t position;  // of words[skip] in the stream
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
      visit(
          Run<Word>{words, ready, skip, count, position, rows.data + begin * size_of(rows.dtype)});
      begin += count;
    }
  });
}

// Each element is a function of its own word.
template <class T, class Function>
void draw_each(const Rows& rows, Stream stream, Function function) {
  using Words = Vec<WordOf<T>>;
  for_each_run<WordOf<T>>(rows, stream, [&](const auto run) {
    alignas(64) T values[kChunk<T>];
    for (int i = 0; i < run.ready; i += Words::size) {
      function(Words::load(run.words + i)).store(values + i);
    }
    write_elements(run.to, rows.dtype, 1, values + run.skip, run.count);
  });
}

template <class T>
void draw_normal(const Rows& rows, Stream stream, double mean, double deviation) {
  const distributions::Normal<T> distribution = {static_cast<T>(mean), static_cast<T>(deviation)};
  using Words = Vec<WordOf<T>>;
  for_each_run<WordOf<T>>(rows, stream, [&](const auto run) {
    alignas(64) WordOf<T> firsts[kChunk<T> / 2], seconds[kChunk<T> / 2];
    alignas(64) T xs[kChunk<T> / 2], ys[kChunk<T> / 2], values[kChunk<T>];
    const int64_t pairs = run.ready / 2;
    for (int64_t i = 0; i < pairs; ++i) {
      firsts[i] = run.words[2 * i], seconds[i] = run.words[2 * i + 1];
    }
    // Two short loops overlap their long chains of dependent steps better than one would.
    for (int64_t i = 0; i < pairs; i += Words::size) {
      Variates<T>::radius(Words::load(firsts + i)).store(xs + i);
    }
    for (int64_t i = 0; i < pairs; i += Words::size) {
      Vec<T> x, y;
      distribution(Vec<T>::load(xs + i), Words::load(seconds + i), x, y);
      x.store(xs + i), y.store(ys + i);
    }
    for (int64_t i = 0; i < pairs; ++i) values[2 * i] = xs[i], values[2 * i + 1] = ys[i];
    write_elements(run.to, rows.dtype, 1, values + run.skip, run.count);
  });
}

void draw_bernoulli(const Rows& rows, Stream stream, distributions::Bernoulli distribution) {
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

void draw_threshold(const Rows& rows, Stream stream) {
  for_each_run<uint32_t>(rows, stream, [&](const auto run) {
    alignas(64) double values[kChunk<float>];
    for (int i = 0; i < run.count; ++i)
      values[i] = distributions::threshold(run.words[run.skip + i]);
    write_elements(run.to, rows.dtype, 1, values, run.count);
  });
}

template <class Stored>
void draw_integers_as(const Rows& rows, distributions::Integers distribution) {
  for_each_run<uint64_t>(rows, {distribution.key, 0}, [=](const auto run) {
    const uint64_t* words = run.words + run.skip;
    Stored* __restrict to = reinterpret_cast<Stored*>(run.to);
    for (int i = 0; i < run.count; ++i)
      to[i] = static_cast<Stored>(distribution(words[i], run.position + i));
  });
}

}  // namespace

void draw(const Rows& rows, Stream stream, Distribution distribution, double a, double b) {
  const bool wide = rows.dtype == Dtype::float64;
  switch (distribution) {
    case Distribution::uniform:
      return wide
                 ? draw_each<double>(rows, stream, distributions::Uniform<double>(a, b, rows.dtype))
                 : draw_each<float>(rows, stream, distributions::Uniform<float>(a, b, rows.dtype));
    case Distribution::normal:
      return wide ? draw_normal<double>(rows, stream, a, b)
                  : draw_normal<float>(rows, stream, a, b);
    case Distribution::exponential:
      return draw_each<double>(rows, stream, distributions::Exponential(a, rows.dtype));
    case Distribution::cauchy: return draw_each<double>(rows, stream, distributions::Cauchy{a, b});
    case Distribution::bernoulli: return draw_bernoulli(rows, stream, distributions::Bernoulli(a));
    case Distribution::threshold: return draw_threshold(rows, stream);
  }
}

void draw_integers(const Rows& rows, uint64_t key, uint64_t low, uint64_t span) {
  switch (size_of(rows.dtype)) {
    case 1: return draw_integers_as<uint8_t>(rows, {key, low, span});
    case 2: return draw_integers_as<uint16_t>(rows, {key, low, span});
    case 4: return draw_integers_as<uint32_t>(rows, {key, low, span});
    default: return draw_integers_as<uint64_t>(rows, {key, low, span});
  }
}

// The words are uniform, so a counting sort by their leading bits leaves a few in each bucket, and
// an insertion sort finishes in linear expected time. Both are stable.
void draw_permutation(int64_t* to, int64_t count, uint64_t key) {
  std::vector<uint64_t> words(count);
  const int64_t start = 0;
  draw_integers({reinterpret_cast<char*>(words.data()), Dtype::uint64, 1, count, &start}, key, 0,
                0);

  const uint64_t buckets = count / 2 + 1;
  const auto bucket = [=](uint64_t word) { return distributions::high_product(word, buckets); };
  std::vector<int64_t> next(buckets + 1);
  for (const uint64_t word : words) ++next[bucket(word) + 1];
  for (uint64_t i = 1; i < buckets; ++i) next[i] += next[i - 1];
  std::vector<uint64_t> sorted(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = next[bucket(words[i])]++;
    sorted[place] = words[i], to[place] = i;
  }
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t j = i; j > 0 && sorted[j] < sorted[j - 1]; --j) {
      std::swap(sorted[j], sorted[j - 1]);
      std::swap(to[j], to[j - 1]);
    }
  }
}

}  // namespace samebits
