// A matrix unit is a class with the four instructions of `Model`. Another one, such as Arm's, needs
// only that, and a name in python/residues.cpp and in primitives/cpu.
#include "cpu/matmul/residues/tiles.h"

#include <cstring>

#include "cpu/matmul/residues/bytes.h"
#include "cpu/processor.h"

#if defined(SAMEBITS_AMX)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace samebits {
namespace {

// Eight registers of 16 rows of 64 bytes.
class Model {
 public:
  template <int kTile>
  void zero() {
    std::memset(tiles_[kTile], 0, sizeof(Tile));
  }
  template <int kTile, bool kPassesBy>
  void load(const uint32_t* from) {
    std::memcpy(tiles_[kTile], from, sizeof(Tile));
  }
  template <int kSums, int kRows, int kColumns>
  void multiply() {
    add_product(tiles_[kSums], tiles_[kRows], tiles_[kColumns]);
  }
  template <int kTile>
  void store(int32_t* to, int64_t pitch) {
    for (int i = 0; i < 16; ++i) std::memcpy(to + i * pitch, tiles_[kTile][i], 64);
  }

 private:
  using Tile = int32_t[16][16];

  // Word [i][j] of the sums gains the products of the bytes of rows[i][c] and columns[c][j].
  __attribute__((noinline)) static void add_product(Tile& sums, const Tile& rows,
                                                    const Tile& columns) {
    int16_t x[16][64], y[16][64];
    for (int line = 0; line < 16; ++line) {
      for (int k = 0; k < 64; ++k) {
        x[line][k] = reinterpret_cast<const int8_t*>(rows[line])[k];
        y[line][k] = reinterpret_cast<const int8_t*>(columns[k / 4])[4 * line + k % 4];
      }
    }
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 16; ++j) {
        int32_t sum = 0;
        for (int k = 0; k < 64; ++k) sum += x[i][k] * y[j][k];
        sums[i][j] += sum;
      }
    }
  }

  Tile tiles_[8];
};

#if defined(SAMEBITS_AMX)
// The configuration belongs to the thread. Other libraries load their own, and some count on
// finding it again: ggml loads one once for each thread, and PyTorch's brgemm keeps its last. So
// ours lasts for one kernel, which then restores what it found. Having found none, it leaves no 8
// KB of tiles for the system to save.
class Amx {
 public:
  SB_INLINE Amx() {
    asm volatile("sttilecfg %0" : "=m"(found_));
    asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
  }
  SB_INLINE ~Amx() {
    asm volatile("tilerelease");
    if (found_.palette != 0) asm volatile("ldtilecfg %0" : : "m"(found_));
  }

  template <int kTile>
  SB_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  // A tile that passes by does not displace the others from the first-level cache.
  template <int kTile, bool kPassesBy>
  SB_INLINE void load(const uint32_t* from) {
    constexpr int64_t kPitch = 64;
    if constexpr (kPassesBy) {
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
                   :
                   : "r"(from), "r"(kPitch), "i"(kTile)
                   : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                   :
                   : "r"(from), "r"(kPitch), "i"(kTile)
                   : "memory");
    }
  }
  template <int kSums, int kRows, int kColumns>
  SB_INLINE void multiply() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kColumns));
  }
  template <int kTile>
  SB_INLINE void store(int32_t* to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(to), "r"(4 * pitch), "i"(kTile)
                 : "memory");
  }

 private:
  struct alignas(64) Configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
  };
  static constexpr Configuration kConfiguration = {
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

  Configuration found_;
};
#endif

// Turns the sums of one square into residues, a few at a time, while the unit works on the next.
class Reducer {
 public:
  static constexpr int kParts = 16, kPartWords = kSquareWords / kParts;

  SB_INLINE Reducer(const int32_t* sums, int modulus, bool adds)
      : sums_(sums),
        modulus_(modulus),
        reciprocal_(1.0f / modulus),
        fold_(65536 % modulus),
        adds_(adds) {}

  SB_INLINE void start(uint32_t* square) { square_ = square, next_ = 0; }

  // A sum is at most 2^14 * kMostDepth in size, so folding leaves less than 2^19.
  SB_INLINE void reduce(int parts) {
    for (; parts > 0 && next_ < kSquareWords; --parts) {
      for (int i = 0; i < kPartWords; i += Ints::size, next_ += Ints::size) {
        const int32_t* sums = sums_ + 4 * next_ - 3 * (next_ % kStripLines);
        Floats residues[4];
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) {
          Ints x = fold_halves(Ints::load(sums + j * kStripLines), fold_);
          if (adds_) x += Ints::of((Words32::load(square_ + next_) >> 8 * j) & 0xffu) - 128;
          residues[j] = residue_in_low_byte(convert<float>(x), modulus_, reciprocal_,
                                            Floats(kByteShift + 128));
        }
        low_bytes(residues).store(square_ + next_);
      }
    }
  }

 private:
  const int32_t* sums_;
  Floats modulus_, reciprocal_;
  int fold_;
  bool adds_;
  uint32_t* square_ = nullptr;
  int next_ = kSquareWords;
};

// Asks the second-level cache for consecutive memory, a few lines at a time.
struct Prefetcher {
  const uint32_t* data;
  int lines;
  int64_t at = 0;

  SB_INLINE void step() {
    for (int i = 0; i < lines; ++i, at += 16) prefetch(data, at);
  }
};

// Registers 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 columns.
template <class Unit, bool kOuterHasRows>
void multiply_planes(const PlaneProduct p) {
  Unit unit;
  alignas(64) int32_t sums[kStripLines * kStripLines];
  Reducer reducer(sums, p.modulus, p.adds);
  const int steps = p.depth / kTileTerms, share = ceil_div(Reducer::kParts, steps);
  const int64_t strip = strip_words(p.depth);
  // A step reads 32 cache lines of each strip.
  Prefetcher next_inner{p.next_inner, static_cast<int>(ceil_div(32, p.outer_strips))};
  uint32_t* square = p.squares;
  for (int i = 0; i < p.outer_strips; ++i) {
    const uint32_t* outer = p.outer + i * strip;
    Prefetcher next_outer{outer + strip, static_cast<int>(ceil_div(32, p.inner_strips))};
    for (int j = 0; j < p.inner_strips; ++j, square += p.square_step) {
      const uint32_t* inner = p.inner + j * strip;
      const uint32_t *a = kOuterHasRows ? outer : inner, *b = kOuterHasRows ? inner : outer;
      unit.template zero<0>(), unit.template zero<1>();
      unit.template zero<2>(), unit.template zero<3>();
      for (int k = 0; k < steps; ++k, a += 2 * kTileWords, b += 2 * kTileWords) {
        unit.template load<4, !kOuterHasRows>(a);
        unit.template load<6, kOuterHasRows>(b);
        unit.template multiply<0, 4, 6>();
        unit.template load<7, kOuterHasRows>(b + kTileWords);
        unit.template multiply<1, 4, 7>();
        unit.template load<5, !kOuterHasRows>(a + kTileWords);
        unit.template multiply<2, 5, 6>();
        unit.template multiply<3, 5, 7>();
        next_outer.step(), next_inner.step();
        reducer.reduce(share);
      }
      int32_t* lower = sums + kTileLines * kStripLines;
      unit.template store<0>(sums, kStripLines);
      unit.template store<1>(sums + kTileLines, kStripLines);
      unit.template store<2>(lower, kStripLines);
      unit.template store<3>(lower + kTileLines, kStripLines);
      reducer.start(square);
    }
  }
  reducer.reduce(Reducer::kParts);
}

template <class Unit>
void multiply_on(const PlaneProduct& product) {
  (product.outer_has_rows ? multiply_planes<Unit, true> : multiply_planes<Unit, false>)(product);
}

}  // namespace

void multiply_on_model(const PlaneProduct& product) { multiply_on<Model>(product); }

#if defined(SAMEBITS_AMX)
TileKernel amx_kernel() { return multiply_on<Amx>; }

bool request_amx() {
  constexpr uint32_t kTilesAndBytes = 3 << 24, kConfigurationAndData = 3 << 17;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return runnable_instruction_sets().back() == "avx512" &&
         (Cpuid(7).edx & kTilesAndBytes) == kTilesAndBytes &&
         (saved_registers() & kConfigurationAndData) == kConfigurationAndData &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#else
TileKernel amx_kernel() { return nullptr; }
bool request_amx() { return false; }
#endif

}  // namespace samebits
