#pragma once

// Row-wise kernels.

#include "kernels/generic/vector_math.hpp"

inline void add(const float* a, const float* b, std::size_t count, float* out) {
  for (std::size_t i = 0; i < count; i += kLanes) store(out + i, load(a + i) + load(b + i));
}

struct Moments {
  float mean;
  float inverse_stddev;
};

inline Moments compute_moments(const float* in, float epsilon, std::size_t count) {
  Vec sum = zero();
  for (std::size_t i = 0; i < count; i += kLanes) sum = sum + load_padded(in, i, count, 0);
  const float mean = reduce_sum(sum) / static_cast<float>(count);

  Vec square_sum = zero();
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Vec centered = load_padded(in, i, count, mean) - splat(mean);
    square_sum = fma(centered, centered, square_sum);
  }
  const float stddev = __builtin_sqrtf(reduce_sum(square_sum) / static_cast<float>(count) + epsilon);
  return {mean, stddev < kInfinity ? 1 / stddev : __builtin_nanf("")};  // Report overflow as NaN.
}

/// out = (in - mean) / sqrt(variance + epsilon) * gain + bias
inline void layer_norm(const float* in, const float* gain, const float* bias, float epsilon, std::size_t count,
                       float* out) {
  const auto [mean, inverse_stddev] = compute_moments(in, epsilon, count);
  const Vec scale = splat(inverse_stddev);
  for (std::size_t i = 0; i < count; i += kLanes) {
    store(out + i, fma((load(in + i) - splat(mean)) * scale, load(gain + i), load(bias + i)));
  }
}

constexpr float kGeluSlope = -2 * 0.7978845608F;
constexpr float kGeluCubic = 0.044715F;
inline Vec compute_gelu_exponent(Vec x) { return x * fma(x * x, splat(kGeluSlope * kGeluCubic), splat(kGeluSlope)); }

/// x/2 * (1 + tanh(u)) with u = sqrt(2/pi) * (x + 0.044715 x^3), written as x / (1 + e^(-2u)).
inline Vec gelu_tanh(Vec x) { return x / (splat(1) + exp(compute_gelu_exponent(x))); }

/// 1 - Phi(|x|), from Abramowitz and Stegun 7.1.26 (error below 1e-7).
inline Vec compute_normal_tail(Vec x) {
  const Vec t = splat(1) / fma(abs(x), splat(0.3275911F * 0.70710678F), splat(1));
  Vec series = fma(t, splat(1.061405429F), splat(-1.453152027F));
  series = fma(series, t, splat(1.421413741F));
  series = fma(series, t, splat(-0.284496736F));
  series = fma(series, t, splat(0.254829592F));
  return series * t * splat(0.5F) * exp(x * x * splat(-0.5F));
}

/// x * Phi(x)
inline Vec gelu_erf(Vec x) { return max(zero(), x) - abs(x) * compute_normal_tail(x); }

inline void activate(Activation activation, float* values, std::size_t count) {
  const auto apply = [&](auto function) {
    for (std::size_t i = 0; i < count; i += kLanes) store(values + i, function(load(values + i)));
  };
  switch (activation) {
    case Activation::gelu_tanh: return apply([](Vec x) { return gelu_tanh(x); });
    case Activation::gelu_erf: return apply([](Vec x) { return gelu_erf(x); });
    case Activation::relu: return apply([](Vec x) { return max(zero(), x); });
  }
}

inline float compute_max(const float* values, std::size_t count) {
  Vec max_value = splat(-kInfinity);
  for (std::size_t i = 0; i < count; i += kLanes) max_value = max(max_value, load_padded(values, i, count, -kInfinity));
  return reduce_max(max_value);
}

inline void softmax(float* values, std::size_t count, float scale) {
  const Vec max_value = splat(compute_max(values, count));
  Vec sum = zero();
  for (std::size_t i = 0; i < count; i += kLanes) {
    store(values + i, exp((load(values + i) - max_value) * splat(scale)));
    sum = sum + load_padded(values, i, count, 0);
  }
  const Vec inverse = splat(1 / reduce_sum(sum));
  for (std::size_t i = 0; i < count; i += kLanes) store(values + i, load(values + i) * inverse);
}

inline bool compute_panel_maxima(const float* values, std::size_t count, float* maxima) {
  Vec nan_accumulator = zero();  // x * 0 is 0 for a finite x, and NaN otherwise.
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Vec panel = load_padded(values, i, count, values[i]);
    maxima[i / kLanes] = reduce_max(panel);
    nan_accumulator = fma(panel, zero(), nan_accumulator);
  }
  return reduce_sum(nan_accumulator) == 0;
}

inline LogitSums sum_logits(const float* logits, std::size_t count, const float* mask, float threshold) {
  const float max_value = compute_max(logits, count);
  Vec exp_sum = zero();
  Vec weighted_sum = zero();
  Vec masked_sum = zero();
  Vec above_count = zero();
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Vec logit = load_padded(logits, i, count, -1e15F);  // Padding adds e^-70, below rounding error.
    const Vec shifted = logit - splat(max_value);
    const Vec e = exp(shifted);
    exp_sum = exp_sum + e;
    weighted_sum = fma(e, shifted, weighted_sum);
    if (mask != nullptr) masked_sum = fma(e, load(mask + i), masked_sum);
    above_count = above_count + select_if_less(splat(threshold), logit, splat(1), zero());
  }
  return {max_value, reduce_sum(exp_sum), reduce_sum(weighted_sum), reduce_sum(masked_sum), reduce_sum(above_count)};
}

inline void count_above(const float* const* rows, std::size_t row_count, std::size_t first_column, const float* edges,
                        std::size_t edge_count, float* counts) {
  for (std::size_t edge = 0; edge < edge_count; ++edge) store(counts + edge * kLanes, zero());
  // A batch of rows stays in the L1 cache, and edges above the batch's maximum are skipped.
  constexpr std::size_t kRowsPerBatch = 64;
  for (std::size_t start = 0; start < row_count; start += kRowsPerBatch) {
    alignas(kCacheLineBytes) float values[kRowsPerBatch * kLanes];
    const std::size_t batch_size = min(kRowsPerBatch, row_count - start);
    Vec max_value = splat(-kInfinity);
    for (std::size_t row = 0; row < batch_size; ++row) {
      store(values + row * kLanes, load(rows[start + row] + first_column));
      max_value = max(max_value, load(values + row * kLanes));
    }
    const float batch_max = reduce_max(max_value);
    for (std::size_t edge = 0; edge < edge_count && !(batch_max <= edges[edge]); ++edge) {
      Vec above_count[2] = {load(counts + edge * kLanes), zero()};  // Two dependency chains.
      const auto count = [&](std::size_t row) {
        return select_if_less(splat(edges[edge]), load(values + row * kLanes), splat(1), zero());
      };
      for (std::size_t row = 0; row + 1 < batch_size; row += 2) {
        above_count[0] = above_count[0] + count(row);
        above_count[1] = above_count[1] + count(row + 1);
      }
      store(counts + edge * kLanes,
            above_count[0] + above_count[1] + (batch_size % 2 == 1 ? count(batch_size - 1) : zero()));
    }
  }
}
