// Reads vectors of terms in place, with one specialisation for each common dtype and layout.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

template <class S>
struct Contiguous {
  const S* data;
  SB_INLINE Doubles operator()(int64_t at) const { return load_doubles(data + at); }
};

template <class S>
struct Repeated {
  const S* data;
  SB_INLINE Doubles operator()(int64_t at) const { return value_of(data[at]); }
};

template <class S>
struct Strided {
  const S* data;
  int64_t step;
  SB_INLINE Doubles operator()(int64_t at) const { return gather_doubles(data + at, step); }
};

struct AnyLayout {
  const Operand* operand;
  int64_t step;
  int count;
  SB_INLINE Doubles operator()(int64_t at) const { return operand->load(at, step, count); }
};

// In place of a second factor.
struct One {};
struct Itself {};

template <class Reader>
constexpr bool kStepsByOne = std::is_empty_v<Reader>;
template <class S>
constexpr bool kStepsByOne<Contiguous<S>> = true;

template <class Reader>
constexpr bool kRepeats = false;
template <class S>
constexpr bool kRepeats<Repeated<S>> = true;

// Whether consecutive terms make streams of their own for the cache.
inline bool are_far_apart(const Axes& reduced) {
  return std::max(reduced[0].step[kA], reduced[0].step[kB]) >= 256;
}

// The offsets of `count` consecutive terms from a and from b.
SB_INLINE void list_terms(const Axes& reduced, int64_t begin, int64_t count, int64_t* from_a,
                          int64_t* from_b) {
  const Offsets& step = reduced[0].step;
  for_each_run(reduced, begin, begin + count, count, [&](const Offsets& at, int64_t run) {
    for (int64_t i = 0; i < run; ++i) {
      *from_a++ = at[kA] + i * step[kA];
      *from_b++ = at[kB] + i * step[kB];
    }
  });
}

// Whether so many lanes can be read, though not all are outputs. The others are ignored, and may
// hold anything, as long as they lie inside the operands.
SB_INLINE bool reads_inside(const Sums& sums, const Offsets& at, int64_t lanes) {
  for (int role : {kA, kB}) {
    if (at[role] + (lanes - 1) * sums.lane_step[role] > sums.last_start[role]) return false;
  }
  return true;
}

// Terms x * y, where kWide says that a product may not fit a double.
template <class X, class Y, bool kWide>
struct Terms {
  static constexpr bool kHasTierOne = !kWide;
  static constexpr bool kReadsTwo = !std::is_empty_v<Y>;

  static constexpr bool kIsContiguous = kStepsByOne<X> && kStepsByOne<Y>;

  X x;
  Y y;
  int x_role, y_role;
  bool absolute;  // the terms are |x|

  struct Factors {
    Doubles x, y;
  };

  SB_INLINE Factors read(int64_t x_at, int64_t y_at) const {
    const Doubles first = x(x_at);
    if constexpr (kReadsTwo) return {first, y(y_at)};
    static_cast<void>(y_at);
    return {first, first};
  }

  template <int kVectors>
  SB_INLINE void prefetch([[maybe_unused]] int64_t x_at) const {
    if constexpr (kStepsByOne<X>) samebits::prefetch<kVectors * kLanes>(x.data, x_at);
  }

  // Exact, unless kWide. It ignores `absolute`.
  SB_INLINE static Doubles term(Factors factors) {
    return std::is_same_v<Y, One> ? factors.x : factors.x * factors.y;
  }

  // Tier 1. Pass both results to `total`.
  SB_INLINE static void add(Factors factors, Doubles& sum, Doubles& size) {
    if constexpr (std::is_same_v<Y, One>) {
      sum += factors.x;
      size += abs(factors.x);
    } else if constexpr (std::is_same_v<Y, Itself>) {
      size = mul_add(factors.x, factors.x, size);
    } else {
      sum = mul_add(factors.x, factors.y, sum);
      size = mul_add(abs(factors.x), abs(factors.y), size);
    }
  }

  // Each term is exact and went through at most `depth` additions, so the sum is within
  // depth * u / (1 - depth * u) * the sum of |terms| (Higham). kSlackMargin covers the denominator.
  template <class V>
  SB_INLINE Compensated<V> total(V sum, V size, int64_t depth) const {
    return {absolute || std::is_same_v<Y, Itself> ? size : sum, V(0.0),
            size * V(static_cast<double>(depth) * kUnitRoundoff)};
  }

  // Tier 2.
  SB_INLINE Estimate start(Factors factors) const {
    Estimate estimate = Estimate::zero();
    if constexpr (std::is_same_v<Y, One>) {
      estimate.hi += absolute ? abs(factors.x) : factors.x;
    } else {
      add(factors, estimate);
    }
    return estimate;
  }

  SB_INLINE void add(Factors factors, Estimate& estimate) const {
    if constexpr (std::is_same_v<Y, One>) {
      estimate.add(absolute ? abs(factors.x) : factors.x);
    } else if constexpr (kWide) {
      estimate.add_product(factors.x, factors.y);
    } else {
      estimate.add(factors.x * factors.y);
    }
  }
};

// Calls visit(terms) with terms that read `count` lanes, `step` apart, whatever the dtypes.
template <class Visit>
void with_any_terms(const Sums& sums, const Offsets& step, int count, Visit visit) {
  const AnyLayout x{&sums.operands[kA], step[kA], count};
  if (sums.term == Term::value || sums.term == Term::magnitude) {
    return visit(Terms<AnyLayout, One, false>{x, {}, kA, kA, sums.term == Term::magnitude});
  }
  const int other = sums.term == Term::square ? kA : kB;
  const AnyLayout y{&sums.operands[other], step[other], count};
  if (sums.has_narrow_terms()) return visit(Terms<AnyLayout, AnyLayout, false>{x, y, kA, other, 0});
  visit(Terms<AnyLayout, AnyLayout, true>{x, y, kA, other, false});
}

// Calls visit(terms) with the fastest terms that read whole vectors, their lanes `step` apart.
template <class Visit>
void with_terms(const Sums& sums, const Offsets& step, Visit visit) {
  const bool is_product = sums.term == Term::product, absolute = sums.term == Term::magnitude;
  // The second factor is the one that lanes, or else outputs, have in common.
  const bool swaps = step[kA] == step[kB] ? sums.lane_step[kA] == 0 : step[kA] == 0;
  const int first = is_product && swaps ? kB : kA;
  const int second = is_product ? kA + kB - first : first;
  const Operand &a = sums.operands[first], &b = sums.operands[second];
  if (a.dtype == b.dtype && step[first] == 1 && step[second] <= 1) {
    return with_stored(a.dtype, [&](auto stored) {
      using S = decltype(stored);
      using X = Contiguous<S>;
      constexpr bool kWide = std::is_same_v<S, double>;
      const X x{a.as<S>()};
      if (sums.term == Term::square) return visit(Terms<X, Itself, kWide>{x, {}, kA, kA, false});
      if (!is_product) return visit(Terms<X, One, kWide>{x, {}, kA, kA, absolute});
      if (step[second] == 1) return visit(Terms<X, X, kWide>{x, {b.as<S>()}, first, second, false});
      visit(Terms<X, Repeated<S>, kWide>{x, {b.as<S>()}, first, second, false});
    });
  }
  if (a.dtype == Dtype::float32 && b.dtype == Dtype::float32) {
    using X = Strided<float>;
    const X x{a.as<float>(), step[first]}, y{b.as<float>(), step[second]};
    if (sums.term == Term::value || absolute) {
      return visit(Terms<X, One, false>{x, {}, kA, kA, absolute});
    }
    if (step[second] == 0) {
      return visit(Terms<X, Repeated<float>, false>{x, {y.data}, first, second, false});
    }
    return visit(Terms<X, X, false>{x, y, first, second, false});
  }
  with_any_terms(sums, step, kLanes, visit);
}

}  // namespace samebits
