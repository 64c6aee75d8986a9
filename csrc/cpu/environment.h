// The floating-point mode that every bound assumes.
#pragma once

#include <stdint.h>

#include "cpu/openmp.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#error "samebits knows the floating-point control registers of x86-64 and AArch64 only"
#endif

namespace samebits {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever
// another library has set.
class DefaultArithmetic {
 public:
  DefaultArithmetic() : saved_(read()) {
    if (changed()) write(kDefault);
  }
  ~DefaultArithmetic() {
    if (changed()) write(saved_);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

  static bool is_in_force() { return read() == kDefault; }

  // Gives the OpenMP threads this thread's mode for good. They keep the one they were started in.
  static void share_mode(int threads) {
    on_team(threads, [mode = read()] { write(mode); });
  }

 private:
  bool changed() const { return saved_ != kDefault; }

#if defined(__x86_64__)
  static constexpr uint64_t kDefault = 0x1f80;
  static uint64_t read() { return _mm_getcsr() & ~0x3fu; }  // the low bits are status flags
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr uint64_t kDefault = 0;
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif
  uint64_t saved_;
};

}  // namespace samebits
