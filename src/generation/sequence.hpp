#pragma once

#include "engine/prefix_cache.hpp"
#include "generation/history_index.hpp"
#include "generation/prompt_scorer.hpp"
#include "generation/sampling_params.hpp"

namespace gpt2 {

/// One sample that is being generated. Its tokens are the prompt, the generated tokens, and then any draft tokens.
struct Sequence {
  std::shared_ptr<CachedPrefix> prefix = std::make_shared<CachedPrefix>();  ///< Ends up in the prefix cache.
  const SamplingParams* params = nullptr;
  std::size_t prompt_size = 0;
  std::size_t draft_count = 0;
  std::size_t position_offset = 0;  ///< The index of the KV cache's first token, which a context shift advances.
  RandomKey random_key{};
  PositionContext position_context{};
  HistoryIndex history_index{};
  std::optional<PromptScorer> prompt_scorer{};  ///< Set during a prefill that records log-probabilities.

  [[nodiscard]] Tokens& tokens() const { return prefix->tokens; }
  [[nodiscard]] KvCache& cache() const { return prefix->cache; }
  /// Includes the draft tokens.
  [[nodiscard]] std::size_t count_generated_tokens() const { return tokens().size() - prompt_size; }
  [[nodiscard]] std::span<const Token> get_uncomputed_tokens() const {
    return std::span(tokens()).subspan(position_offset + cache().size());
  }
  /// Returns the forward pass input for the next `token_count` tokens, of which the last `output_count` need logits.
  [[nodiscard]] SequenceInput create_input(std::size_t token_count, std::size_t output_count) const {
    return {&cache(), get_uncomputed_tokens().first(token_count), output_count, position_offset, position_context};
  }

  void push_draft_token(Token token) {
    tokens().push_back(token);
    ++draft_count;
  }
  Tokens pop_draft_tokens(std::size_t count) {
    Tokens popped(tokens().end() - static_cast<std::ptrdiff_t>(count), tokens().end());
    tokens().resize(tokens().size() - count);
    draft_count -= count;
    return popped;
  }
  /// Truncates the KV cache so that only the last token is uncomputed.
  void rollback_rejected_tokens() const { cache().resize(tokens().size() - 1 - position_offset); }
};

}  // namespace gpt2
