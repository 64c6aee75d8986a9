// Vectors of real or complex entries. Lanes hold independent entries, so their number changes no
// bit.
#pragma once

#include <utility>

#include "cpu/linalg/basic/matrix.h"
#include "cpu/vector.h"

namespace samebits::linalg {

template <class T>
using Pack = std::conditional_t<kIsComplex<T>, ComplexOf<Doubles>, Doubles>;

constexpr int kLanes = Doubles::size;
static_assert(kLanes <= kMostLanes);

template <class Entry, int... kLane>
SB_INLINE auto gather(Entry entry, std::integer_sequence<int, kLane...>) {
  if constexpr (kIsComplex<decltype(entry(0))>) {
    return Pack<Complex>(Doubles::of(Doubles::Raw{entry(kLane).re...}),
                         Doubles::of(Doubles::Raw{entry(kLane).im...}));
  } else {
    return Doubles::of(Doubles::Raw{entry(kLane)...});
  }
}

// The pack of entry(0), entry(1) and so on.
template <class Entry>
SB_INLINE auto gather(Entry entry) {
  return gather(entry, std::make_integer_sequence<int, kLanes>());
}

SB_INLINE Pack<double> broadcast(double x) { return x; }
SB_INLINE Pack<Complex> broadcast(Complex z) { return {z.re, z.im}; }

SB_INLINE double lane(Pack<double> x, int i) { return x[i]; }
SB_INLINE Complex lane(Pack<Complex> z, int i) { return {z.re[i], z.im[i]}; }

SB_INLINE Pack<double> load(const double* from) { return Doubles::load(from); }
SB_INLINE Pack<Complex> load(const Complex* from) {
  const Doubles first = load(&from[0].re), second = load(&from[kLanes / 2].re);
  const auto part = [&](int i) { return (i < kLanes ? first : second)[i % kLanes]; };
  return {gather([&](int i) { return part(2 * i); }),
          gather([&](int i) { return part(2 * i + 1); })};
}

SB_INLINE void store(double* to, Pack<double> x) { x.store(to); }
SB_INLINE void store(Complex* to, Pack<Complex> z) {
  const auto part = [&](int i) { return (i % 2 ? z.im : z.re)[i / 2]; };
  store(&to[0].re, gather(part));
  store(&to[kLanes / 2].re, gather([&](int i) { return part(kLanes + i); }));
}

}  // namespace samebits::linalg
