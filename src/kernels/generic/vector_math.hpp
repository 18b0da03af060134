#pragma once

constexpr float kInfinity = __builtin_inff();
constexpr float kMinScale = 1e-20F;  // Avoids division by 0 for an all-zero group.

constexpr std::size_t min(std::size_t a, std::size_t b) { return a < b ? a : b; }
constexpr std::size_t ceil_div(std::size_t count, std::size_t size) { return (count + size - 1) / size; }

inline Vec zero() { return splat(0); }
inline Vec abs(Vec a) { return as_floats(as_ints(a) & splat_ints(INT32_MAX)); }

/// Loads the vector at `offset` of a row of `count` values, with `padding` in the lanes past its end.
inline Vec load_padded(const float* values, std::size_t offset, std::size_t count, float padding) {
  if (offset + kLanes <= count) [[likely]] {
    return load(values + offset);
  }
  static constexpr float kLaneIndices[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return select_if_less(load(kLaneIndices), splat(static_cast<float>(count - offset)), load(values + offset),
                        splat(padding));
}

template <class Combine>
float reduce_lanes(Vec a, Combine combine) {
  a = combine(a, swap_lanes<8>(a));
  a = combine(a, swap_lanes<4>(a));
  a = combine(a, swap_lanes<2>(a));
  return get_first_lane(combine(a, swap_lanes<1>(a)));
}
inline float reduce_sum(Vec a) {
  return reduce_lanes(a, [](Vec x, Vec y) { return x + y; });
}
inline float reduce_max(Vec a) {
  return reduce_lanes(a, [](Vec x, Vec y) { return max(x, y); });
}

/// e^x to about 1 ULP. `x` is clamped to [-70, 70], which keeps slow subnormals out of later sums. Propagates NaN.
inline Vec exp(Vec x) {
  x = min(splat(70), max(splat(-70), x));
  // x = n ln 2 + r. The magic number rounds n, and leaves n + 127 in the low bits: the exponent field of 2^n.
  const Vec magic = splat(0x1.8p23F + 127);
  const Vec shifted = fma(x, splat(1.44269504F), magic);
  const Vec n = shifted - magic;
  const Vec r = fma(n, splat(-0x1.7f7d1cp-20F), fma(n, splat(-0x1.62e4p-1F), x));  // ln 2 in two parts
  Vec series = splat(1.0F / 5040);
  series = fma(series, r, splat(1.0F / 720));
  series = fma(series, r, splat(1.0F / 120));
  series = fma(series, r, splat(1.0F / 24));
  series = fma(series, r, splat(1.0F / 6));
  series = fma(series, r, splat(0.5F));
  series = fma(series, r, splat(1));
  return fma(series, r, splat(1)) * as_floats(as_ints(shifted) << 23);
}
