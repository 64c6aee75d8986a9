// Casts between integers and floats, on which processors and compilers would otherwise differ.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

template <class T>
constexpr bool kIsInteger = static_cast<T>(0.5) == 0;
template <class T>
constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(1);

// Clang for AArch64 takes vectors of 64-bit integers to float through double, which rounds twice.
// So one that double may not hold is first rounded to an odd multiple of 2^11, unless it is a
// multiple already. That fits a double, and no rounding boundary of float is crossed or reached.
template <class To, class From>
SB_INLINE To nearest_float(From x) {
  if constexpr (kIsInteger<From> && sizeof(From) == 8 && sizeof(To) == 4) {
    const From sign = kIsSigned<From> ? x >> 63 : 0;
    if (x >> 53 != sign) x = (x | ((x & 2047) + 2047)) & ~From{2047};
  }
  return static_cast<To>(x);
}

// An integer is truncated and saturates, and NaN gives 0.
template <class To, class From>
SB_INLINE To saturate(From x) {
  if constexpr (kIsInteger<To>) {
    constexpr To kGreatest = static_cast<To>(~uint64_t{0} >> (64 - 8 * sizeof(To) + kIsSigned<To>));
    constexpr To kLeast = static_cast<To>(~kGreatest);
    // The upper limit may round up to a power of two, which is just out of range as well.
    if (x >= static_cast<From>(kGreatest)) return kGreatest;
    if (x <= static_cast<From>(kLeast)) return kLeast;
    if (x != x) return 0;
  }
  return static_cast<To>(x);
}

}  // namespace samebits
