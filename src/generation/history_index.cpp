#include "generation/history_index.hpp"

#include <algorithm>
#include <numeric>

#include "util/mix.hpp"

namespace gpt2 {
namespace {

std::uint64_t hash_tokens(std::span<const Token> tokens) {
  return std::accumulate(tokens.begin(), tokens.end(), std::uint64_t{0}, mix_hash);
}

}  // namespace

void HistoryIndex::extend(std::span<const Token> history, std::size_t prompt_size, const SamplerOptions& options) {
  for (; indexed_count_ < history.size(); ++indexed_count_) {
    if (options.repetition_penalty != 1) distinct_tokens_.insert(history[indexed_count_]);
    if (indexed_count_ >= prompt_size && (options.presence_penalty != 0 || options.frequency_penalty != 0))
      ++generated_counts_[history[indexed_count_]];
    if (options.no_repeat_ngram > 0 && indexed_count_ + 1 >= options.no_repeat_ngram)
      ngram_ends_.emplace(hash_tokens(history.first(indexed_count_).last(options.no_repeat_ngram - 1)), indexed_count_);
  }
}

Tokens HistoryIndex::list_distinct_tokens(std::span<const Token> history) const {
  Tokens tokens(history.begin() + static_cast<std::ptrdiff_t>(indexed_count_), history.end());
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  std::erase_if(tokens, [&](Token token) { return distinct_tokens_.contains(token); });
  tokens.insert(tokens.end(), distinct_tokens_.begin(), distinct_tokens_.end());
  return tokens;
}

std::vector<std::pair<Token, std::size_t>> HistoryIndex::list_generated_counts(std::span<const Token> history,
                                                                               std::size_t prompt_size) const {
  std::unordered_map<Token, std::size_t> unindexed_counts;
  for (const Token token : history.subspan(std::max(indexed_count_, prompt_size))) ++unindexed_counts[token];
  std::vector<std::pair<Token, std::size_t>> counts(generated_counts_.begin(), generated_counts_.end());
  for (auto& [token, count] : counts) {
    if (const auto unindexed = unindexed_counts.extract(token)) count += unindexed.mapped();
  }
  counts.insert(counts.end(), unindexed_counts.begin(), unindexed_counts.end());
  return counts;
}

Tokens HistoryIndex::list_repeating_tokens(std::span<const Token> history, std::size_t ngram_size) const {
  Tokens tokens;
  if (ngram_size == 0 || ngram_size > history.size()) return tokens;
  const auto suffix = history.last(ngram_size - 1);
  const auto add_if_matching = [&](std::size_t index) {
    if (std::ranges::equal(history.first(index).last(suffix.size()), suffix)) tokens.push_back(history[index]);
  };
  for (auto [entry, end] = ngram_ends_.equal_range(hash_tokens(suffix)); entry != end; ++entry)
    add_if_matching(entry->second);
  for (std::size_t index = std::max(indexed_count_, suffix.size()); index < history.size(); ++index)
    add_if_matching(index);
  return tokens;
}

}  // namespace gpt2
