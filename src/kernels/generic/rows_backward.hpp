#pragma once

// Backward passes of the kernels in rows.hpp. With `use_relp`, the nonlinear factor is treated as a constant, as the
// RelP propagation rules specify.

#include "kernels/generic/rows.hpp"

inline void layer_norm_backward(const float* in, const float* gain, float epsilon, std::size_t count, bool use_relp,
                                float* gradient) {
  const auto [mean, inverse_stddev] = compute_moments(in, epsilon, count);
  const Vec scale = splat(inverse_stddev);
  const auto normed = [&, center = mean](std::size_t i) {
    return (load_padded(in, i, count, center) - splat(center)) * scale;
  };
  const auto d_normed = [&](std::size_t i) {
    return load_padded(gradient, i, count, 0) * load_padded(gain, i, count, 0);
  };

  // Each input also affects every output through the mean and the variance.
  Vec sum = zero();
  Vec projection = zero();
  for (std::size_t i = 0; i < count; i += kLanes) {
    sum = sum + d_normed(i);
    projection = fma(d_normed(i), normed(i), projection);
  }
  const Vec mean_term = splat(reduce_sum(sum) / static_cast<float>(count));
  const Vec variance_term = splat(use_relp ? 0 : reduce_sum(projection) / static_cast<float>(count));
  for (std::size_t i = 0; i < count; i += kLanes)
    store(gradient + i, (d_normed(i) - mean_term - normed(i) * variance_term) * scale);
}

/// Each activation is x * gate(x), with derivative gate(x) + x * gate'(x). `use_relp` drops the second term.
inline void activate_backward(Activation activation, const float* in, std::size_t count, bool use_relp,
                              float* gradient) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Vec x = load(in + i);
    Vec gate = select_if_less(zero(), x, splat(1), zero());
    Vec gate_derivative = zero();
    if (activation == Activation::gelu_tanh) {
      gate = splat(1) / (splat(1) + exp(compute_gelu_exponent(x)));
      gate_derivative = gate * (gate - splat(1)) * fma(x * x, splat(3 * kGeluSlope * kGeluCubic), splat(kGeluSlope));
    } else if (activation == Activation::gelu_erf) {
      gate = select_if_less(zero(), x, splat(1) - compute_normal_tail(x), compute_normal_tail(x));
      gate_derivative = exp(x * x * splat(-0.5F)) * splat(0.39894228F);
    }
    store(gradient + i, load(gradient + i) * (use_relp ? gate : fma(x, gate_derivative, gate)));
  }
}

inline void softmax_backward(const float* weights, std::size_t count, float scale, float* gradient) {
  Vec sum = zero();
  for (std::size_t i = 0; i < count; i += kLanes)
    sum = fma(load_padded(weights, i, count, 0), load_padded(gradient, i, count, 0), sum);
  const Vec weighted_mean = splat(reduce_sum(sum));
  for (std::size_t i = 0; i < count; i += kLanes)
    store(gradient + i, load(weights + i) * (load(gradient + i) - weighted_mean) * splat(scale));
}
