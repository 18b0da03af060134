#pragma once

#include <cstdint>

namespace gpt2 {

/// Hashes `value` into `state` with the SplitMix64 finalizer.
constexpr std::uint64_t mix_hash(std::uint64_t state, std::uint64_t value) {
  std::uint64_t bits = state + (value + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace gpt2
