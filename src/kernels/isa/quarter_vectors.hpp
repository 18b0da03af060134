#pragma once

// The vector type as four 128-bit quarters, using GCC vector extensions, which compile to SSE2 or NEON.

using Float4 = float __attribute__((vector_size(16)));
using Int4 = std::int32_t __attribute__((vector_size(16)));
using Unsigned4 = std::uint32_t __attribute__((vector_size(16)));

template <class Quarter>
struct Quarters {
  Quarter a, b, c, d;
};
using Vec = Quarters<Float4>;
using IntVec = Quarters<Unsigned4>;

template <class To, class From>
To bit_cast(From source) {
  return __builtin_bit_cast(To, source);
}

/// Applies `operation` to the matching quarters of its arguments.
template <class Operation, class... Vectors>
[[gnu::always_inline]] inline auto map_quarters(Operation operation, Vectors... v)
    -> Quarters<decltype(operation(v.a...))> {
  return {operation(v.a...), operation(v.b...), operation(v.c...), operation(v.d...)};
}

inline Float4 load_quarter(const void* source, std::size_t quarter) {
  Float4 value;
  __builtin_memcpy(&value, static_cast<const char*>(source) + quarter * sizeof value, sizeof value);
  return value;
}
inline void store_quarter(void* target, std::size_t quarter, Float4 value) {
  __builtin_memcpy(static_cast<char*>(target) + quarter * sizeof value, &value, sizeof value);
}
inline Vec load(const void* source) {
  return {load_quarter(source, 0), load_quarter(source, 1), load_quarter(source, 2), load_quarter(source, 3)};
}
inline void store(void* target, Vec v) {
  store_quarter(target, 0, v.a);
  store_quarter(target, 1, v.b);
  store_quarter(target, 2, v.c);
  store_quarter(target, 3, v.d);
}
inline Vec splat(float value) {
  const Float4 quarter = {value, value, value, value};
  return {quarter, quarter, quarter, quarter};
}
inline Vec operator+(Vec a, Vec b) {
  return map_quarters([](Float4 x, Float4 y) { return x + y; }, a, b);
}
inline Vec operator-(Vec a, Vec b) {
  return map_quarters([](Float4 x, Float4 y) { return x - y; }, a, b);
}
inline Vec operator*(Vec a, Vec b) {
  return map_quarters([](Float4 x, Float4 y) { return x * y; }, a, b);
}
inline Vec operator/(Vec a, Vec b) {
  return map_quarters([](Float4 x, Float4 y) { return x / y; }, a, b);
}
inline Vec sqrt(Vec v) {
  const auto root = [](float x) { return __builtin_sqrtf(x); };
  return map_quarters([&](Float4 x) { return Float4{root(x[0]), root(x[1]), root(x[2]), root(x[3])}; }, v);
}
inline Vec select_if_less(Vec a, Vec b, Vec if_true, Vec if_false) {
  return map_quarters([](Float4 x, Float4 y, Float4 p, Float4 q) { return x < y ? p : q; }, a, b, if_true, if_false);
}
inline Vec max(Vec a, Vec b) { return select_if_less(b, a, a, b); }
inline Vec min(Vec a, Vec b) { return select_if_less(a, b, a, b); }
inline float get_first_lane(Vec v) { return v.a[0]; }

template <int Distance>
Vec swap_lanes(Vec v) {
  if constexpr (Distance == 8) return {v.c, v.d, v.a, v.b};
  if constexpr (Distance == 4) return {v.b, v.a, v.d, v.c};
  return map_quarters(
      [](Float4 x) {
        return Float4{x[Distance & 3], x[(1 ^ Distance) & 3], x[(2 ^ Distance) & 3], x[(3 ^ Distance) & 3]};
      },
      v);
}

inline void transpose_16x16(const unsigned char* const* rows, std::size_t offset, float* target, std::size_t stride) {
  for (std::size_t row_block = 0; row_block < 4; ++row_block) {
    for (std::size_t column_block = 0; column_block < 4; ++column_block) {
      const auto row = [&](std::size_t r) { return load_quarter(rows[4 * row_block + r] + offset, column_block); };
      const auto low = [](Float4 x, Float4 y) -> Float4 { return __builtin_shufflevector(x, y, 0, 4, 1, 5); };
      const auto high = [](Float4 x, Float4 y) -> Float4 { return __builtin_shufflevector(x, y, 2, 6, 3, 7); };
      const Vec interleaved = {low(row(0), row(2)), low(row(1), row(3)), high(row(0), row(2)), high(row(1), row(3))};
      float* target_block = target + 4 * column_block * stride;
      store_quarter(target_block, row_block, low(interleaved.a, interleaved.b));
      store_quarter(target_block + stride, row_block, high(interleaved.a, interleaved.b));
      store_quarter(target_block + 2 * stride, row_block, low(interleaved.c, interleaved.d));
      store_quarter(target_block + 3 * stride, row_block, high(interleaved.c, interleaved.d));
    }
  }
}

inline IntVec as_ints(Vec v) {
  return map_quarters([](Float4 x) { return bit_cast<Unsigned4>(x); }, v);
}
inline Vec as_floats(IntVec v) {
  return map_quarters([](Unsigned4 x) { return bit_cast<Float4>(x); }, v);
}
inline IntVec splat_ints(std::int32_t value) {
  const auto quarter = bit_cast<Unsigned4>(Int4{value, value, value, value});
  return {quarter, quarter, quarter, quarter};
}
inline IntVec round_to_ints(Vec v) {
  // Adding 1.5 * 2^23 pushes the fraction out of the mantissa and leaves the nearest integer in the low bits.
  return map_quarters([](Unsigned4 x) { return x - 0x4B400000U; }, as_ints(v + splat(0x1.8p23F)));
}
inline Vec to_floats(IntVec v) {
  return map_quarters([](Unsigned4 x) { return __builtin_convertvector(bit_cast<Int4>(x), Float4); }, v);
}
inline IntVec operator&(IntVec a, IntVec b) {
  return map_quarters([](Unsigned4 x, Unsigned4 y) { return x & y; }, a, b);
}
inline IntVec operator|(IntVec a, IntVec b) {
  return map_quarters([](Unsigned4 x, Unsigned4 y) { return x | y; }, a, b);
}
inline IntVec operator<<(IntVec v, int bits) {
  return map_quarters([bits](Unsigned4 x) { return x << bits; }, v);
}
inline IntVec operator>>(IntVec v, int bits) {
  return map_quarters([bits](Unsigned4 x) { return x >> bits; }, v);
}
inline IntVec operator^(IntVec a, IntVec b) {
  return map_quarters([](Unsigned4 x, Unsigned4 y) { return x ^ y; }, a, b);
}

template <class Narrow>
void store_as(void* target, IntVec v) {
  std::int32_t lanes[kLanes];
  store(lanes, as_floats(v));
  Narrow narrow[kLanes];
  for (std::size_t lane = 0; lane < kLanes; ++lane) narrow[lane] = static_cast<Narrow>(lanes[lane]);
  __builtin_memcpy(target, narrow, sizeof narrow);
}
inline void store_i16(void* target, IntVec v) { store_as<std::int16_t>(target, v); }
inline void store_i8(void* target, IntVec v) { store_as<std::int8_t>(target, v); }
