#pragma once

// Shortest round-trip formatting of floats, with the bytes of fmt's "{}". Every integer here is at most 2^24, so it is
// computed exactly in a float. tests/kernels/format_floats_test.cpp can compare all 2^32 values with fmt.

#include "kernels/generic/tiles.hpp"

/// Returns a * b, rounded to the nearest integer (ties to even). It must be below 2^22.
inline Vec round_product(Vec a, Vec b) { return fma(a, b, splat(0x1.8p23F)) - splat(0x1.8p23F); }

/// Returns the quotient of an integer below 10^4 and `divisor`.
inline Vec divide_integer(Vec dividend, float divisor) {
  return round_product(dividend - splat((divisor - 1) / 2), splat(1 / divisor));
}

/// Returns the four digits of an integer below 10^4, one per byte, with the most significant in the lowest byte.
inline IntVec spread_digits(Vec number) {
  const auto spread_pair = [](Vec pair) {  // tens + 256 * (pair - 10 * tens)
    return round_to_ints(fma(divide_integer(pair, 10), splat(1 - 2560), pair * splat(256)));
  };
  const Vec hundreds = divide_integer(number, 100);
  return spread_pair(hundreds) | spread_pair(fma(hundreds, splat(-100), number)) << 16;
}

/// Returns the number of bytes up to the last nonzero digit, which the float's exponent gives, or -15 if there is none.
inline Vec count_significant_digits(IntVec digits) {
  return to_floats(as_ints(to_floats(digits) * splat(2)) >> 26) - splat(15);
}

/// The decimal (`leading` + `last_digit` / 10) / `scale`, where `scale` is 10^`decimal_count`.
struct Decimals {
  Vec leading;
  Vec last_digit;
  Vec scale;
  Vec decimal_count;
};

/// Scales `magnitude` so that one ULP is from 0.1 to 1. Its rounding interval then holds at most one integer, which is
/// the shortest form, and otherwise the nearest multiple of 0.1, as in Giulietti's Schubfach algorithm.
inline Decimals find_shortest_decimals(Vec magnitude, Vec ulp) {
  Vec scale = splat(1e3F);
  Vec decimal_count = splat(3);
  const auto try_factor = [&](float factor, float digit_count) {
    const Vec larger = scale * splat(factor);
    decimal_count = select_if_less(ulp * larger, splat(1), decimal_count + splat(digit_count), decimal_count);
    scale = select_if_less(ulp * larger, splat(1), larger, scale);
  };
  try_factor(1e4F, 4);
  try_factor(1e2F, 2);
  try_factor(1e1F, 1);

  const Vec scaled = magnitude * scale;  // From 2^23 on, it is an integer already.
  const Vec nearest = select_if_less(scaled, splat(0x1p23F), scaled + splat(0x1p23F) - splat(0x1p23F), scaled);
  const Vec fraction = fma(magnitude, scale, zero() - nearest);  // From -0.75 to 0.75.
  const Vec carry = round_product(fraction, splat(1));
  const Vec tenths = select_if_less(abs(fraction - carry), ulp * scale * splat(0.5F), carry * splat(10),
                                    round_product(fraction, splat(10)));
  const Vec borrow = divide_integer(tenths, 10);
  return {nearest + borrow, fma(borrow, splat(-10), tenths), scale, decimal_count};
}

/// One value's digits, and the parts of them that make up its text.
struct FloatText {
  char digits[16];  // "0000", the 8 leading digits, and the last digit.
  std::uint32_t sign_length;
  std::uint32_t point;  // The index in `digits` of the first decimal.
  std::uint32_t integer_length;
  std::uint32_t length;  // Without the sign. 0 if the value is out of range.
  std::uint32_t padding[kLanes - 8];
};

/// Handles zero and the magnitudes from 2^-13 to 2^13, whose `scale` is exact and whose text has no exponent.
inline void prepare_texts(Vec values, FloatText* texts) {
  const Vec in_range = select_if_less(abs(values), splat(0x1p-13F), zero(),
                                      select_if_less(abs(values), splat(0x1p13F), splat(1), zero()));
  const Vec magnitude = select_if_less(zero(), in_range, abs(values), zero());
  const Vec ulp = as_floats(as_ints(magnitude) & splat_ints(0x7F800000)) * splat(0x1p-23F);
  const auto [leading, last_digit, scale, decimal_count] = find_shortest_decimals(magnitude, ulp);

  Vec high = round_product(leading, splat(1e-4F));
  high = select_if_less(leading, high * splat(1e4F), high - splat(1), high);
  const IntVec high_digits = spread_digits(high);
  const IntVec low_digits = spread_digits(fma(high, splat(-1e4F), leading));
  const Vec digit_count =
      select_if_less(zero(), last_digit, splat(9),
                     max(count_significant_digits(high_digits), count_significant_digits(low_digits) + splat(4)));
  const Vec fraction_length = digit_count + decimal_count - splat(8);
  Vec integer_length = splat(1);
  constexpr float kPowers[] = {1e1F, 1e2F, 1e3F};
  for (const float power : kPowers)
    integer_length = select_if_less(leading, scale * splat(power), integer_length, integer_length + splat(1));
  const Vec length = integer_length + select_if_less(zero(), fraction_length, fraction_length + splat(1), zero());

  const IntVec zeros = splat_ints(0x30303030);
  const IntVec fields[] = {zeros,
                           high_digits | zeros,
                           low_digits | zeros,
                           round_to_ints(last_digit) | zeros,
                           as_ints(values) >> 31,
                           round_to_ints(splat(12) - decimal_count),
                           round_to_ints(integer_length),
                           round_to_ints(select_if_less(abs(values), splat(0x1p-149F), length, length * in_range))};
  alignas(kCacheLineBytes) unsigned char columns[8][kCacheLineBytes];
  const unsigned char* rows[kLanes];
  unroll_loop<8>([&](std::size_t i) { store(columns[i], as_floats(fields[i])); });
  unroll_loop<kLanes>([&](std::size_t i) { rows[i] = columns[i % 8]; });
  transpose_16x16(rows, 0, reinterpret_cast<float*>(texts), kLanes);
}

[[gnu::flatten]] inline char* format_floats(const float* values, std::size_t count, char* out,
                                            char* (*format_one)(char*, float)) {
  for (std::size_t first = 0; first < count; first += kLanes) {
    alignas(kCacheLineBytes) FloatText texts[kLanes];
    float tail[kLanes] = {};  // `values` has no padding.
    if (count - first < kLanes) __builtin_memcpy(tail, values + first, (count - first) * sizeof(float));
    prepare_texts(load(count - first < kLanes ? tail : values + first), texts);
    for (std::size_t lane = 0; lane < min(kLanes, count - first); ++lane) {
      const FloatText& text = texts[lane];
      if (!kHasFma || text.length == 0) [[unlikely]] {
        out = format_one(out, values[first + lane]);
      } else {
        const char* decimals = reinterpret_cast<const char*>(&text) + text.point;
        const std::size_t integer_length = text.integer_length;
        const std::size_t length = text.length;
        *out = '-';
        out += text.sign_length;
        __builtin_memcpy(out, decimals - integer_length, 4);
        out[integer_length] = '.';
        __builtin_memcpy(out + integer_length + 1, decimals, 16);
        out += length;
      }
      *out++ = ',';
    }
  }
  return out;
}
