#include "cpu/twister/draws.h"

#include <numeric>
#include <vector>

#include "cpu/elements.h"
#include "cpu/twister/transforms.h"

namespace samebits {
namespace {

constexpr int kChunk = 1024;  // a chunk's buffers fit the first-level cache
static_assert(kChunk % (2 * Floats::size) == 0 && kChunk % kNormalBlock == 0);

template <class Visit>
void in_chunks(int64_t begin, int64_t end, const Visit& visit) {
  for (; begin < end; begin += kChunk) {
    visit(begin, static_cast<int>(std::min<int64_t>(kChunk, end - begin)));
  }
}

// Words of 64 bits, of which the high half is taken first, or else of 32.
void take_words(Twister& twister, uint64_t* to, int count, bool is_wide) {
  uint32_t words[2 * kChunk];
  twister.take(words, is_wide ? 2 * count : count);
  if (!is_wide) return void(std::copy_n(words, count, to));
  for (int i = 0; i < count; ++i) to[i] = uint64_t{words[2 * i]} << 32 | words[2 * i + 1];
}

// Up to kChunk numbers in [0, 1), from the low 24 or 53 bits of a word. Zeros fill up two vectors.
template <class T>
void take_uniforms(Twister& twister, T* to, int count) {
  uint32_t words[2 * kChunk];
  twister.take(words, count * sizeof(T) / 4);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (sizeof(T) == 4) {
      to[i] = static_cast<int32_t>(words[i] & 0xffffffu) * 0x1p-24f;
    } else {  // vector units convert only signed 32-bit integers, and each step here is exact
      const double low = static_cast<int32_t>(words[2 * i + 1] ^ 0x80000000u) + 0x1p31;
      to[i] = static_cast<int32_t>(words[2 * i] & 0x1fffffu) * 0x1p-21 + low * 0x1p-53;
    }
  }
  std::fill(to + count, to + round_up(count, 2 * Vec<T>::size), T(0));
}

template <class T, class Function>
SB_INLINE void transform(T* values, int count, const Function& function) {
  for (int i = 0; i < count; i += Vec<T>::size)
    function(Vec<T>::load(values + i)).store(values + i);
}

// x * scale + shift, rounded once. Without a shift it needs no fma, which some processors lack.
template <class T>
void scale_and_shift(T* values, int count, T scale, T shift) {
  if (shift == 0) return transform(values, count, [=](Vec<T> x) { return x * scale + shift; });
  transform(values, count, [=](Vec<T> x) { return fma(x, Vec<T>(scale), Vec<T>(shift)); });
}

// Stock converts to a 16-bit dtype through float32.
template <class T>
void write(Elements out, int64_t start, const T* values, int count) {
  if (sizeof(T) == 4 || size_of(out.dtype) > 2) {
    return write_elements(out.at(start), out.dtype, 1, values, count);
  }
  float narrowed[kChunk];
  std::copy_n(values, count, narrowed);
  write_elements(out.at(start), out.dtype, 1, narrowed, count);
}

template <class T>
void draw_uniform_as(Twister& twister, Elements out, T low, T high) {
  const T excluded = static_cast<T>(round_to<double>(high, out.dtype));
  in_chunks(0, out.count, [&](int64_t start, int count) {
    alignas(64) T values[kChunk];
    take_uniforms(twister, values, count);
    scale_and_shift(values, count, high - low, low);
    if (size_of(out.dtype) == 2) {
      write(out, start, values, count);
      read_elements(values, out.at(start), out.dtype, 1, count);
    }
    transform(values, count, [=](Vec<T> x) { return select(x == excluded, Vec<T>(low), x); });
    write(out, start, values, count);
  });
}

// Box and Muller's transform of pairs of uniform draws, in place: to the cosine's normal where the
// radius came from, and to the sine's where the angle did. Two short loops overlap their long
// chains of dependent steps better than one would.
template <class T>
void box_muller(T* radii, T* angles, int count) {
  transform(radii, count, [](Vec<T> u) { return sqrt(exponential_of(u) * T(2)); });
  for (int i = 0; i < count; i += Vec<T>::size) {
    const Vec<T> radius = Vec<T>::load(radii + i);
    Vec<T> x, y;
    direction_of(Vec<T>::load(angles + i), x, y);
    (x * radius).store(radii + i), (y * radius).store(angles + i);
  }
}

// A block has the radii of eight pairs and then their angles, and gets cosines and then sines.
template <class T>
void draw_blocks_as(Twister& twister, Elements out, T mean, T deviation) {
  constexpr int kHalf = kNormalBlock / 2;
  const auto draw = [&](int64_t start, int count) {
    alignas(64) T values[kChunk], radii[kChunk / 2], angles[kChunk / 2];
    take_uniforms(twister, values, count);
    const int pairs = static_cast<int>(round_up(count / 2, Vec<T>::size));
    for (int i = 0; i < pairs; i += kHalf) {
      std::memcpy(radii + i, values + 2 * i, kHalf * sizeof(T));
      std::memcpy(angles + i, values + 2 * i + kHalf, kHalf * sizeof(T));
    }
    box_muller(radii, angles, pairs);
    for (int i = 0; i < pairs; i += kHalf) {
      std::memcpy(values + 2 * i, radii + i, kHalf * sizeof(T));
      std::memcpy(values + 2 * i + kHalf, angles + i, kHalf * sizeof(T));
    }
    scale_and_shift(values, count, deviation, mean);
    write(out, start, values, count);
  };
  const int64_t rest = out.count % kNormalBlock;
  in_chunks(0, out.count - rest, draw);
  if (rest == 0) return;
  // Stock first fills a tensor that has the working precision with uniform draws to its very end.
  if (out.dtype == kDtypeOf<T>) twister.skip(rest * sizeof(T) / 4);
  draw(out.count - kNormalBlock, kNormalBlock);
}

template <class Stored>
void write_integers(char* to, const uint64_t* values, int count) {
  for (int i = 0; i < count; ++i) {
    reinterpret_cast<Stored*>(to)[i] = static_cast<Stored>(static_cast<int64_t>(values[i]));
  }
}

template <class T>
void draw_categories_as(Twister& twister, int64_t* to, int64_t count, Elements weights) {
  std::vector<T> shares(weights.count);
  read_elements(shares.data(), weights.data, weights.dtype, 1, weights.count);
  T sum = 0;
  for (T& share : shares) share = sum += share;
  for (T& share : shares) share /= sum;
  shares.back() = 1;
  in_chunks(0, count, [&](int64_t start, int length) {
    alignas(64) double draws[kChunk];
    take_uniforms(twister, draws, length);
    for (int i = 0; i < length; ++i) {
      const auto is_below = [&](T share) { return share < draws[i]; };
      to[start + i] = std::partition_point(shares.begin(), shares.end(), is_below) - shares.begin();
    }
  });
}

}  // namespace

void draw_uniform(Twister& twister, Elements out, double low, double high) {
  if (out.dtype == Dtype::float64) return draw_uniform_as(twister, out, low, high);
  draw_uniform_as(twister, out, static_cast<float>(low), static_cast<float>(high));
}

void draw_exponential(Twister& twister, Elements out, double rate) {
  const double mean = 1 / rate;
  in_chunks(0, out.count, [&](int64_t start, int count) {
    alignas(64) double values[kChunk];
    take_uniforms(twister, values, count);
    transform(values, count, [=](Doubles u) { return exponential_of(u) * mean; });
    write(out, start, values, count);
  });
}

void draw_normal_blocks(Twister& twister, Elements out, double mean, double deviation) {
  if (out.dtype == Dtype::float64) return draw_blocks_as(twister, out, mean, deviation);
  draw_blocks_as(twister, out, static_cast<float>(mean), static_cast<float>(deviation));
}

void draw_normal_pairs(Twister& twister, Elements out, double mean, double deviation) {
  alignas(64) double values[kChunk], radii[kChunk / 2], angles[kChunk / 2];
  std::fill_n(values, Doubles::size, 0.0);
  const bool has_kept = out.count > 0 && twister.take_normal(values[0]);
  const auto finish = [&](int64_t start, int count) {
    scale_and_shift(values, count, deviation, mean);
    write(out, start, values, count);
  };
  if (has_kept) finish(0, 1);
  in_chunks(has_kept, out.count, [&](int64_t start, int count) {
    const int pairs = (count + 1) / 2;
    const int64_t ready = round_up(pairs, Doubles::size);
    take_uniforms(twister, values, 2 * pairs);
    for (int64_t i = 0; i < ready; ++i) angles[i] = values[2 * i], radii[i] = values[2 * i + 1];
    box_muller(radii, angles, pairs);
    for (int64_t i = 0; i < ready; ++i) values[2 * i] = radii[i], values[2 * i + 1] = angles[i];
    if (count % 2) twister.keep_normal(values[count]);
    finish(start, count);
  });
}

void draw_integers(Twister& twister, Elements out, uint64_t low, uint64_t span, bool is_wide) {
  in_chunks(0, out.count, [&](int64_t start, int count) {
    uint64_t values[kChunk];
    take_words(twister, values, count, is_wide);
    if (!is_wide && span - 1 < UINT32_MAX) {  // a short division is faster
      for (int i = 0; i < count; ++i) values[i] = uint32_t(values[i]) % uint32_t(span);
    } else if (span) {
      for (int i = 0; i < count; ++i) values[i] %= span;
    }
    for (int i = 0; i < count; ++i) values[i] += low;
    char* const to = out.at(start);
    if (out.dtype == Dtype::float64) return write_integers<double>(to, values, count);
    if (is_float(out.dtype)) {
      float rounded[kChunk];
      write_integers<float>(reinterpret_cast<char*>(rounded), values, count);
      return write(out, start, rounded, count);
    }
    switch (size_of(out.dtype)) {
      case 1: return write_integers<uint8_t>(to, values, count);
      case 2: return write_integers<uint16_t>(to, values, count);
      case 4: return write_integers<uint32_t>(to, values, count);
      default: return write_integers<uint64_t>(to, values, count);
    }
  });
}

// Fisher and Yates's shuffle. Where the remainders of 32-bit words would be 5% uneven, stock takes
// 64-bit words, and builds the permutation from the front.
void draw_permutation(Twister& twister, int64_t* to, int64_t count) {
  const bool is_wide = count >= UINT32_MAX / 20;
  if (!is_wide) std::iota(to, to + count, int64_t{0});
  in_chunks(0, is_wide ? count : count - 1, [&](int64_t start, int length) {
    uint64_t words[kChunk];
    take_words(twister, words, length, is_wide);
    for (int64_t i = start; i < start + length; ++i) {
      const uint64_t word = words[i - start];
      if (is_wide) to[i] = i;
      std::swap(to[i], to[is_wide ? word % (i + 1) : i + uint32_t(word) % uint32_t(count - i)]);
    }
  });
}

void draw_categories(Twister& twister, int64_t* to, int64_t count, Elements weights) {
  if (weights.dtype == Dtype::float64)
    return draw_categories_as<double>(twister, to, count, weights);
  draw_categories_as<float>(twister, to, count, weights);
}

}  // namespace samebits
