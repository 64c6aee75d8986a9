// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3").
//
// W is a lane of 64 bits. Between rounds only its low half counts, which is all that the widening
// multiplication of a vector unit reads, so nothing is masked until the end.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

SB_INLINE uint64_t multiply_low_halves(uint64_t a, uint64_t b) {
  return (a & 0xffffffffu) * (b & 0xffffffffu);
}

// Encrypts N counters of 128 bits in place. They are independent, which hides a round's latency.
template <int N, class W>
SB_INLINE void philox(uint64_t key, W* low, W* high) {
  W x0[N], x1[N], x2[N], x3[N];
  for (int i = 0; i < N; ++i) {
    x0[i] = low[i], x1[i] = low[i] >> 32, x2[i] = high[i], x3[i] = high[i] >> 32;
  }
  W k0 = key, k1 = key >> 32;
  for (int round = 0; round < 10; ++round) {
    for (int i = 0; i < N; ++i) {
      const W p0 = multiply_low_halves(x0[i], W(0xd2511f53u));
      const W p2 = multiply_low_halves(x2[i], W(0xcd9e8d57u));
      x0[i] = (p2 >> 32) ^ (x1[i] ^ k0), x1[i] = p2;
      x2[i] = (p0 >> 32) ^ (x3[i] ^ k1), x3[i] = p0;
    }
    k0 += W(0x9e3779b9u), k1 += W(0xbb67ae85u);
  }
  for (int i = 0; i < N; ++i) {
    low[i] = (x0[i] & W(0xffffffffu)) | (x1[i] << 32);
    high[i] = (x2[i] & W(0xffffffffu)) | (x3[i] << 32);
  }
}

}  // namespace samebits
