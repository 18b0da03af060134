#include "generation/prompt_scorer.hpp"

#include "engine/distribution.hpp"

namespace gpt2 {

PromptScorer::PromptScorer(CachedPrefix& prefix, std::size_t alternative_count)
    : prefix_(prefix), row_size_(1 + alternative_count) {
  prefix.result_kind = "prompt logprobs " + std::to_string(alternative_count);
  prefix.prompt_logprobs.resize((prefix.tokens.size() - 1) * row_size_);
}

PrefixMatch PromptScorer::find_longest_prefix(PrefixCache& cache, std::span<const PrefixMatch> in_flight) {
  // A position's row also depends on the next token.
  const auto count_reusable_rows = [&](const CachedPrefix& other, std::size_t common_count) -> std::size_t {
    if (other.result_kind != prefix_.result_kind || common_count == 0) return 0;
    return std::min(common_count - 1, other.prompt_logprobs.size() / row_size_);
  };
  return match_ = cache.find_longest_prefix(prefix_.tokens, prefix_.cache_key, in_flight, count_reusable_rows);
}

void PromptScorer::score_position(const Engine& engine, std::size_t position, std::span<const float> logits) const {
  const Distribution distribution(engine, logits);
  const Token next_token = prefix_.tokens[position + 1];
  TokenLogprob* row = &prefix_.prompt_logprobs[position * row_size_];
  row[0] = {next_token, distribution.logprob(next_token)};
  std::ranges::copy(distribution.get_top_logprobs(row_size_ - 1), row + 1);
}

void PromptScorer::finish(Completion& completion) {
  std::vector<TokenLogprob>& rows = prefix_.prompt_logprobs;
  if (match_.prefix) std::copy_n(match_.prefix->prompt_logprobs.begin(), match_.token_count * row_size_, rows.begin());
  for (std::span row(rows); !row.empty(); row = row.subspan(row_size_)) {
    completion.prompt_logprobs.push_back(row[0].logprob);
    completion.prompt_alternatives.emplace_back(row.data() + 1, row.data() + row_size_);
  }
}

}  // namespace gpt2
