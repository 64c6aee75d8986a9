#include "cpu/elements.h"

#include <algorithm>
#include <type_traits>

#include "arithmetic/conversion.h"
#include "arithmetic/half.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

using Halves = Vec<uint16_t, Floats::size>;

template <class To, class From, class Convert>
SB_INLINE void copy(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count,
                    Convert convert) {
  if (to_stride == 1 && from_stride == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, count ? convert(*from) : To{});
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = convert(from[i * from_stride]);
  }
}

// Calls `visit` with a value of the C++ type that stores a dtype other than the 16-bit floats.
template <class Visit>
SB_INLINE void with_storage(Dtype dtype, Visit visit) {
  switch (dtype) {
    case Dtype::float32: return visit(float{});
    case Dtype::float64: return visit(double{});
    case Dtype::int8: return visit(int8_t{});
    case Dtype::uint16: return visit(uint16_t{});
    case Dtype::int16: return visit(int16_t{});
    case Dtype::uint32: return visit(uint32_t{});
    case Dtype::int32: return visit(int32_t{});
    case Dtype::uint64: return visit(uint64_t{});
    case Dtype::int64: return visit(int64_t{});
    default: return visit(uint8_t{});
  }
}

template <class T, class Decode>
void read_halves(T* to, const uint16_t* from, int64_t stride, int64_t count, Decode decode) {
  int64_t i = 0;
  for (; stride == 1 && i + Floats::size <= count; i += Floats::size) {
    float values[Floats::size];
    decode(convert<uint32_t>(Halves::load(from + i))).store(values);
    std::copy_n(values, Floats::size, to + i);
  }
  for (; i < count; ++i) to[i] = decode(uint32_t{from[i * stride]});
}

// A double is first rounded straight to the dtype, so that its way through float is exact.
template <class T, class Encode>
void write_halves(uint16_t* to, Dtype dtype, int64_t stride, const T* from, int64_t count,
                  Encode encode) {
  constexpr bool kWide = std::is_same_v<T, double>;
  int64_t i = 0;
  for (; stride == 1 && i + Floats::size <= count; i += Floats::size) {
    float values[Floats::size];
    if constexpr (kWide) {
      for (int j = 0; j < Floats::size; j += Doubles::size) {
        store_doubles(values + j, round_to(Doubles::load(from + i + j), dtype));
      }
    } else {
      std::copy_n(from + i, Floats::size, values);
    }
    convert<uint16_t>(encode(Floats::load(values))).store(to + i);
  }
  for (; i < count; ++i) {
    const float value = static_cast<float>(kWide ? round_to<double>(from[i], dtype) : from[i]);
    to[i * stride] = static_cast<uint16_t>(encode(value));
  }
}

}  // namespace

template <class T>
void read_elements(T* to, const char* from, Dtype dtype, int64_t stride, int64_t count) {
  const auto* halves = reinterpret_cast<const uint16_t*>(from);
  if (dtype == Dtype::bfloat16) {
    read_halves(to, halves, stride, count, [](auto bits) { return decode_bfloat16(bits); });
  } else if (dtype == Dtype::float16) {
    read_halves(to, halves, stride, count, [](auto bits) { return decode_float16(bits); });
  } else if (dtype == Dtype::boolean) {
    copy(to, 1, from, stride, count, [](char x) { return static_cast<T>(x != 0); });
  } else {
    with_storage(dtype, [&](auto zero) {
      copy(to, 1, reinterpret_cast<const decltype(zero)*>(from), stride, count,
           [](auto x) { return nearest_float<T>(x); });
    });
  }
}

template <class T>
void write_elements(char* to, Dtype dtype, int64_t stride, const T* from, int64_t count) {
  auto* halves = reinterpret_cast<uint16_t*>(to);
  if (dtype == Dtype::bfloat16) {
    write_halves(halves, dtype, stride, from, count, [](auto x) { return encode_bfloat16(x); });
  } else if (dtype == Dtype::float16) {
    write_halves(halves, dtype, stride, from, count, [](auto x) { return encode_float16(x); });
  } else if (dtype == Dtype::boolean) {
    copy(to, stride, from, 1, count, [](T x) { return static_cast<char>(x != 0); });
  } else {
    with_storage(dtype, [&](auto zero) {
      using Stored = decltype(zero);
      copy(reinterpret_cast<Stored*>(to), stride, from, 1, count,
           [](T x) { return saturate<Stored>(x); });
    });
  }
}

template void read_elements(float*, const char*, Dtype, int64_t, int64_t);
template void read_elements(double*, const char*, Dtype, int64_t, int64_t);
template void write_elements(char*, Dtype, int64_t, const float*, int64_t);
template void write_elements(char*, Dtype, int64_t, const double*, int64_t);

}  // namespace samebits
