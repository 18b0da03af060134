#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "gpt2/error.hpp"
#include "gpt2/types.hpp"

namespace gpt2 {

/// Edits the next token's `logits` in place, and may mask some with -infinity. `ids` is the prompt and the generated
/// tokens. In beam search, `logits` are log-probabilities, as in transformers.
using LogitsProcessor = std::function<void(std::span<const Token> ids, std::span<float> logits)>;

/// The steps apply in this order: the logit bias, the repetition, frequency and presence penalties, the n-gram ban,
/// the logits processor, the temperature, top-k, top-p and min-p. Those before the temperature apply to greedy decoding
/// and beam search too.
struct SamplerOptions {
  float repetition_penalty = 1;
  std::size_t no_repeat_ngram = 0;
  float temperature = 0.8F;  ///< 0 is greedy decoding.
  std::size_t top_k = 50;    ///< 0 disables it.
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;   ///< Subtracted from the logit of each token that has been generated. From -2 to 2.
  float frequency_penalty = 0;  ///< Likewise, but once for each time that it has been generated.
  std::map<Token, float> logit_bias{};  ///< Added to the logits. From -100 to 100.
  /// Runs on the thread that drives the Generator, once per sequence and step. It disables speculative decoding.
  /// Each request gets a copy, so state that requests share must be captured by reference.
  LogitsProcessor logits_processor{};
};

/// Each random number is a hash of this key, the position and the token id, so a completion does not depend on batching
/// or speculative decoding.
struct RandomKey {
  std::uint64_t seed = 0;
  std::uint64_t line = 1;
  std::uint64_t sample_index = 0;
};

/// Token ids whose logits are masked.
struct TokenConstraints {
  std::vector<Tokens> banned_sequences{};  ///< The last token of each is masked after the others.
  Tokens suppressed_tokens{};
  Tokens begin_suppressed_tokens{};  ///< Masked for the first generated token.
  Tokens eos_tokens{};               ///< Masked until `min_tokens` have been generated.
  std::size_t min_tokens = 0;
};

class HistoryIndex;

/// The tokens before the position that is sampled.
struct TokenHistory {
  std::span<const Token> tokens{};  ///< The prompt and the generated tokens.
  std::size_t prompt_size = 0;
  const HistoryIndex* index = nullptr;  ///< Optional. It covers a prefix of `tokens`; the rest is scanned.
};

struct SampledToken {
  Token token;
  float margin;  ///< Its lead over the runner-up in logits, after the noise.
};

class Sampler;

/// The constraints of `sampler` leave no token to sample.
class AllTokensBannedError : public Error {
 public:
  explicit AllTokensBannedError(const Sampler& failed_sampler)
      : Error("every token is banned at this position; ban fewer, or use a longer n-gram ban"),
        sampler(&failed_sampler) {}

  const Sampler* sampler;
};

/// Samples with the Gumbel-max trick: the argmax of the logits plus keyed Gumbel noise. Thread-safe, if the logits
/// processor is.
class Sampler {
 public:
  /// Throws UsageError for an option out of range.
  explicit Sampler(const SamplerOptions& options, TokenConstraints constraints = {});

  /// `logits` is a padded row of a Matrix, and is modified and then restored. Returns none if a logit is not finite.
  [[nodiscard]] std::optional<SampledToken> sample_token(std::span<float> logits, const TokenHistory& history,
                                                         const RandomKey& key) const;
  /// Applies the logit bias, the penalties, the n-gram ban and the constraints to `scores`, as `sample_token` does.
  void apply_penalties(std::span<float> scores, const TokenHistory& history) const;
  /// Calls the logits processor, which must be set. Throws if it leaves NaN, +infinity, or no finite score.
  void apply_logits_processor(std::span<float> scores, const TokenHistory& history) const;
  [[nodiscard]] bool has_logits_processor() const { return options_.logits_processor != nullptr; }
  /// Returns k such that only the k 16-token panels with the largest logits can hold the sampled token, or 0 if any
  /// can.
  [[nodiscard]] std::size_t count_candidate_panels() const;

 private:
  SamplerOptions options_;
  TokenConstraints constraints_;
};

}  // namespace gpt2
