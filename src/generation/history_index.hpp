#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "gpt2/sampler.hpp"

namespace gpt2 {

/// The distinct tokens, token counts and n-grams of a prefix of a sequence, so that the per-token cost of the penalties
/// and the n-gram ban does not grow with its length. Each `history` must start with the indexed tokens.
class HistoryIndex {
 public:
  /// Indexes the rest of `history`, as far as `options` need it.
  void extend(std::span<const Token> history, std::size_t prompt_size, const SamplerOptions& options);

  [[nodiscard]] Tokens list_distinct_tokens(std::span<const Token> history) const;
  /// Returns each distinct token after the prompt, with its number of occurrences there.
  [[nodiscard]] std::vector<std::pair<Token, std::size_t>> list_generated_counts(std::span<const Token> history,
                                                                                 std::size_t prompt_size) const;
  /// Returns the tokens that would repeat an n-gram of `history` if they came next.
  [[nodiscard]] Tokens list_repeating_tokens(std::span<const Token> history, std::size_t ngram_size) const;

 private:
  std::size_t indexed_count_ = 0;
  std::unordered_set<Token> distinct_tokens_;
  std::unordered_map<Token, std::size_t> generated_counts_;
  std::unordered_multimap<std::uint64_t, std::size_t> ngram_ends_;  // The last token's index, by the others' hash.
};

}  // namespace gpt2
