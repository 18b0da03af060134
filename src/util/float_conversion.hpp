#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "gpt2/array.hpp"

namespace gpt2 {

inline float half_to_float(std::uint32_t half) {
  // Shift the exponent and mantissa and rescale, which also handles subnormals.
  const std::uint32_t magnitude = (half & 0x7FFF) << 13;
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  const std::uint32_t special = magnitude >= 0x7C00U << 13 ? 0x7F800000 : 0;
  return std::bit_cast<float>(finite | special | (half & 0x8000) << 16);
}

/// Rounds each value to the nearest float16, with ties to even. NaN stays NaN. Throws if a value overflows.
void convert_to_half(std::span<const float> values, Half* out);

/// Converts little-endian "F32", "F16" or "BF16" values, from the start of `bytes` until `out` is full.
inline void convert_to_float(std::string_view dtype, std::string_view bytes, std::span<float> out) {
  const auto load_half = [bytes](std::size_t index) {
    std::uint16_t half = 0;
    std::memcpy(&half, bytes.data() + index * sizeof half, sizeof half);
    return std::uint32_t{half};
  };
  if (dtype == "F16") {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = half_to_float(load_half(i));
  } else if (dtype == "BF16") {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = std::bit_cast<float>(load_half(i) << 16);
  } else if (!out.empty()) {
    std::memcpy(out.data(), bytes.data(), out.size_bytes());
  }
}

}  // namespace gpt2
