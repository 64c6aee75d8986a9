#include "cpu/random.h"

#include "cpu/twister/draws.h"
#include "python/tensor.h"

namespace samebits {
namespace {

constexpr int64_t kOrigin = 0;

void read_contiguous(nb::handle tensor, View& view) {
  read_view(tensor, view);
  int64_t stride = 1;
  for (int d = view.ndim - 1; d >= 0 && view.numel() > 0; stride *= view.sizes[d--]) {
    require(view.sizes[d] == 1 || view.strides[d] == stride, "expected a contiguous tensor");
  }
}

// Without `starts`, the tensor is one row that begins at position 0.
Rows read_rows(nb::handle tensor, nb::handle starts) {
  View out, first;
  read_contiguous(tensor, out);
  if (starts.is_none() || out.numel() == 0) return {out.data, out.dtype, 1, out.numel(), &kOrigin};
  read_contiguous(starts, first);
  const int64_t count = first.numel();
  require(first.dtype == Dtype::int64 && count > 0 && out.numel() % count == 0,
          "expected one int64 start for each row");
  require(!may_share_memory(out, first), "the starts must not share memory with the result");
  const auto* positions = reinterpret_cast<const int64_t*>(first.data);
  for (int64_t i = 0; i < count; ++i) {
    require(0 <= positions[i] && positions[i] < kPositions, "a position is outside the stream");
  }
  return {out.data, out.dtype, count, out.numel() / count, positions};
}

double work_of(const Rows& rows) { return 2.0 * rows.count * rows.length + 64.0 * rows.count; }

void fill(nb::handle out, uint64_t key, uint64_t stream, int code, double p, nb::handle starts) {
  require(0 <= code && code <= static_cast<int>(Distribution::bernoulli), "unknown distribution");
  const Distribution distribution = static_cast<Distribution>(code);
  const Rows rows = read_rows(out, starts);
  if (distribution == Distribution::bernoulli) {
    require(0 <= p && p <= 1, "a probability must be between 0 and 1");
  } else {
    require(rows.dtype == Dtype::float64, "expected a float64 tensor");
  }
  run_kernel(work_of(rows), [&] { draw(rows, {key, stream}, distribution, p); });
}

Elements read_elements_of(nb::handle tensor) {
  View view;
  read_contiguous(tensor, view);
  require(is_aligned(view), "expected an aligned tensor");
  return {view.data, view.dtype, view.numel()};
}

Elements read_floats(nb::handle tensor) {
  const Elements floats = read_elements_of(tensor);
  require(is_float(floats.dtype), "expected a floating-point tensor");
  return floats;
}

Elements read_indices(nb::handle tensor) {
  const Elements indices = read_elements_of(tensor);
  require(indices.dtype == Dtype::int64, "expected an int64 tensor");
  return indices;
}

int64_t* indices_of(Elements indices) { return reinterpret_cast<int64_t*>(indices.data); }

void fill_blocks(nb::handle tensor, nb::handle keys) {
  const Elements out = read_indices(tensor), pairs = read_indices(keys);
  require(pairs.count > 0 && pairs.count % 2 == 0 && out.count % pairs.count == 0,
          "expected pairs of a key and a counter, and as many blocks for each");
  require(out.at(out.count) <= pairs.data || pairs.at(pairs.count) <= out.data,
          "the keys must not share memory with the result");
  run_kernel(4.0 * out.count, [&] {
    philox_blocks(reinterpret_cast<const uint64_t*>(pairs.data), pairs.count / 2,
                  out.count / pairs.count, reinterpret_cast<uint64_t*>(out.data));
  });
}

// Runs a kernel on a generator's state, which it moves on, and tells how many words it took.
template <class Kernel>
int64_t with_twister(nb::handle tensor, int64_t elements, const Kernel& kernel) {
  const Elements bytes = read_elements_of(tensor);
  require(bytes.dtype == Dtype::uint8 && bytes.count == sizeof(GeneratorState) &&
              reinterpret_cast<uintptr_t>(bytes.data) % alignof(GeneratorState) == 0,
          "expected the state of a CPU generator");
  auto& state = *reinterpret_cast<GeneratorState*>(bytes.data);
  require(state.is_valid(), "the generator's state is corrupt: seed it anew");
  Twister twister(state);
  run_kernel(2.0 * elements, [&] { kernel(twister); });
  return twister.finish();
}

template <auto kDraw, class... Parameters>
int64_t twister_floats(nb::handle state, nb::handle tensor, Parameters... parameters) {
  const Elements out = read_floats(tensor);
  return with_twister(state, out.count, [&](Twister& t) { kDraw(t, out, parameters...); });
}

int64_t twister_normal(nb::handle state, nb::handle tensor, double mean, double deviation,
                       bool prefers_blocks) {
  const Elements out = read_floats(tensor);
  const bool in_blocks = prefers_blocks && out.count >= kNormalBlock;
  const auto draw = in_blocks ? draw_normal_blocks : draw_normal_pairs;
  return with_twister(state, out.count, [&](Twister& t) { draw(t, out, mean, deviation); });
}

int64_t twister_integers(nb::handle state, nb::handle tensor, uint64_t low, uint64_t span,
                         bool is_wide) {
  const Elements out = read_elements_of(tensor);
  return with_twister(state, out.count,
                      [&](Twister& t) { draw_integers(t, out, low, span, is_wide); });
}

int64_t twister_permutation(nb::handle state, nb::handle tensor) {
  const Elements out = read_indices(tensor);
  return with_twister(state, out.count,
                      [&](Twister& t) { draw_permutation(t, indices_of(out), out.count); });
}

// Rows of indices, and as many rows of the numbers that they are chosen by.
struct Choices {
  Elements indices, numbers;
  int64_t rows;

  Choices(nb::handle out, nb::handle from, int64_t rows)
      : indices(read_indices(out)), numbers(read_floats(from)), rows(rows) {
    require(rows > 0 && indices.count >= rows && indices.count % rows == 0 &&
                numbers.count >= rows && numbers.count % rows == 0,
            "expected as many rows of indices as of numbers, and none empty");
  }

  template <class Visit>
  void for_each_row(const Visit& visit) const {
    const int64_t count = indices.count / rows, length = numbers.count / rows;
    for (int64_t row = 0; row < rows; ++row) {
      if (row % 64 == 63 || length > 1 << 12) check_interrupt();
      visit(indices_of(indices) + row * count, count,
            Elements{numbers.at(row * length), numbers.dtype, length});
    }
  }
};

int64_t twister_categories(nb::handle state, nb::handle out, nb::handle weights, int64_t rows) {
  const Choices choices(out, weights, rows);
  return with_twister(state, choices.indices.count + choices.numbers.count, [&](Twister& t) {
    choices.for_each_row([&](auto... row) { draw_categories(t, row...); });
  });
}

void rank(nb::handle out, nb::handle scores, int64_t rows) {
  const Choices choices(out, scores, rows);
  require(choices.indices.count <= choices.numbers.count, "expected a score for each index");
  run_kernel(8.0 * choices.numbers.count, [&] { choices.for_each_row(rank_as_stock); });
}

int64_t twister_skip(nb::handle state, int64_t count) {
  require(count >= 0, "a generator cannot go back");
  return with_twister(state, count, [&](Twister& t) { t.skip(count); });
}

int64_t twister_key(nb::handle state, nb::list keys) {
  uint32_t words[2];
  const int64_t taken = with_twister(state, 2, [&](Twister& t) { t.take(words, 2); });
  keys.append(uint64_t{words[0]} << 32 | words[1]);
  return taken;
}

}  // namespace

void bind_random(nb::module_& module) {
  module.def("draw", fill, nb::arg("out"), nb::arg("key"), nb::arg("stream"),
             nb::arg("distribution"), nb::arg("p"), nb::arg("starts").none());
  module.def("philox_blocks", fill_blocks);
  module.def("twister_uniform", twister_floats<draw_uniform, double, double>);
  module.def("twister_exponential", twister_floats<draw_exponential, double>);
  module.def("twister_normal", twister_normal);
  module.def("twister_integers", twister_integers);
  module.def("twister_permutation", twister_permutation);
  module.def("twister_categories", twister_categories);
  module.def("twister_skip", twister_skip);
  module.def("twister_key", twister_key);
  module.def("rank_as_stock", rank);
}

}  // namespace samebits
