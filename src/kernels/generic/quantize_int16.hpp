#pragma once

// Quantization to int16. A group is scaled until its absolute maximum reaches 32,767 or its L2 norm reaches 46,300.
// Rounding 256 values adds at most 8 to the norm. By Cauchy-Schwarz, a dot product is then below 46,309^2 < 2^31, so no
// finite input can overflow an int32 accumulator.

#include "kernels/generic/vector_math.hpp"

constexpr float kMaxInt16 = 32767;
constexpr float kMaxL2Norm = 46300;

/// Returns the multiplier for a group that was divided by its absolute maximum, which keeps `square_sum` from
/// overflowing. Returns NaN if a value was not finite.
inline Vec compute_i16_gain(Vec square_sum) { return min(splat(kMaxInt16 - 1), splat(kMaxL2Norm) / sqrt(square_sum)); }

inline void quantize_activations_i16(const float* in, std::size_t count, QuantizedGroup* out) {
  Vec lane_absmax = splat(kMinScale);
  for (std::size_t i = 0; i < count; i += kLanes) lane_absmax = max(lane_absmax, abs(load_padded(in, i, count, 0)));
  const float absmax = reduce_max(lane_absmax);
  const auto load_normalized = [&, inverse = splat(1 / absmax)](std::size_t i) {
    return load_padded(in, i, count, 0) * inverse;
  };
  Vec square_sum = zero();
  for (std::size_t i = 0; i < count; i += kLanes) square_sum = fma(load_normalized(i), load_normalized(i), square_sum);

  const Vec gain = compute_i16_gain(splat(reduce_sum(square_sum)));
  for (std::size_t i = 0; i < ceil_div(count, kQuantAlignment) * kQuantAlignment; i += kLanes)
    store_i16(out->bytes + 2 * i, round_to_ints(i < count ? load_normalized(i) * gain : zero()));
  out->scale = absmax / get_first_lane(gain);
}

/// Each column takes four bytes of a cache line, for two consecutive inputs.
inline void quantize_weights_i16(float* block, std::size_t depth, unsigned char* out) {
  Vec absmax = splat(kMinScale);
  for (std::size_t k = 0; k < depth; ++k) absmax = max(absmax, abs(load(block + k * kBlockColumns)));
  const auto load_normalized = [&, inverse = splat(1) / absmax](std::size_t k) {
    return load(block + k * kBlockColumns) * inverse;
  };
  Vec even = zero();
  Vec odd = zero();
  for (std::size_t k = 0; k < depth; k += 2) {
    even = fma(load_normalized(k), load_normalized(k), even);
    odd = fma(load_normalized(k + 1), load_normalized(k + 1), odd);
  }

  const Vec gain = compute_i16_gain(even + odd);
  store(out, absmax / gain);
  for (std::size_t k = 0; k < depth; k += 2) {
    const IntVec low = round_to_ints(load_normalized(k) * gain) & splat_ints(0xFFFF);
    store(out += kCacheLineBytes, as_floats(low | round_to_ints(load_normalized(k + 1) * gain) << 16));
  }
}
