// Reads the terms of one output in place, and estimates their sum.
//
// In every estimate, `hi` is finite exactly if the factors of all present terms are. If it is not,
// it is the sum. A finite term that could make it overflow is left out, and the slack is infinite.
#pragma once

#include "cuda/sums/contraction.h"

namespace samebits {

constexpr double kHugeTerm = 0x1p900;  // 2^62 smaller ones cannot overflow

struct Moments {
  Estimate sum = Estimate::zero(), squares = Estimate::zero();  // the second only for a variance
};

// Some of the terms of one output.
struct Terms {
  int64_t output, a, b;  // its number, and its offsets in the factors
  int64_t begin, end;

  SB_INLINE int64_t length() const { return end - begin; }

  SB_INLINE Terms part(const Contraction& p, int64_t index) const {
    if (p.parts == 1) return *this;
    const int64_t share = p.data[kList] ? long_quotient(length(), p.parts) + 1 : p.share;
    const int64_t first = lesser(begin + index * share, end);
    return {output, a, b, first, lesser(first + share, end)};
  }
};

SB_INLINE Terms terms_of(const Contraction& p, int64_t output, const Offsets& at) {
  const int64_t* starts = reinterpret_cast<const int64_t*>(p.data[kList]);
  if (starts) return {output, at[kA], at[kB], starts[at[kList]], starts[at[kList] + 1]};
  return {output, at[kA], at[kB], 0, p.sizes[kTerms]};
}

// The offsets of one term from those of its output.
SB_INLINE Offsets locate_term(const Contraction& p, int64_t position) {
  if (!p.data[kList]) return locate(p, kTerms, kTerms, position);
  // A scatter has two axes of terms, for their steps alone: in the factors, and in `entry_rows`.
  const int64_t entry = p.entries[position];
  const int64_t row = p.entry_rows ? p.entry_rows[entry * p.axes[1].step[kList]] : entry;
  return {{row * p.axes[0].step[kA], entry * p.axes[0].step[kB]}};
}

struct Factors {
  double x, y;
};

// One term of a sum of this kind. An absent one is zero or NaN, so the mask is read only for NaN.
SB_OUTLINE Factors read_term(const Contraction& p, Terms terms, Term kind, int64_t position) {
  const Offsets at = locate_term(p, position);
  const double x = load(p, kA, terms.a + at[kA]);
  if (kind == Term::square) return {x, x};
  if (kind != Term::product) return {kind == Term::magnitude ? abs(x) : x, 1};
  const double y = load(p, kB, terms.b + at[kB]);
  const char* present = x * y != x * y ? p.data[kPresent] : nullptr;
  if (present && !present[locate_output(p, terms.output)[kPresent] + at[kPresent]]) return {0, 0};
  return {x, y};
}

// Reads one factor of the terms at first, first + step and so on, wherever they lie, with zeros
// from `terms.end` on.
SB_INLINE void gather(const Contraction& p, Role role, const Terms& terms, int64_t first, int step,
                      double (&to)[kChunk]) {
  const int left = lesser(terms.end - first, kChunk * step);
  int64_t position[kChunk], at[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    position[i] = first + (i * step < left ? i * step : 0);
    at[i] = role == kA ? terms.a : terms.b;
  }
  const int outermost = p.data[kList] ? 0 : p.ends[kTerms] - 1;
  if (p.data[kList]) {  // as locate_term
#pragma unroll
    for (int i = 0; i < kChunk; ++i) position[i] = p.entries[position[i]];
    if (role == kA && p.entry_rows) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        position[i] = p.entry_rows[position[i] * p.axes[1].step[kList]];
      }
    }
  }
#pragma unroll 1
  for (int d = 0; d < outermost; ++d) {
    const Axis& axis = p.axes[d];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const int64_t outer = quotient(position[i], axis);
      at[i] += (position[i] - outer * axis.size) * axis.step[role];
      position[i] = outer;
    }
  }
  const int64_t hop = p.axes[outermost].step[role];
  load(
      p.data[role], p.dtype(role), [&](int i) { return at[i] + position[i] * hop; }, to);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) to[i] = i * step < left ? to[i] : 0;
}

// Reads two chunks along the only axis: both factors of one, or else this one and the next. It
// takes that many loads at once to keep the memory busy.
SB_INLINE void read_pair(const Contraction& p, const Terms& terms, int64_t first, int step,
                         double (&x)[kChunk], double (&y)[kChunk]) {
  const bool is_product = p.term == Term::product;
  const int64_t* steps = p.axes[0].step;
  const int64_t a = terms.a + first * steps[kA], a_hop = step * steps[kA];
  const int64_t b = is_product ? terms.b + first * steps[kB] : a + kChunk * a_hop;
  const int64_t b_hop = is_product ? step * steps[kB] : a_hop;
  const char* second = is_product ? p.data[kB] : p.data[kA];
  double both[2 * kChunk];
  load_from([&](int i) { return i < kChunk ? p.data[kA] : second; }, p.dtype(kA),
            [&](int i) { return i < kChunk ? a + i * a_hop : b + (i - kChunk) * b_hop; }, both);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) x[i] = both[i], y[i] = both[kChunk + i];
}

// Tier 1, for terms that are exact in double. Sums rounded down and up enclose the true one, and
// are equal if nothing was rounded, which settles ties and zeros. kSlackMargin covers the rounding
// of their difference. Adds nothing and returns false if they are more than `widest` apart.
SB_INLINE bool add_roughly(const double (&terms)[kChunk], double widest, Estimate& sum) {
  double lower = terms[0], upper = terms[0];
#pragma unroll
  for (int i = 1; i < kChunk; ++i) {
    lower = add_down(lower, terms[i]), upper = add_up(upper, terms[i]);
  }
  const double width = upper - lower;
  if (!(width <= widest)) return false;
  sum.add(lower);
  sum.slack += width;
  return true;
}

// Tier 2, for a term that is present.
SB_INLINE void add_carefully(double x, double y, bool is_exact, Estimate& sum) {
  const double term = x * y;
  if (abs(term) < kHugeTerm) {
    is_exact ? sum.add(term) : sum.add_product(x, y);
  } else if (is_finite(x) && is_finite(y)) {
    sum.slack = infinity();
  } else {
    sum.hi += term;
  }
}

// Tier 2 for a chunk with a term that is huge or not finite, which it reads again.
SB_OUTLINE Estimate add_one_by_one(const Contraction& p, Terms terms, Term kind, int64_t first,
                                   int step, Estimate sum) {
  const int64_t end = lesser(terms.end, first + kChunk * step);
#pragma unroll 1
  for (int64_t k = first; k < end && sum.hi == sum.hi; k += step) {
    const Factors term = read_term(p, terms, kind, k);
    add_carefully(term.x, term.y, p.is_exact(kind), sum);
  }
  return sum;
}

// Adds a chunk in the first tier that is good enough. Returns false, and adds nothing, if a term
// is huge or not finite.
SB_INLINE bool add_chunk(const Contraction& p, Term kind, const double (&x)[kChunk],
                         const double (&y)[kChunk], bool careful, Estimate& sum) {
  const auto other = [&](int i) { return kind == Term::product ? y[i] : x[i]; };
  double terms[kChunk];
  if (kind >= Term::square) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) terms[i] = x[i] * other(i);
  } else {
    const uint64_t kept = ~uint64_t{0} >> (kind == Term::magnitude);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) terms[i] = from_bits(to_bits(x[i]) & kept);
  }
  const bool is_rough = p.first_tier == 1 && p.has_narrow_terms();
  if (is_rough && add_roughly(terms, careful ? 0 : kHugeTerm, sum)) return true;
  bool is_ordinary = true;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) is_ordinary &= abs(terms[i]) < kHugeTerm;
  if (!is_ordinary) return false;
  if (p.is_exact(kind)) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sum.add(terms[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sum.add_product(x[i], other(i));
  }
  return true;
}

// The same for both moments. Where the sum of a variance fails, its squares have failed too.
SB_INLINE bool add_chunk(const Contraction& p, const double (&x)[kChunk], const double (&y)[kChunk],
                         bool careful, Moments& moments) {
  const bool is_variance = p.term == Term::variance;
  if (is_variance && !add_chunk(p, Term::square, x, x, careful, moments.squares)) {
    moments.squares.slack = infinity();  // a variance that is NaN shows in the other sum
  }
  return add_chunk(p, is_variance ? Term::value : p.term, x, y, careful, moments.sum);
}

// Adds the terms at terms.begin, terms.begin + step and so on, of any layout and any values.
SB_OUTLINE Moments add_the_rest(const Contraction& p, Terms terms, int step, bool careful,
                                Moments moments) {
#pragma unroll 1
  for (int64_t first = terms.begin; first < terms.end; first += kChunk * step) {
    double x[kChunk] = {}, y[kChunk];
#pragma unroll 1
    for (int role = p.term == Term::product ? kB : kA; role >= kA; --role) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) y[i] = x[i];
      gather(p, static_cast<Role>(role), terms, first, step, x);
    }
    if (add_chunk(p, x, y, careful, moments)) continue;
    const Term kind = p.term == Term::variance ? Term::value : p.term;
    moments.sum = add_one_by_one(p, terms, kind, first, step, moments.sum);
    if (moments.sum.hi != moments.sum.hi) break;
  }
  return moments;
}

// The terms that fall to one of `team` threads. The first loop takes the common case, and makes no
// call that would push its values out of registers.
SB_INLINE Moments estimate(const Contraction& p, Terms terms, int member, int team, bool careful) {
  const bool is_product = p.term == Term::product;
  const int chunks = is_product ? 1 : 2;
  Moments moments;
  terms.begin += member;
  bool is_common = p.ends[kTerms] == 1 && (!is_product || p.dtype(kA) == p.dtype(kB));
#pragma unroll 1
  while (is_common && terms.begin + (chunks * kChunk - 1) * team < terms.end) {
    double x[kChunk], y[kChunk];
    read_pair(p, terms, terms.begin, team, x, y);
#pragma unroll 1
    for (int chunk = 0; is_common && chunk < chunks; ++chunk) {
      is_common = add_chunk(p, x, y, careful, moments);
      if (is_common) terms.begin += kChunk * team;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) x[i] = y[i];
    }
  }
  return terms.begin < terms.end ? add_the_rest(p, terms, team, careful, moments) : moments;
}

SB_INLINE Estimate shuffle_xor(const Estimate& x, int mask) {
  return {shuffle_xor(x.hi, mask), shuffle_xor(x.lo, mask), shuffle_xor(x.slack, mask)};
}

// Gives every lane the sum of all.
SB_OUTLINE Estimate warp_total(Estimate x) {
#pragma unroll 1
  for (int mask = 1; mask < kWarp; mask *= 2) x.add(shuffle_xor(x, mask));
  return x;
}

}  // namespace samebits
