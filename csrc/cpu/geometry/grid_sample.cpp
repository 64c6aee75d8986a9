#include "cpu/geometry/grid_sample.h"

#include <algorithm>
#include <atomic>

#include "arithmetic/finish.h"
#include "arithmetic/remainder.h"
#include "arithmetic/steps.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sums/access.h"

namespace samebits {
namespace {

using Sum = Compensated<Doubles>;

constexpr int kMostDims = 3, kMostTaps = 16;
constexpr int kVectors = 8,
              kBlock = kVectors * kLanes;  // points that go through a channel together
constexpr int64_t kGrain = 1 << 12;        // results
constexpr double kFarthest = 0x1p50, kUnit = 0x1p40;

SB_INLINE const float* floats_of(const View& view) {
  return reinterpret_cast<const float*>(view.data);
}

SB_INLINE Doubles clamped(Doubles x, double low, double high) {
  return min(max(x, Doubles(low)), Doubles(high));
}

// The coordinate after the padding rule. `slope` gets its derivative.
SB_INLINE Doubles confined(Doubles x, double size, const Sampling& sampling, Doubles& slope) {
  slope = 1.0;
  if (sampling.padding == Padding::zeros) return x;
  if (sampling.padding == Padding::reflection) {
    const double low = sampling.aligned ? 0 : -0.5, span = sampling.aligned ? size - 1 : size;
    Doubles rest = span > 0 ? abs(x - low) : Doubles(0.0);
    if (span > 0 && any(rest >= 2 * span)) {
      rest = lane_by_lane([span](double y) { return exact_remainder(y, 2 * span); }, rest);
    }
    slope = select((x < low) ^ (rest >= span), Doubles(-1.0), slope);
    x = select(rest >= span, 2 * span - rest, rest) + low;
  }
  slope = select((x > 0.0) & (x < size - 1), slope, Doubles(0.0));
  return clamped(x, 0, size - 1);
}

// One tap along one dimension.
struct AxisTap {
  Doubles position, weight, slope;
};

// Returns the number of taps.
SB_INLINE int axis_taps(Doubles g, double size, const Sampling& sampling, AxisTap* taps) {
  const double rate = (size - sampling.aligned) * 0.5;
  g = clamped(select(g == g, g, Doubles(-1.0)), -kFarthest, kFarthest);
  Doubles x = clamped(g * rate + (size - 1) * 0.5, -kFarthest, kFarthest), turn;
  const Doubles zero = 0.0;
  if (sampling.interpolation == Interpolation::cubic) {
    for (int tap = 0; tap < 4; ++tap) {
      const Doubles position = floor_of<double>(x) + (tap - 1.0), t = abs(x - position);
      const Doubles weight =
          select(t < 1.0, (t - 1.0) * ((1.25 * t - 1.0) * t - 1.0),
                 select(t < 2.0, -0.75 * (t - 1.0) * (t - 2.0) * (t - 2.0), zero));
      const Doubles slope = select(t < 1.0, (3.75 * t - 4.5) * t,
                                   select(t < 2.0, -0.75 * (t - 2.0) * (3.0 * t - 4.0), zero));
      taps[tap] = {confined(position, size, sampling, turn), weight,
                   select(x < position, -slope, slope) * rate};
    }
    return 4;
  }
  x = confined(x, size, sampling, turn);
  if (sampling.interpolation == Interpolation::nearest) {
    taps[0] = {nearest_integer<double>(x), 1.0, 0.0};
    return 1;
  }
  for (int tap = 0; tap < 2; ++tap) {
    const Doubles position = floor_of<double>(x) + static_cast<double>(tap);
    taps[tap] = {position, max(1.0 - abs(x - position), zero), (2.0 * tap - 1) * turn * rate};
  }
  return 2;
}

// The neighbours of a vector of points. One outside has the offset 0.
struct Taps {
  int count;
  Words64 offsets[kMostTaps];
  Doubles::Mask inside[kMostTaps];
  Doubles weights[kMostTaps], slopes[kMostDims][kMostTaps];  // not rounded yet

  // Lanes past the last point repeat it.
  template <bool kSlopes>
  void find(const Sampling& sampling, int64_t sample, int64_t first, const int64_t* strides) {
    const View& points = sampling.points;
    const int dims = sampling.x.ndim - 2;
    Doubles places[kMostTaps];
    count = 1, places[0] = 0.0, weights[0] = 1.0, inside[0] = -1;
    for (int d = 0; d < dims; ++d) {
      const float* from =
          floats_of(points) + sample * points.strides[0] + (dims - 1 - d) * points.strides[2];
      const Doubles g = make_doubles([&](int lane) SB_LAMBDA {
        return double{from[std::min(first + lane, points.sizes[1] - 1) * points.strides[1]]};
      });
      const auto size = static_cast<double>(sampling.x.sizes[2 + d]);
      AxisTap axis[4];
      const int taps = axis_taps(g, size, sampling, axis);
      for (int old = count - 1; old >= 0; --old) {
        for (int tap = taps - 1, k = old * taps + tap; tap >= 0; --tap, --k) {
          const auto [position, weight, slope] = axis[tap];
          if constexpr (kSlopes) {
            for (int earlier = 0; earlier < d; ++earlier) {
              slopes[earlier][k] = slopes[earlier][old] * weight;
            }
            slopes[d][k] = weights[old] * slope;
          }
          weights[k] = weights[old] * weight;
          inside[k] = inside[old] & (position >= 0.0) & (position < size);
          places[k] = places[old] + position * static_cast<double>(strides[d]);
        }
      }
      count *= taps;
    }
    for (int k = 0; k < count; ++k) {
      offsets[k] = to_bits(select(inside[k], places[k], Doubles(0.0)) + 0x1p52) ^ to_bits(0x1p52);
    }
  }

  SB_INLINE Doubles read(const float* plane, int k) const {
    return widen(gathered(plane, offsets[k], std::make_index_sequence<kLanes>()));
  }

 private:
  template <size_t... kLane>
  SB_INLINE static HalfOfFloats gathered(const float* plane, const Words64& at,
                                         std::index_sequence<kLane...>) {
    return HalfOfFloats::of(HalfOfFloats::Raw{plane[at[kLane]]...});
  }
};

// Tier 2. Products of floats cannot overflow, so a sum that is not finite is the result.
SB_INLINE bool round_sum(const Finish& finish, const Sum& sum, Doubles divisor, Doubles& result) {
  const auto decided = round_carefully(finish, sum, Doubles(0.0), divisor, result);
  result = select(is_finite(sum.hi), result, sum.hi);
  return all(decided | !is_finite(sum.hi));
}

// The sum of value(k) * weights[k] over the divisor. A zero weight gives no term.
template <bool kDivides, class Value>
SB_INLINE bool weighted_sum(Value value, const Doubles* weights, int count, Doubles divisor,
                            Doubles& result) {
  constexpr Finish finish = {1, 0, kDivides, false, Dtype::float32};
  // Each term is exact, and goes through at most `count` additions: see Terms::total. An absent
  // one is zero or NaN, and a NaN is never decided.
  Doubles sum = 0.0, size = 0.0;
  for (int k = 0; k < count; ++k) {
    const Doubles term = value(k) * weights[k];
    sum += term, size += abs(term);
  }
  const Sum rough = {sum, 0.0, size * (count * kUnitRoundoff)};
  if (all(round_roughly(finish, rough, Doubles(0.0), divisor, result))) return true;
  Sum careful = Sum::zero();
  for (int k = 0; k < count; ++k) {
    careful.add(select(weights[k] != 0.0, value(k) * weights[k], Doubles(0.0)));
  }
  return round_sum(finish, careful, divisor, result);
}

SB_INLINE void store_lanes(float* to, int64_t step, int64_t count, Doubles x) {
  if (step == 1 && count >= kLanes) return store_doubles(to, x);
  for (int lane = 0; lane < std::min<int64_t>(count, kLanes); ++lane) {
    to[lane * step] = static_cast<float>(x[lane]);
  }
}

// Calls visit(sample, first point, vectors, room for their taps), and tells whether all gave true.
template <class Visit>
bool for_each_block(const Sampling& sampling, Visit visit) {
  const int64_t points = sampling.points.sizes[1], blocks = ceil_div(points, kBlock);
  std::atomic<bool> decided{true};
  const int64_t grain = kGrain / (kBlock * sampling.x.sizes[1]);
  parallel_ranges(sampling.x.sizes[0] * blocks, grain, [&](int64_t begin, int64_t end) {
    const Scratch<Taps> taps(kVectors);
    for (int64_t job = begin; job < end && decided.load(std::memory_order_relaxed); ++job) {
      if (job % 256 == 255) check_interrupt();
      const int64_t first = job % blocks * kBlock;
      const auto vectors =
          static_cast<int>(std::min<int64_t>(ceil_div(points - first, kLanes), kVectors));
      if (!visit(job / blocks, first, vectors, taps.data())) decided = false;
    }
  });
  return decided;
}

SB_INLINE const float* plane_of(const View& view, int64_t sample, int64_t channel) {
  return floats_of(view) + sample * view.strides[0] + channel * view.strides[1];
}

}  // namespace

bool sample_grid(const Sampling& sampling, float* out) {
  const View& x = sampling.x;
  const int64_t channels = x.sizes[1], points = sampling.points.sizes[1];
  return for_each_block(sampling, [&](int64_t sample, int64_t first, int vectors, Taps* all_taps) {
    Doubles totals[kVectors];
    for (int v = 0; v < vectors; ++v) {
      Taps& taps = all_taps[v];
      taps.find<false>(sampling, sample, first + v * kLanes, x.strides + 2);
      totals[v] = 0.0;
      for (int k = 0; k < taps.count; ++k) {
        const Doubles whole = nearest_integer<double>(round_to_float32(taps.weights[k] * kUnit));
        totals[v] += whole;
        taps.weights[k] = select(taps.inside[k], whole, Doubles(0.0));
      }
    }
    for (int64_t c = 0; c < channels; ++c) {
      const float* plane = plane_of(x, sample, c);
      for (int v = 0; v < vectors; ++v) {
        const Taps& taps = all_taps[v];
        const int64_t point = first + v * kLanes;
        float* const to = out + (sample * channels + c) * points + point;
        if (taps.count == 1) {
          for (int lane = 0; lane < std::min<int64_t>(kLanes, points - point); ++lane) {
            to[lane] = taps.inside[0][lane] ? plane[taps.offsets[0][lane]] : 0;
          }
          continue;
        }
        Doubles result;
        const auto value = [&](int k) SB_LAMBDA { return taps.read(plane, k); };
        if (!weighted_sum<true>(value, taps.weights, taps.count, totals[v], result)) return false;
        store_lanes(to, 1, points - point, result);
      }
    }
    return true;
  });
}

bool grid_gradient(const Sampling& sampling, const View& grad, float* out) {
  const View& x = sampling.x;
  const int64_t points = sampling.points.sizes[1];
  const int dims = x.ndim - 2;
  return for_each_block(sampling, [&](int64_t sample, int64_t first, int vectors, Taps* all_taps) {
    Sum sums[kVectors][kMostDims];
    for (int v = 0; v < vectors; ++v) {
      Taps& taps = all_taps[v];
      taps.find<true>(sampling, sample, first + v * kLanes, x.strides + 2);
      for (int d = 0; d < dims; ++d) {
        sums[v][d] = Sum::zero();
        for (int k = 0; k < taps.count; ++k) {
          Doubles& factor = taps.slopes[d][k];
          factor = select(taps.inside[k], round_to_float32(factor), Doubles(0.0));
        }
      }
    }
    for (int64_t c = 0; c < x.sizes[1]; ++c) {
      const float *plane = plane_of(x, sample, c), *upstream = plane_of(grad, sample, c);
      for (int v = 0; v < vectors; ++v) {
        const Taps& taps = all_taps[v];
        Doubles values[kMostTaps], slope;
        for (int k = 0; k < taps.count; ++k) values[k] = taps.read(plane, k);
        const Doubles g = make_doubles([&](int lane) SB_LAMBDA {
          return double{
              upstream[std::min(first + v * kLanes + lane, points - 1) * grad.strides[2]]};
        });
        for (int d = 0; d < dims; ++d) {
          const auto value = [&](int k) SB_LAMBDA { return values[k]; };
          if (!weighted_sum<false>(value, taps.slopes[d], taps.count, 1.0, slope)) return false;
          sums[v][d].add(g * slope);
        }
      }
    }
    for (int v = 0; v < vectors; ++v) {
      const int64_t point = first + v * kLanes;
      for (int d = 0; d < dims; ++d) {
        Doubles result;
        if (!round_sum(Finish{}, sums[v][d], 1.0, result)) return false;
        store_lanes(out + (sample * points + point) * dims + dims - 1 - d, dims, points - point,
                    result);
      }
    }
    return true;
  });
}

// Vectors run across channels, and a task takes up to kGroup of them through all points.
bool input_gradient(const Sampling& sampling, const View& grad, float* out) {
  constexpr int64_t kGroup = 4, kCachedSums = 1 << 13;
  const View& x = sampling.x;
  const int64_t channels = x.sizes[1], points = sampling.points.sizes[1];
  int64_t strides[kMostDims], area = 1;
  for (int d = x.ndim - 3; d >= 0; area *= x.sizes[2 + d--]) strides[d] = area;
  const int64_t group =
      std::clamp<int64_t>(kCachedSums / area, 1, std::min(kGroup, ceil_div(channels, kLanes)));
  const int64_t groups = ceil_div(channels, group * kLanes);
  const Operand upstream = {grad.data, Dtype::float32};
  std::atomic<bool> decided{true};
  parallel_ranges(x.sizes[0] * groups, kGrain / points, [&](int64_t begin, int64_t end) {
    const Scratch<Sum> sums(area * group);
    Taps taps;
    for (int64_t job = begin; job < end; ++job) {
      const int64_t sample = job / groups, channel = job % groups * group * kLanes;
      const int64_t vectors = std::min(group, ceil_div(channels - channel, kLanes));
      const auto lanes = [&](int64_t v) {
        return static_cast<int>(std::min<int64_t>(kLanes, channels - channel - v * kLanes));
      };
      std::fill_n(sums.data(), area * group, Sum::zero());
      for (int64_t first = 0; first < points; first += kLanes) {
        if (first % 4096 == 0) check_interrupt();
        taps.find<false>(sampling, sample, first, strides);
        for (int k = 0; k < taps.count; ++k) {
          taps.weights[k] = select(taps.inside[k], round_to_float32(taps.weights[k]), Doubles(0.0));
        }
        for (int lane = 0; lane < std::min<int64_t>(kLanes, points - first); ++lane) {
          const int64_t at = sample * grad.strides[0] + (first + lane) * grad.strides[2];
          for (int64_t v = 0; v < vectors; ++v) {
            const Doubles g = upstream.load(at + (channel + v * kLanes) * grad.strides[1],
                                            grad.strides[1], lanes(v));
            for (int k = 0; k < taps.count; ++k) {
              const double weight = taps.weights[k][lane];
              if (weight != 0) sums[taps.offsets[k][lane] * group + v].add(g * weight);
            }
          }
        }
      }
      for (int64_t v = 0; v < vectors; ++v) {
        float* const to = out + (sample * channels + channel + v * kLanes) * area;
        for (int64_t place = 0; place < area; ++place) {
          Doubles result;
          if (!round_sum(Finish{}, sums[place * group + v], 1.0, result)) decided = false;
          store_lanes(to + place, area, lanes(v), result);
        }
      }
    }
  });
  return decided;
}

}  // namespace samebits
