#pragma once

// Quantization to int8 and int4. GPT-2 has outlier channels 100 times larger than the rest, so activations and weights
// are first multiplied by the same Hadamard matrix H. That spreads each outlier over its group, and cancels in the
// product because H H = size * I.

#include "kernels/generic/vector_math.hpp"

/// The size of H for a group of `depth`: the largest power of two that divides it.
constexpr std::size_t get_hadamard_size(std::size_t depth) { return depth & (~depth + 1); }

/// Applies H to each `size` (a power of two, at least 4) of `count` vectors, which are `stride` floats apart.
inline void apply_hadamard(float* values, std::size_t stride, std::size_t count, std::size_t size) {
  std::size_t distance = 1;
  for (; distance * 4 <= size; distance *= 4) {  // Radix-4 butterflies halve the passes over memory.
    for (std::size_t run = 0; run < count; run += distance * 4) {
      for (std::size_t i = run; i < run + distance; ++i) {
        float* first = values + i * stride;
        const std::size_t offset = distance * stride;
        const Vec a = load(first) + load(first + offset);
        const Vec b = load(first) - load(first + offset);
        const Vec c = load(first + 2 * offset) + load(first + 3 * offset);
        const Vec d = load(first + 2 * offset) - load(first + 3 * offset);
        store(first, a + c);
        store(first + offset, b + d);
        store(first + 2 * offset, a - c);
        store(first + 3 * offset, b - d);
      }
    }
  }
  if (distance == size) return;
  for (std::size_t i = 0; i < count; ++i) {
    if ((i & distance) != 0) continue;
    const Vec a = load(values + i * stride);
    const Vec b = load(values + (i + distance) * stride);
    store(values + i * stride, a + b);
    store(values + (i + distance) * stride, a - b);
  }
}

template <int Distance = 1>
Vec apply_hadamard_to_lanes(Vec v) {
  constexpr auto sign = [](int lane) { return (lane & Distance) == 0 ? 1.0F : -1.0F; };
  static constexpr float kSigns[kLanes] = {sign(0),  sign(1),  sign(2),  sign(3), sign(4),  sign(5),
                                           sign(6),  sign(7),  sign(8),  sign(9), sign(10), sign(11),
                                           sign(12), sign(13), sign(14), sign(15)};
  v = fma(v, load(kSigns), swap_lanes<Distance>(v));
  if constexpr (Distance < 8) return apply_hadamard_to_lanes<Distance * 2>(v);
  return v;
}

/// Returns the per-lane absolute maximum of transformed values: at least kMinScale, and NaN if one is not finite.
inline Vec compute_absmax(const float* values, std::size_t stride, std::size_t count) {
  Vec absmax = splat(kMinScale);
  Vec nan_accumulator = zero();
  for (std::size_t i = 0; i < count; i += 4) {
    const auto load_abs = [&](std::size_t j) { return abs(load(values + (i + j) * stride)); };
    absmax = max(absmax, max(max(load_abs(0), load_abs(1)), max(load_abs(2), load_abs(3))));
    nan_accumulator = fma(load_abs(0), zero(), nan_accumulator);  // H has spread any NaN over at least four vectors.
  }
  return absmax + nan_accumulator;
}

/// Quantizes activations to [-126, 126]. AVX2's vpmaddubsw adds two byte products in 16 bits, which can saturate with
/// weights up to 255 if the pair of inputs sums to more than 128 (about one pair in 30). Such a pair is rounded to even
/// values: AVX2 stores them halved, and doubles their sum in 32 bits. Every instruction set rounds this way, to stay
/// bit-exact.
inline void quantize_activations_i8(const float* in, std::size_t count, QuantizedGroup* out) {
  constexpr float kMaxLevel = 126;
  const std::size_t depth = ceil_div(count, kQuantAlignment) * kQuantAlignment;
  alignas(kCacheLineBytes) float rotated[kQuantGroupSize];
  for (std::size_t i = 0; i < depth; i += kLanes) {
    store(rotated + i, i < count ? apply_hadamard_to_lanes(load_padded(in, i, count, 0)) : zero());
  }
  apply_hadamard(rotated, kLanes, depth / kLanes, get_hadamard_size(depth) / kLanes);

  const float absmax = reduce_max(compute_absmax(rotated, kLanes, depth / kLanes));
  Vec sum = zero();
  for (std::size_t i = 0; i < depth; i += kLanes) {
    const Vec level = load(rotated + i) * splat(kMaxLevel / absmax);
    const auto select_by_pair_range = [pair = abs(level + swap_lanes<1>(level))](Vec if_true, Vec if_false) {
      return select_if_less(pair, splat(128), if_true, if_false);
    };
    // The ULP of these constants is 1 and 2, so adding and subtracting one rounds to that step.
    const Vec magic = select_by_pair_range(splat(0x1.8p23F), splat(0x1.8p24F));
    const Vec quantized = level + magic - magic;
    sum = sum + quantized;
    if constexpr (kHasDotI8) {
      store_i8(out->bytes + i, round_to_ints(quantized));
    } else {
      static constexpr float kLowBytes[kLanes] = {1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0};  // Of eight int16.
      store_i8(out->bytes + i, round_to_ints(quantized * select_by_pair_range(splat(1), splat(0.5F))));
      store_i8(out->bytes + kQuantGroupSize + i,
               round_to_ints(load(kLowBytes) * select_by_pair_range(splat(1), splat(2))));
    }
  }
  out->scale = absmax / kMaxLevel / static_cast<float>(get_hadamard_size(depth));
  out->sum = absmax < kInfinity ? static_cast<std::int32_t>(reduce_sum(sum)) : 0;
}

/// Weights are unsigned, with a zero point of 128 (int8) or 7.5 (int4). Each column takes four bytes of a cache line,
/// for four consecutive inputs; in int4, the high nibbles hold the next four.
template <std::size_t Bits>
void quantize_weights_i8(float* block, std::size_t depth, unsigned char* out) {
  apply_hadamard(block, kBlockColumns, depth, get_hadamard_size(depth));
  const Vec scale = compute_absmax(block, kBlockColumns, depth) / splat(Bits == 8 ? 127 : 7.49F);
  const Vec inverse = splat(1) / scale;
  store(out, scale);
  constexpr std::size_t kInputsPerLine = 32 / Bits;
  for (std::size_t k = 0; k < depth; k += kInputsPerLine) {
    IntVec line = splat_ints(0);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kInputsPerLine; ++i) {
      const Vec level = fma(load(block + (k + i) * kBlockColumns), inverse, splat(Bits == 8 ? 128 : 7.5F));
      line = line | round_to_ints(level) << static_cast<int>(i % 4 * 8 + i / 4 * 4);
    }
    store(out += kCacheLineBytes, as_floats(line));
  }
}
