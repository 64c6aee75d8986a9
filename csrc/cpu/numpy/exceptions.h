// NumPy turns the processor's floating-point flags into warnings after each loop. Our estimates
// raise flags that mean nothing, so those are dropped. Where a result may deserve one, NumPy's own
// loop runs too, and raises what it would have.
#pragma once

#include <limits>

#include "arithmetic/rounding.h"
#include "cpu/environment.h"
#include "cpu/vector.h"

namespace samebits::numpy {

// Puts this thread's flags back as it found them.
class KeptFlags {
 public:
  KeptFlags() : saved_(read()) {}
  ~KeptFlags() { write(saved_); }
  KeptFlags(const KeptFlags&) = delete;
  KeptFlags& operator=(const KeptFlags&) = delete;

  static bool has_underflowed() { return read() & kUnderflow; }
  static void forget_underflow() {
    if (has_underflowed()) write(read() & ~kUnderflow);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint32_t kUnderflow = 0x10;
  static uint32_t read() {
    uint32_t flags;
    asm volatile("stmxcsr %0" : "=m"(flags) : : "memory");
    return flags;
  }
  static void write(uint32_t flags) { asm volatile("ldmxcsr %0" : : "m"(flags) : "memory"); }
#else
  static constexpr uint64_t kUnderflow = 0x8;
  static uint64_t read() {
    uint64_t flags;
    asm volatile("mrs %0, fpsr" : "=r"(flags) : : "memory");
    return flags;
  }
  static void write(uint64_t flags) { asm volatile("msr fpsr, %0" : : "r"(flags) : "memory"); }
#endif
  decltype(read()) saved_;
};

// The default mode, in which flags come and go unseen.
class QuietArithmetic {
  KeptFlags flags_;
  DefaultArithmetic mode_;
};

// Arrays show a NaN's bits, which processors choose differently. These are those of numpy.nan.
template <class T>
constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

// Whether any result is infinite, NaN, subnormal or zero in `dtype`. A zero does not count if its
// excuse, such as the function's argument, is zero too. Every NaN becomes kNan.
template <class T>
bool has_exceptional(T* results, const T* excuses, int64_t count, Dtype dtype) {
  const bool is_half = dtype == Dtype::float16;
  const T least = is_half ? T(0x1p-14) : std::numeric_limits<T>::min();
  const T most = is_half ? T(65504) : std::numeric_limits<T>::max();
  const auto is_ordinary = [&](auto result, auto excuse) {
    const auto size = abs(result);
    return ((size >= least) & (size <= most)) | (size + abs(excuse) == T(0));
  };
  using V = Vec<T>;
  typename V::Mask lanes = -1;
  int64_t i = 0;
  for (; i <= count - V::size; i += V::size) {
    lanes &= is_ordinary(V::load(results + i), V::load(excuses + i));
  }
  bool are_ordinary = all(lanes);
  for (; i < count; ++i) are_ordinary &= is_ordinary(results[i], excuses[i]);
  if (are_ordinary) return false;
  for (i = 0; i < count; ++i) results[i] = results[i] == results[i] ? results[i] : kNan<T>;
  return true;
}

}  // namespace samebits::numpy
