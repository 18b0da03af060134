#pragma once

#include <cmath>

#include "engine/engine_context.hpp"
#include "util/top_k.hpp"

namespace gpt2 {

/// The softmax of one row of logits, without materializing it.
class Distribution {
 public:
  /// `mask` and `threshold` are those of Kernels::sum_logits. Throws if a logit is not finite.
  Distribution(const Engine& engine, std::span<const float> logits, const float* mask = nullptr, float threshold = 0)
      : logits_(logits),
        sums_(engine.context().kernels().sum_logits(logits.data(), logits.size(), mask, threshold)),
        log_exp_sum_(std::log(sums_.exp_sum)) {
    if (!std::isfinite(sums_.weighted_sum)) engine.context().throw_non_finite();
  }

  [[nodiscard]] float logprob(std::size_t token) const { return logits_[token] - sums_.max_logit - log_exp_sum_; }
  [[nodiscard]] float entropy() const { return log_exp_sum_ - sums_.weighted_sum / sums_.exp_sum; }
  [[nodiscard]] float masked_probability() const { return sums_.masked_sum / sums_.exp_sum; }
  /// 1 plus the number of logits above the threshold.
  [[nodiscard]] std::uint32_t rank() const { return static_cast<std::uint32_t>(sums_.above_count) + 1; }
  [[nodiscard]] Token argmax() const {
    return static_cast<Token>(std::ranges::find(logits_, sums_.max_logit) - logits_.begin());
  }

  [[nodiscard]] std::vector<TokenLogprob> get_top_logprobs(std::size_t count) const {
    std::vector<TokenLogprob> top_tokens;
    for (const std::size_t token : find_top_k_indices(logits_, count))
      top_tokens.push_back({static_cast<Token>(token), logprob(token)});
    return top_tokens;
  }

 private:
  std::span<const float> logits_;
  LogitSums sums_;
  float log_exp_sum_;
};

}  // namespace gpt2
