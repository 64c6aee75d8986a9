// The general kernel: a team of threads reads the terms of each output where they lie.
#pragma once

#include "cuda/sums/settle.h"

namespace samebits {

// The threads of a block that share one output. Their numbers are `spacing` apart.
struct Team {
  int width, spacing, member;
  int place;  // of the output among the block's

  SB_INLINE explicit Team(const Contraction& p) : width(p.width) {
    const int bits = bit_length(width) - 1, other_bits = bit_length(kThreads) - 1 - bits;
    const int thread = thread_index();
    spacing = p.along ? 1 : 1 << other_bits;
    member = p.along ? thread & (width - 1) : thread >> other_bits;
    place = p.along ? thread >> bits : thread & (spacing - 1);
  }

  // The whole block calls this, and every member gets its team's sum.
  SB_INLINE Estimate total(Estimate x) const {
    SB_SHARED Estimate offered[kThreads];
#pragma unroll 1
    for (int mask = spacing; mask < spacing * width; mask *= 2) {
      Estimate other;
      if (mask < kWarp) {
        other = shuffle_xor(x, mask);
      } else {
        offered[thread_index()] = x;
        sync_block();
        other = offered[thread_index() ^ mask];
        sync_block();
      }
      x.add(other);
    }
    return x;
  }
};

// A variance keeps its squares after all the sums.
SB_INLINE Estimate& partial(const Contraction& p, int64_t output, int64_t part, bool squares) {
  return p.partials[(squares * p.parts + part) * p.outputs + output];
}

SB_INLINE Moments combine_partials(const Contraction& p, int64_t output, const Team& team) {
  Moments moments;
#pragma unroll 4
  for (int64_t part = team.member; part < p.parts; part += team.width) {
    moments.sum.add(partial(p, output, part, false));
  }
#pragma unroll 1
  for (int64_t part = team.member; p.term == Term::variance && part < p.parts; part += team.width) {
    moments.squares.add(partial(p, output, part, true));
  }
  return moments;
}

// Writes the result and returns true if the estimates decide it.
SB_INLINE bool conclude(const Contraction& p, int64_t output, const Moments& moments) {
  const Offsets at = locate_output(p, output);
  const Target target = target_at(p, at);
  double result;
  if (p.data[kList] && terms_of(p, output, at).length() == 0) {
    result = round_to(target.bias, p.dtype(kOut));  // a slice that no index names
  } else if (p.term == Term::variance || !p.suits_tier_one() ||
             !round_roughly(p.finish(), moments.sum, target.bias, exact_or_zero(target.divisor),
                            result)) {
    return decide(p, target, moments);
  }
  target.write(p, result);
  return true;
}

// A scatter's teams suit its average list. A whole warp is faster on one that is far longer.
SB_INLINE bool is_for_a_warp(const Contraction& p, const Terms& terms) {
  return p.data[kList] && p.parts == 1 && p.width < kWarp && (p.along || p.width == 1) &&
         terms.length() > 512 * p.width;
}

SB_KERNEL_OF(kThreads, 4, reduce, Contraction, p) {
  if (p.is_done()) return;
  SB_SHARED double spare[kSpareDoubles];
  const Team team(p);
  const bool is_listed = p.pass == Pass::combine_listed;
  const int64_t outputs = is_listed ? p.listed[0] : p.outputs;
  const int64_t parts = p.pass == Pass::estimate ? p.parts : 1;
  const int together = kThreads >> (bit_length(team.width) - 1);
  // The grid is a multiple of the parts.
  const uint32_t block = block_index(), blocks = block_count(), part = block % uint32_t(parts);
  for (int64_t first = int64_t{block / uint32_t(parts)} * together; first < outputs;
       first += int64_t{blocks / uint32_t(parts)} * together) {
    const bool exists = first + team.place < outputs, leads = exists && team.member == 0;
    const int64_t output =
        is_listed && exists ? p.listed[1 + first + team.place] : first + team.place;
    Moments moments;
    bool is_skipped = false;
    if (exists && p.pass == Pass::estimate) {
      const Terms terms = terms_of(p, output, locate_output(p, output)).part(p, part);
      is_skipped = is_for_a_warp(p, terms);
      if (!is_skipped) moments = estimate(p, terms, team.member, team.width, p.careful);
    } else if (exists) {
      moments = combine_partials(p, output, team);
    }
    moments.sum = team.total(moments.sum);
    if (p.term == Term::variance) moments.squares = team.total(moments.squares);
    if (parts > 1) {
      if (leads) partial(p, output, part, false) = moments.sum;
      if (leads && p.term == Term::variance) partial(p, output, part, true) = moments.squares;
      continue;
    }
    const bool undecided = leads && (is_skipped || !conclude(p, output, moments));
    if (p.pass == Pass::sift) {
      if (undecided) p.listed[1 + atomic_add(p.listed, int64_t{1})] = output;
    } else if (vote(undecided)) {
      settle(p, output, undecided, spare);
    }
  }
}

struct Lists {
  const int64_t *sorted, *rows;  // each entry's destination, in order; its row, unless null
  int64_t* starts;
  int64_t entries, destinations, source_rows, row_step;
};

// Finds where the entries of each destination start, and traps on an index out of bounds.
SB_KERNEL(find_lists, Lists, p) {
  const int64_t thread = block_index() * block_size() + thread_index();
  const int64_t threads = block_count() * block_size();
  for (int64_t d = thread; d <= p.destinations; d += threads) {
    int64_t low = 0, high = p.entries;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      p.sorted[middle] < d ? low = middle + 1 : high = middle;
    }
    if ((d == 0 && low != 0) || (d == p.destinations && low != p.entries)) trap();
    p.starts[d] = low;
  }
  for (int64_t i = thread; p.rows && i < p.entries; i += threads) {
    if (p.rows[i * p.row_step] < 0 || p.rows[i * p.row_step] >= p.source_rows) trap();
  }
}

}  // namespace samebits
