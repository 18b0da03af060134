#pragma once

#include <algorithm>

#include "gpt2/generate.hpp"

namespace gpt2 {

/// The log-probabilities that one decode step records.
struct StepLogprobs {
  float logprob = 0;  ///< Of the sampled token.
  std::vector<TokenLogprob> alternatives{};
};

/// One request's options, resolved for its prompt, the tokenizer and the model.
struct SamplingParams {
  GenerateOptions options;  ///< `max_tokens` and `min_tokens` account for `max_length` and `min_length`.
  Sampler sampler;
  std::size_t candidate_panel_count = sampler.count_candidate_panels();
  Tokens eos_tokens{};         ///< Empty with `ignore_eos`.
  Tokens hidden_eos_tokens{};  ///< Those that are special tokens, which a completion omits.

  [[nodiscard]] bool is_eos(Token token) const { return std::ranges::count(eos_tokens, token) > 0; }
  /// Returns the log-probabilities that `options` requests, if any. Thread-safe.
  [[nodiscard]] StepLogprobs compute_logprobs(const Engine& engine, std::span<const float> logits, Token token) const;
  /// Appends `token` to `completion`, with `logprobs` if they are requested. Returns false for a hidden EOS token,
  /// which is appended only with `keeps_eos`.
  bool append_token(Token token, const StepLogprobs& logprobs, Completion& completion) const;
};

/// Throws if `options` are invalid, or if `prompt_size` reaches their `max_length`.
SamplingParams resolve_sampling_params(const Config& config, const Tokenizer& tokenizer, GenerateOptions options,
                                       std::size_t prompt_size);

}  // namespace gpt2
