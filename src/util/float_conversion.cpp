#include "util/float_conversion.hpp"

#include <cmath>

#include "util/fail.hpp"

namespace gpt2 {

void convert_to_half(std::span<const float> values, Half* out) {
  constexpr float kMinOverflow = 65520;  // Halfway from the largest float16, 65504, to 2^16.
  constexpr std::int32_t kMinNormalBits = std::bit_cast<std::int32_t>(0x1p-14F);
  constexpr std::int32_t kInfinityBits = 0x7F800000;
  // The loop is branch-free, so that it is vectorized. It needs no instruction beyond the baseline's.
  const auto select = [](bool condition, std::int32_t if_true, std::int32_t if_false) {
    return if_false ^ ((if_true ^ if_false) & -static_cast<std::int32_t>(condition));
  };
  std::int32_t overflow_count = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<std::int32_t>(values[i]);
    const std::int32_t magnitude = bits & INT32_MAX;
    // A normal number gets a new exponent bias and loses 13 bits. Adding 0.5 rounds a subnormal one to a multiple of
    // 2^-24.
    const std::int32_t normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const std::int32_t subnormal =
        std::bit_cast<std::int32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<std::int32_t>(0.5F);
    const std::int32_t half =
        select(magnitude > kInfinityBits, 0x7E00, select(magnitude < kMinNormalBits, subnormal, normal));
    out[i].bits = static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000));
    overflow_count += std::abs(values[i]) >= kMinOverflow ? 1 : 0;
  }
  if (overflow_count == 0) return;
  fail("the value {} overflows float16, whose maximum is 65504; use the dtype float32",
       *std::ranges::find_if(values, [](float value) { return std::abs(value) >= kMinOverflow; }));
}

}  // namespace gpt2
