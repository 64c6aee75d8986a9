#include "cpu/matmul/residues/pack.h"

#include <functional>

#include "cpu/parallel.h"
#include "cpu/sums/transpose.h"

namespace samebits {
namespace {

// The elements of one tile, in floats unless the matrix has doubles. Square j holds the terms from
// 16j on: at [line][term] if they were read along the lines, and otherwise at [term][line].
template <class T>
struct alignas(64) Elements {
  T squares[4][kTileWords];
};

// A number for each place in such a square.
template <class T>
struct alignas(64) Totals {
  T at[kTileWords];

  template <class Combine>
  double of_line(int line, bool along, Combine combine) const {
    double total = 0;
    for (int i = 0; i < 16; ++i) total = combine(total, at[along ? 16 * line + i : 16 * i + line]);
    return total;
  }
};

template <class T, class S>
SB_INLINE void read_run(T* to, const S* from) {
  if constexpr (std::is_same_v<S, T>) {
    for (int i = 0; i < 16; i += Vec<T>::size) Vec<T>::load(from + i).store(to + i);
  } else if constexpr (std::is_same_v<S, Bfloat16>) {
    for (int i = 0; i < 16; i += Floats::size) {
      const auto halves = Vec<uint16_t, Floats::size>::load(&from[i].bits);
      decode_bfloat16(convert<uint32_t>(halves)).store(to + i);
    }
  } else {
    for (int i = 0; i < 16; i += kLanes) store_doubles(to + i, load_doubles(from + i));
  }
}

// Some terms of some lines, a tile at a time.
class Reader {
 public:
  Reader(const Factor& factor, int64_t origin, const Places& lines, Range terms)
      : matrix_(factor.matrix),
        origin_(origin),
        along_(factor.reads_along()),
        lines_(lines),
        terms_(factor.terms, factor.role, terms) {}

  // Calls visit(line, term, elements) for each tile of whole strips, in the order of the memory.
  template <class T, class Visit>
  SB_INLINE void for_each_tile(Visit visit) const {
    const int down = round_up(lines_.count(), kStripLines) / kTileLines;
    const int across = ceil_div(terms_.count(), kTileTerms);
    Elements<T> elements;
    for (int tile = 0; tile < down * across; ++tile) {
      const int line = (along_ ? tile / across : tile % down) * kTileLines;
      const int term = (along_ ? tile % across : tile / down) * kTileTerms;
      with_stored(matrix_.dtype, [&](auto stored) SB_LAMBDA {
        using S = decltype(stored);
        if constexpr (std::is_same_v<S, double> == std::is_same_v<T, double>) {
          read<S>(line, term, elements);
        }
      });
      visit(line, term, elements);
    }
  }

 private:
  // What lies past an end is zero. The same lines' next tile is prefetched.
  template <class S, class T>
  __attribute__((noinline)) void read(int line, int term, Elements<T>& elements) const {
    const S* const data = matrix_.as<S>() + origin_;
    const Places &outer = along_ ? lines_ : terms_, &inner = along_ ? terms_ : lines_;
    for (int j = 0; j < 4; ++j, term += 16) {
      const int top = along_ ? line : term, left = along_ ? term : line;
      const int height = std::min(16, outer.count() - top);
      const int width = std::min(16, inner.count() - left);
      T* to = elements.squares[j];
      if (height < 16 || width < 16) std::fill_n(to, kTileWords, T(0));
      const int64_t start = inner[left], next_start = inner[left + (along_ ? kTileTerms : 0)];
      const int next_top = top + (along_ ? 0 : kTileTerms);
      if (inner.is_run(left)) {
        for (int i = 0; i < height; ++i) {
          prefetch<16>(data, outer[next_top + i] + next_start);
          read_run(to + 16 * i, data + outer[top + i] + start);
        }
        continue;
      }
      for (int i = 0; i < height; ++i) {
        const S* from = data + outer[top + i];
        for (int c = 0; c < width; ++c) to[16 * i + c] = widened(from[inner[left + c]]);
      }
    }
  }

  template <class S>
  SB_INLINE static auto widened(S x) {
    if constexpr (std::is_floating_point_v<S>) {
      return x;
    } else {
      return static_cast<float>(value_of(x));
    }
  }

  Operand matrix_;
  int64_t origin_;
  bool along_;
  const Places& lines_;
  Places terms_;
};

template <class T>
bool measure(const Factor& factor, int64_t origin, Range range, double limit, Strip* strips) {
  const Places lines(factor.lines, factor.role, range);
  const int count = round_up(range.count, kStripLines);
  struct Measures {
    Totals<double> squares;
    Totals<T> sizes;
  };
  const Scratch<Measures> measures(count / kTileLines);
  std::fill_n(measures.data(), count / kTileLines, Measures{});
  const Range terms = {0, factor.terms.size()};
  for (int64_t k = 0; k < terms.count; k += kMostDepth) {
    const Reader reader(factor, origin, lines, terms.part(k, kMostDepth));
    reader.for_each_tile<T>([&](int line, int, const Elements<T>& elements) SB_LAMBDA {
      Measures& own = measures[line / kTileLines];
      for (int i = 0; i < kTileWords; i += kLanes) {
        Doubles sum = Doubles::load(own.squares.at + i);
#pragma GCC unroll 4
        for (const T* square : elements.squares) {
          const Doubles x = load_doubles(square + i);
          sum = mul_add(x, x, sum);
        }
        sum.store(own.squares.at + i);
      }
      for (int i = 0; i < kTileWords; i += Vec<T>::size) {
        Vec<T> size = Vec<T>::load(own.sizes.at + i);
#pragma GCC unroll 4
        for (const T* square : elements.squares) size = max(size, abs(Vec<T>::load(square + i)));
        size.store(own.sizes.at + i);
      }
    });
    if (k > 0) check_interrupt();
  }
  const bool along = factor.reads_along();
  for (int line = 0; line < count; ++line) {
    const Measures& own = measures[line / kTileLines];
    const int i = line % kStripLines, place = line % kTileLines;
    Strip& strip = strips[line / kStripLines];
    strip.squares[i] = own.squares.of_line(place, along, std::plus<double>());
    strip.size[i] = own.sizes.of_line(place, along, [](double a, double b) { return max(a, b); });
    if (!suits_residues(strip.squares[i], strip.size[i])) return false;
    strip.scale[i] = scale_for<T>(strip.squares[i], limit);
  }
  return true;
}

// Scales and rounds the elements, and adds what that drops to `lost`.
template <class T>
SB_INLINE void round_elements(Elements<T>& elements, const T* scales, bool along, Totals<T>& lost) {
  using V = Vec<T>;
  for (int i = 0; i < kTileWords; i += V::size) {
    const V scale = along ? V(scales[i / 16]) : V::load(scales + i % 16);
    V sum = V::load(lost.at + i);
#pragma GCC unroll 4
    for (T* square : elements.squares) {
      const V x = V::load(square + i) * scale, integer = round_to_integer(x);
      sum += abs(x - integer);
      integer.store(square + i);
    }
    sum.store(lost.at + i);
  }
}

template <class T>
SB_INLINE void transpose_squares(const Elements<T>& from, Elements<T>& to) {
  using V = Vec<T>;
#pragma GCC unroll 1
  for (int part = 0; part < 4 * kTileWords / (V::size * V::size); ++part) {
    constexpr int kAcross = 16 / V::size;
    const int j = part / (kAcross * kAcross);
    const int top = part / kAcross % kAcross * V::size, left = part % kAcross * V::size;
    V rows[V::size];
#pragma GCC unroll 16
    for (int i = 0; i < V::size; ++i) rows[i] = V::load(from.squares[j] + 16 * (top + i) + left);
    transpose(rows);
#pragma GCC unroll 16
    for (int i = 0; i < V::size; ++i) rows[i].store(to.squares[j] + 16 * (left + i) + top);
  }
}

// The moduli, and the products of pairs of them, with their reciprocals.
template <class T>
struct Divisors {
  float moduli[kMostModuli][2];
  T pairs[kMostModuli / 2][2];

  constexpr Divisors() : moduli(), pairs() {
    for (int t = 0; t < kMostModuli; ++t) {
      moduli[t][0] = kModuli[t], moduli[t][1] = 1 / moduli[t][0];
      pairs[t / 2][0] = kModuli[t] * kModuli[t ^ 1], pairs[t / 2][1] = 1 / pairs[t / 2][0];
    }
  }
};

// Writes one tile into each plane.
template <class T>
SB_INLINE void store_residues(const Elements<T>& integers, int moduli, int reductions,
                              Planes tiles) {
  using V = Vec<T>;
  static constexpr Divisors<T> kDivisors;
  constexpr int kParts = sizeof(T) / sizeof(float);
  for (int i = 0; i < kTileWords; i += Floats::size) {
    uint32_t* to = tiles.data + i;
    for (int t = 0; t < moduli; t += 2) {
      const V pair = kDivisors.pairs[t / 2][0], reciprocal = kDivisors.pairs[t / 2][1];
      V x[4 * kParts];
#pragma GCC unroll 8
      for (int j = 0; j < 4 * kParts; ++j) {
        x[j] = V::load(integers.squares[j / kParts] + i + j % kParts * V::size);
      }
      int left = reductions;
      do {
#pragma GCC unroll 8
        for (V& each : x) each = reduce_by_pair(each, pair, reciprocal);
      } while (--left > 0);
      Floats small[4];
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        if constexpr (kParts == 1) {
          small[j] = x[j];
        } else {
          small[j] = narrow(x[2 * j], x[2 * j + 1]);
        }
      }
      const auto store = [&](const float(&modulus)[2]) SB_LAMBDA {
        Floats residues[4];
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) {
          residues[j] = residue_in_low_byte<Floats>(small[j], modulus[0], modulus[1], kByteShift);
        }
        low_bytes(residues).store(to);
        to += tiles.step;
      };
      store(kDivisors.moduli[t]);
      if (t + 1 < moduli) store(kDivisors.moduli[t + 1]);
    }
  }
}

template <class T>
void pack(const Factor& factor, int64_t origin, Range range, Range terms, int moduli, double limit,
          Strip* strips, Planes planes) {
  const Places lines(factor.lines, factor.role, range);
  const int count = round_up(range.count, kStripLines), depth = round_up(terms.count, kTileTerms);
  const int reductions = reductions_for<T>(limit);
  const bool along = factor.reads_along(), turns = along != (factor.role == kA);
  const Scratch<T> scales(count);
  for (int i = 0; i < count; ++i) scales[i] = strips[i / kStripLines].scale[i % kStripLines];
  // Each total takes kMostDepth / 16 additions at most, which keeps it within a factor 1 + 2^-15.
  const Scratch<Totals<T>> lost(count / kTileLines);
  std::fill_n(lost.data(), count / kTileLines, Totals<T>{});
  Elements<T> turned;
  const Reader reader(factor, origin, lines, terms);
  reader.for_each_tile<T>([&](int line, int term, Elements<T>& elements) SB_LAMBDA {
    round_elements(elements, &scales[line], along, lost[line / kTileLines]);
    if (turns) transpose_squares(elements, turned);
    const int64_t at = line / kStripLines * strip_words(depth) + strip_words(term) +
                       line / kTileLines % 2 * kTileWords;
    store_residues(turns ? turned : elements, moduli, reductions, {planes.data + at, planes.step});
  });
  const bool is_last = terms.end() == factor.terms.size();
  for (int line = 0; line < count; ++line) {
    Strip& strip = strips[line / kStripLines];
    const int i = line % kStripLines;
    const double here = lost[line / kTileLines].of_line(i % kTileLines, along, std::plus<double>());
    strip.lost[i] = terms.first == 0 ? here : strip.lost[i] + here;
    if (!is_last) continue;
    const auto scaled = scaled_line(strip.scale[i], strip.squares[i], strip.size[i], strip.lost[i]);
    strip.unscale[i] = scaled.unscale, strip.largest[i] = scaled.largest;
    strip.norm[i] = scaled.norm;
    strip.dropped[i] = scaled.dropped, strip.dropped_norm[i] = scaled.dropped_norm;
  }
}

}  // namespace

bool measure_lines(const Factor& factor, int64_t origin, Range lines, double limit, Strip* strips) {
  const auto kernel = factor.matrix.dtype == Dtype::float64 ? measure<double> : measure<float>;
  return kernel(factor, origin, lines, limit, strips);
}

void pack_residues(const Factor& factor, int64_t origin, Range lines, Range terms, int moduli,
                   double limit, Strip* strips, Planes planes) {
  const auto kernel = factor.matrix.dtype == Dtype::float64 ? pack<double> : pack<float>;
  kernel(factor, origin, lines, terms, moduli, limit, strips, planes);
}

}  // namespace samebits
