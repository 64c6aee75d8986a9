#include "cpu/matmul/residues/tier.h"

#include <memory>
#include <vector>

#include "cpu/matmul/residues/plan.h"
#include "cpu/matmul/residues/rebuild.h"
#include "cpu/parallel.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace samebits {
namespace {

// With a fifth of its tensors' size, this keeps a product within a quarter of the memory
// that the process needs anyway.
constexpr int64_t kMemory = 32 << 20, kMemoryPerThread = 2 << 20;

// Memory that a thread keeps between calls, since fresh pages would cost a good share of a
// product's time. It is taken out while in use, because a signal handler may multiply too.
class Room {
 public:
  struct Kept {
    std::unique_ptr<Scratch<uint32_t>> memory;
    int64_t words = 0;
  };

  Room(Kept& home, int64_t words) : home_(home), own_(std::exchange(home, {})) {
    if (own_.words >= words) return;
    own_ = {};
    own_ = {std::make_unique<Scratch<uint32_t>>(words), words};
#if defined(MADV_HUGEPAGE)
    constexpr uintptr_t kPage = 2 << 20;
    const auto start = reinterpret_cast<uintptr_t>(data());
    const uintptr_t begin = (start + kPage - 1) & -kPage, end = (start + 4 * words) & -kPage;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  }
  ~Room() {
    if (4 * own_.words <= kMemory) home_ = std::move(own_);
  }

  uint32_t* data() const { return own_.memory->data(); }

 private:
  Kept& home_;
  Kept own_;
};

thread_local Room::Kept kept_for_blocks, kept_for_panels;

// One matrix of a batch.
class Multiplier {
 public:
  Multiplier(const MatrixProduct& product, int64_t batch, TileKernel kernel, const Costs& costs,
             int moduli, double most_undecided)
      : product_(product),
        batch_{batch, 1},
        origin_(Cursor(product.batches, batch).at()),
        kernel_(kernel),
        held_(product, costs.held_role()),
        passing_(product, kA + kB - held_.role),
        moduli_(Moduli::first(moduli)),
        limit_(norm_limit(moduli_.product.hi, product.sums.length)),
        blocks_(costs.blocks(moduli)),
        most_undecided_(most_undecided),
        keeps_squares_(blocks_.depth < product.sums.length),
        held_strips_(ceil_div(held_.lines.size(), kStripLines)),
        passing_strips_(ceil_div(blocks_.span, kStripLines)) {}

  void run() {
    const Range held = {0, held_.lines.size()}, passing = {0, passing_.lines.size()};
    std::atomic<bool> suits{true};
    in_parts(held, [&](Range part) {
      if (suits && !measure_lines(held_, origin_[held_.role], part, limit_, held_strips(part))) {
        suits = false;
      }
    });
    if (!suits) return in_doubles(held, passing);
    const int64_t plane = Planes::step_for(blocks_.held, blocks_.depth);
    const int64_t panels = ceil_div(blocks_.span, blocks_.panel);
    const Room room(kept_for_blocks,
                    moduli_.count * plane + (keeps_squares_ ? panels * square_words() : 0));
    held_planes_ = {room.data(), plane};
    kept_squares_ = room.data() + moduli_.count * plane;
    for (int64_t j = 0; j < passing.count; j += blocks_.span) {
      const Range span = passing.part(j, blocks_.span);
      states_.assign(panels, State::unmeasured);
      for (int64_t i = 0; i < held.count; i += blocks_.held) {
        if (has_given_up()) {
          in_doubles(held.part(i, held.count), span);
          break;
        }
        multiply_block(held.part(i, blocks_.held), span);
      }
    }
  }

 private:
  enum class State : char { unmeasured, suitable, unsuitable };

  // Calls body(part) on whole strips, from all threads. Wide parts read across lines in long runs.
  template <class Body>
  static void in_parts(Range lines, Body body) {
    const int64_t size =
        std::min<int64_t>(round_up(ceil_div(lines.count, 2 * thread_count()), kStripLines), 128);
    parallel_for(ceil_div(lines.count, size), [&](int64_t i) { body(lines.part(i * size, size)); });
  }

  Strip* held_strips(Range lines) const { return &held_strips_[lines.first / kStripLines]; }

  // Of a block times a panel.
  int64_t square_words() const { return moduli_.count * blocks_.held * blocks_.panel / 4; }

  // The sample may have missed what makes the operands hard. Then little more work is wasted.
  bool has_given_up() const { return failures_ > 1 + successes_; }

  void in_doubles(Range held, Range passing) const {
    held_.role == kA ? multiply_in_doubles(product_, batch_, held, passing)
                     : multiply_in_doubles(product_, batch_, passing, held);
  }

  void multiply_block(Range block, Range span) {
    const Range all_terms = {0, product_.sums.length};
    const int64_t panels = ceil_div(span.count, blocks_.panel);
    for (int64_t k = 0; k < all_terms.count; k += blocks_.depth) {
      const Range terms = all_terms.part(k, blocks_.depth);
      const int64_t strip = strip_words(round_up(terms.count, kTileTerms));
      in_parts(block, [&](Range part) {
        uint32_t* to = held_planes_.data + (part.first - block.first) / kStripLines * strip;
        pack_residues(held_, origin_[held_.role], part, terms, moduli_.count, limit_,
                      held_strips(part), {to, held_planes_.step});
      });
      parallel_for(panels, [&](int64_t i) {
        const Range panel = span.part(i * blocks_.panel, blocks_.panel);
        if (!multiply_panel(block, panel, i, terms) && terms.end() == all_terms.count) {
          ++failures_;
          in_doubles(block, panel);
        }
      });
    }
  }

  // Returns false if the panel's outputs are left to doubles.
  bool multiply_panel(Range block, Range panel, int64_t index, Range terms) {
    const int64_t origin = origin_[passing_.role];
    Strip* strips = &passing_strips_[index * blocks_.panel / kStripLines];
    State& state = states_[index];
    if (terms.first == 0 && has_given_up()) state = State::unsuitable;
    if (state == State::unmeasured) {
      const bool suits = measure_lines(passing_, origin, panel, limit_, strips);
      state = suits ? State::suitable : State::unsuitable;
    }
    if (state == State::unsuitable) return false;

    const int count = moduli_.count, depth = round_up(terms.count, kTileTerms);
    const int64_t plane = Planes::step_for(panel.count, depth);
    const Room room(kept_for_panels, count * Planes::step_for(blocks_.panel, blocks_.depth) +
                                         (keeps_squares_ ? 0 : square_words()));
    uint32_t* squares =
        keeps_squares_ ? kept_squares_ + index * square_words() : room.data() + count * plane;
    pack_residues(passing_, origin, panel, terms, count, limit_, strips, {room.data(), plane});
    const auto strips_in = [](Range lines) {
      return static_cast<int>(ceil_div(lines.count, kStripLines));
    };
    for (int t = 0; t < count; ++t) {
      const uint32_t* inner = room.data() + t * plane;
      kernel_({held_planes_.data + t * held_planes_.step, inner,
               t + 1 < count ? inner + plane : inner, strips_in(block), strips_in(panel),
               held_.role == kA, depth, kModuli[t], squares + t * kSquareWords,
               count * kSquareWords, terms.first > 0});
    }
    check_interrupt();
    if (terms.end() < product_.sums.length) return true;

    Residues residues = {moduli_, {}, {}, squares, held_.role == kA};
    residues.lines[held_.role] = block, residues.strips[held_.role] = held_strips(block);
    residues.lines[passing_.role] = panel, residues.strips[passing_.role] = strips;
    const int64_t outputs = block.count * panel.count;
    const auto most = static_cast<int64_t>(most_undecided_ * static_cast<double>(outputs));
    if (!write_results(product_, origin_, residues, most)) return false;
    ++successes_;
    residue_settings.outputs += outputs;
    return true;
  }

  const MatrixProduct& product_;
  const Range batch_;
  const Offsets origin_;
  const TileKernel kernel_;
  const Factor held_, passing_;
  const Moduli& moduli_;
  const double limit_;
  const BlockSizes blocks_;
  const double most_undecided_;
  const bool keeps_squares_;
  const Scratch<Strip> held_strips_, passing_strips_;  // all, and those of the span

  Planes held_planes_ = {};
  uint32_t* kept_squares_ = nullptr;
  std::vector<State> states_;  // of the span's panels
  std::atomic<int64_t> successes_{0}, failures_{0};
};

int64_t memory_for(const MatrixProduct& product) {
  if (const int64_t given = residue_settings.memory) return given;
  int64_t bytes = 0;
  for (int role : {kA, kB, kOut}) {
    const int64_t reach =
        product.rows.reach(role) + product.columns.reach(role) + product.sums.reduced->reach(role);
    bytes += reach * size_of(product.sums.operands[role].dtype);
  }
  return kMemory + thread_count() * kMemoryPerThread + bytes / 5;
}

}  // namespace

bool multiply_by_residues(const MatrixProduct& product) {
  const TileKernel kernel = residue_settings.kernel;
  const Sums& sums = product.sums;
  if (!kernel || tiers.first != 1 || !sums.finish.is_moderate()) return false;
  if (sums.length > kMostResidueTerms) return false;

  // Threads take whole matrices if those keep them evenly busy, and otherwise share each.
  const int64_t batches = product.batches.size(), threads = thread_count();
  const bool shares_batches = 4 * round_up(batches, threads) <= 5 * batches;
  const Costs costs(product, shares_batches ? 1 : threads,
                    memory_for(product) / (shares_batches ? threads : 1));
  const bool is_eager = residue_settings.takes_any_size;
  if (!is_eager && !costs.may_pay()) return false;

  const Costs judge = is_eager ? costs.enlarged() : costs;
  const int forced = residue_settings.moduli;
  const auto multiply_one = [&](int64_t batch) {
    const int moduli = forced ? forced : judge.choose_moduli(Cursor(product.batches, batch).at());
    residue_settings.last_moduli = moduli;
    if (moduli == 0) {
      return multiply_in_doubles(product, {batch, 1}, {0, product.rows.size()},
                                 {0, product.columns.size()});
    }
    Multiplier(product, batch, kernel, costs, moduli, forced ? 1 : judge.most_undecided()).run();
  };
  if (shares_batches) {
    parallel_for(batches, multiply_one);
  } else {
    for (int64_t batch = 0; batch < batches; ++batch) multiply_one(batch);
  }
  return true;
}

void multiply_with_moduli(const MatrixProduct& product, TileKernel kernel, int moduli) {
  Multiplier(product, 0, kernel, Costs(product, 1, kMemory), moduli, 1).run();
}

}  // namespace samebits
