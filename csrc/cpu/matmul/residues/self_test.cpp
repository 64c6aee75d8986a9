#include "cpu/matmul/residues/self_test.h"

#include <cstring>
#include <vector>

#include "arithmetic/residues.h"
#include "cpu/matmul/residues/tier.h"
#include "cpu/scratch.h"

namespace samebits {
namespace {

struct Words {
  uint64_t state = 1;

  uint32_t next() { return (state = state * 6364136223846793005u + 1) >> 32; }
};

// On extreme bytes, and on all of the kernel's paths.
bool agrees_with_model(TileKernel kernel) {
  constexpr int kDepth = 3 * kTileTerms, kStrips = 2;
  constexpr int64_t kPlane = kStrips * strip_words(kDepth);
  std::vector<uint32_t> planes(2 * kPlane), got(kStrips * kStrips * kSquareWords), want = got;
  Words random;
  for (uint32_t& word : planes) word = random.next();
  // The largest sums of either sign.
  std::fill_n(&planes[0], 2 * kTileWords, 0x80808080);
  std::fill_n(&planes[kPlane], kTileWords, 0x80808080);
  std::fill_n(&planes[kPlane + kTileWords], kTileWords, 0x7f7f7f7f);
  // An error escapes only if it is a multiple of all these moduli.
  for (int t = 0; t < 4; ++t) {
    PlaneProduct product = {&planes[0], &planes[kPlane], &planes[0], kStrips,
                            kStrips,    t % 2 == 0,      kDepth,     kModuli[t],
                            got.data(), kSquareWords,    t > 1};
    kernel(product);
    product.squares = want.data();
    multiply_on_model(product);
    if (got != want) return false;
  }
  return true;
}

// The model shares the packing, the reducing and the rebuilding with the kernel, so only a whole
// product tests those. A wrong residue gives a wrong result on any data.
bool agrees_with_doubles(TileKernel kernel, Dtype dtype, bool is_turned) {
  const int64_t rows = is_turned ? 35 : 19, columns = is_turned ? 19 : 35, length = 83;
  const int64_t outputs = rows * columns, size = size_of(dtype);
  const int64_t inputs = (rows + columns) * length + columns;
  const Scratch<char> memory((inputs + 2 * outputs) * size);
  const auto from = [&](int64_t at) { return Operand{memory.data() + at * size, dtype}; };
  Words random;
  for (int64_t i = 0; i < inputs; ++i) {
    from(0).set(i, round_to((random.next() - 0x1p31) / 3e9, dtype));
  }
  std::fill_n(from(inputs).data, 2 * outputs * size, 0);

  // Both factors are read along their lines, or else both across.
  Axes terms;
  terms.add_outer({length, {{is_turned ? rows : 1, is_turned ? columns : 1}}});
  MatrixProduct product;
  product.rows.add_outer({rows, {{is_turned ? 1 : length, 0, 0, columns}}});
  product.columns.add_outer({columns, {{0, is_turned ? 1 : length, 0, 1, 1}}});
  Sums& sums = product.sums;
  sums.operands[kA] = from(0), sums.operands[kB] = from(rows * length);
  sums.operands[kBias] = from(inputs - columns);
  sums.term = Term::product, sums.finish.beta = 1, sums.finish.dtype = dtype;
  sums.length = length, sums.reduced = &terms, sums.along = true;

  const Operand got = from(inputs), want = from(inputs + outputs);
  sums.operands[kOut] = got;
  multiply_with_moduli(product, kernel, usual_moduli(dtype) + 2 * is_turned);
  sums.operands[kOut] = want;
  multiply_in_doubles(product, {0, 1}, {0, rows}, {0, columns});
  return std::memcmp(got.data, want.data, outputs * size) == 0;
}

}  // namespace

bool passes_self_test(TileKernel kernel) {
  bool passes = agrees_with_model(kernel);
  for (Dtype dtype : {Dtype::float32, Dtype::float64, Dtype::bfloat16, Dtype::float16}) {
    for (bool is_turned : {false, true}) {
      passes = passes && agrees_with_doubles(kernel, dtype, is_turned);
    }
  }
  return passes;
}

}  // namespace samebits
