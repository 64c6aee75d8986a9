#include "cpu/sequences/lines.h"

#include "cpu/sums/transpose.h"

namespace samebits {
namespace {

#ifdef __clang__
#define SB_SHUFFLE(x, y, ...) Doubles::of(__builtin_shufflevector(x.raw, y.raw, __VA_ARGS__))
#else
#define SB_SHUFFLE(x, y, ...) \
  Doubles::of(__builtin_shuffle(x.raw, y.raw, Words64::Raw{__VA_ARGS__}))
#endif

// The even lanes of x and then of y, or the odd ones.
template <int kOdd, size_t... kLane>
SB_INLINE Doubles unzip(Doubles x, Doubles y, std::index_sequence<kLane...>) {
  return SB_SHUFFLE(x, y, (2 * kLane + kOdd)...);
}

// The lanes of x and y in turn: the first half of them, or the second.
template <int kHalf, size_t... kLane>
SB_INLINE Doubles zip(Doubles x, Doubles y, std::index_sequence<kLane...>) {
  return SB_SHUFFLE(x, y, (kLane / 2 + kLane % 2 * kLanes + kHalf * kLanes / 2)...);
}
#undef SB_SHUFFLE

constexpr std::make_index_sequence<kLanes> kEachLane;

// Storing a float rounds by itself.
template <class S, class V>
SB_INLINE V storable(V x) {
  if constexpr (sizeof(S) == 2) return round_to(x, kStoredDtype<S>);
  return x;
}

bool are_neighbours(const Lines& lines) {
  for (int lane = 1; lane < kLanes; ++lane) {
    if (lines.starts[lane] != lines.starts[0] + lane * (1 + lines.paired)) return false;
  }
  return true;
}

// The same memory as a run of single numbers, where it is one.
void unpair(Lines& lines, int64_t& first, int64_t& count, int& spacing) {
  if (!lines.paired || lines.step != 2) return;
  lines.paired = false, lines.step = 1;
  first *= 2, count *= 2, spacing = 1;
}

template <class S>
void read(const S* data, const Lines& lines, int64_t count, Doubles* to, int spacing) {
  const int64_t step = lines.step;
  const S* from[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) from[lane] = data + lines.starts[lane];
  int64_t i = 0;
  if (step == 1 && !lines.paired) {
    for (; i + kLanes <= count; i += kLanes) {
      Doubles block[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = load_doubles(from[lane] + i);
      transpose(block);
      for (int j = 0; j < kLanes; ++j) to[(i + j) * spacing] = block[j];
    }
  } else if (are_neighbours(lines)) {
    for (; !lines.paired && i < count; ++i) to[i * spacing] = load_doubles(from[0] + i * step);
    for (; i < count; ++i) {
      const S* row = from[0] + i * step;
      const Doubles x = load_doubles(row), y = load_doubles(row + kLanes);
      to[2 * i] = unzip<0>(x, y, kEachLane);
      to[2 * i + 1] = unzip<1>(x, y, kEachLane);
    }
  }
  for (; i < count; ++i) {
    for (int part = 0; part <= lines.paired; ++part) {
      to[i * spacing + part] =
          make_doubles([&](int lane) SB_LAMBDA { return value_of(from[lane][i * step + part]); });
    }
  }
}

template <class S>
void write(S* data, const Lines& lines, int64_t count, const Doubles* from, int spacing) {
  const int64_t step = lines.step;
  S* to[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = data + lines.starts[lane];
  const auto store = [](S* at, Doubles x) SB_LAMBDA { store_doubles(at, storable<S>(x)); };
  int64_t i = 0;
  if (step == 1 && !lines.paired) {
    for (; i + kLanes <= count; i += kLanes) {
      Doubles block[kLanes];
      for (int j = 0; j < kLanes; ++j) block[j] = from[(i + j) * spacing];
      transpose(block);
      for (int lane = 0; lane < kLanes; ++lane) store(to[lane] + i, block[lane]);
    }
  } else if (are_neighbours(lines)) {
    for (; !lines.paired && i < count; ++i) store(to[0] + i * step, from[i * spacing]);
    for (; i < count; ++i) {
      const Doubles re = from[2 * i], im = from[2 * i + 1];
      store(to[0] + i * step, zip<0>(re, im, kEachLane));
      store(to[0] + i * step + kLanes, zip<1>(re, im, kEachLane));
    }
  }
  for (; i < count; ++i) {
    for (int part = 0; part <= lines.paired; ++part) {
      S values[kLanes];
      store(values, from[i * spacing + part]);
      for (int lane = 0; lane < kLanes; ++lane) to[lane][i * step + part] = values[lane];
    }
  }
}

template <class S>
void read(const S* data, const Lines& lines, int64_t count, double* to, int spacing) {
  const S* from = data + lines.starts[0];
  int64_t i = 0;
  for (; lines.step == 1 && spacing == 1 && i + kLanes <= count; i += kLanes) {
    load_doubles(from + i).store(to + i);
  }
  for (; i < count; ++i) {
    to[i * spacing] = value_of(from[i * lines.step]);
    if (lines.paired) to[2 * i + 1] = value_of(from[i * lines.step + 1]);
  }
}

template <class S>
void write(S* data, const Lines& lines, int64_t count, const double* from, int spacing) {
  S* to = data + lines.starts[0];
  int64_t i = 0;
  for (; lines.step == 1 && spacing == 1 && i + kLanes <= count; i += kLanes) {
    store_doubles(to + i, storable<S>(Doubles::load(from + i)));
  }
  for (; i < count; ++i) {
    assign(to[i * lines.step], storable<S>(from[i * spacing]));
    if (lines.paired) assign(to[i * lines.step + 1], storable<S>(from[2 * i + 1]));
  }
}

template <class V>
void move(Lines lines, int64_t first, int64_t count, V* buffer, int spacing) {
  unpair(lines, first, count, spacing);
  with_stored(lines.tensor.dtype, [&](auto stored) {
    auto* data = lines.tensor.as<decltype(stored)>() + first * lines.step;
    if constexpr (std::is_const_v<V>) {
      write(data, lines, count, buffer, spacing);
    } else {
      read(data, lines, count, buffer, spacing);
    }
  });
}

}  // namespace

void read_lines(const Lines& lines, int64_t first, int64_t count, Doubles* to, int spacing) {
  move(lines, first, count, to, spacing);
}
void read_lines(const Lines& lines, int64_t first, int64_t count, double* to, int spacing) {
  move(lines, first, count, to, spacing);
}
void write_lines(const Lines& lines, int64_t first, int64_t count, const Doubles* from,
                 int spacing) {
  move(lines, first, count, from, spacing);
}
void write_lines(const Lines& lines, int64_t first, int64_t count, const double* from,
                 int spacing) {
  move(lines, first, count, from, spacing);
}

}  // namespace samebits
