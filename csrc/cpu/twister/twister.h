// The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998), as PyTorch's CPU generator holds
// it.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace samebits {

constexpr int kTwisterWords = 624;

// What `Generator.get_state` gives. Checkpoints store it, so it is the same in every version.
struct GeneratorState {
  uint64_t seed;
  int32_t left;  // one more than the words that can be taken before the next twist
  int32_t is_seeded;
  uint64_t next;
  uint64_t words[kTwisterWords];
  double unused_before, normal, unused_after;  // the second of a pair of normals may wait here
  int32_t has_normal;
  char rest[12];

  bool is_valid() const {
    return 0 < left && next <= kTwisterWords && next + left <= kTwisterWords + 1;
  }
};
static_assert(sizeof(GeneratorState) == 5056);

class Twister {
 public:
  explicit Twister(GeneratorState& state) : state_(state) {
    std::copy_n(state.words, kTwisterWords, words_);
  }

  // Completes the state, and tells how many words were taken.
  int64_t finish() {
    if (twists_ > 0) std::copy_n(words_, kTwisterWords, state_.words);
    return taken_;
  }

  void skip(int64_t count) {
    in_runs(count, [](const uint32_t*, int) {});
  }

  void take(uint32_t* to, int64_t count) {
    in_runs(count, [&](const uint32_t* words, int length) {
      for (int i = 0; i < length; ++i) to[i] = tempered(words[i]);
      to += length;
    });
  }

  bool take_normal(double& normal) {
    if (!state_.has_normal) return false;
    normal = state_.normal, state_.normal = 0, state_.has_normal = 0;
    return true;
  }

  void keep_normal(double normal) { state_.normal = normal, state_.has_normal = 1; }

 private:
  static constexpr int kMiddle = 397;
  static constexpr int kTwistsPerCheck = 1024;
  static_assert(kTwisterWords % Words32::size == 0 && kTwisterWords - kMiddle >= Words32::size);

  SB_INLINE static uint32_t tempered(uint32_t y) {
    y ^= y >> 11;
    y ^= (y << 7) & 0x9d2c5680u;
    y ^= (y << 15) & 0xefc60000u;
    return y ^ (y >> 18);
  }

  // The new words follow the old in memory, so that no index of the recurrence wraps.
  void twist() {
    for (int i = 0; i < kTwisterWords; i += Words32::size) {
      const Words32 first = Words32::load(words_ + i), second = Words32::load(words_ + i + 1);
      const Words32 joined = (first & 0x80000000u) | (second & 0x7fffffffu);
      const Words32 odd = (Words32(0) - (second & 1u)) & 0x9908b0dfu;
      (Words32::load(words_ + i + kMiddle) ^ (joined >> 1) ^ odd).store(words_ + i + kTwisterWords);
    }
    std::memcpy(words_, words_ + kTwisterWords, kTwisterWords * sizeof *words_);
    state_.next = 0, state_.left = kTwisterWords + 1;
    if (++twists_ % kTwistsPerCheck == 0) check_interrupt();
  }

  template <class Visit>
  SB_INLINE void in_runs(int64_t count, const Visit& visit) {
    for (taken_ += count; count > 0;) {
      if (state_.left == 1) twist();
      const int length = static_cast<int>(std::min<int64_t>(count, state_.left - 1));
      visit(words_ + state_.next, length);
      state_.next += length, state_.left -= length, count -= length;
    }
  }

  GeneratorState& state_;
  alignas(64) uint32_t words_[2 * kTwisterWords];
  int64_t taken_ = 0, twists_ = 0;
};

}  // namespace samebits
