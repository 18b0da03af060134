#include "engine/prefix_cache.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/head_cache.hpp"

namespace gpt2 {

PrefixCacheKey make_cache_key(const Hooks& hooks, const PositionContext& position_context, std::size_t position_offset,
                              std::size_t layer_count) {
  std::string key = std::to_string(layer_count);
  for (const auto& hook : hooks) {
    const std::optional<std::string> signature = hook->signature(position_context);
    if (!signature) return std::nullopt;
    key += fmt::format(" {} {}:{}", position_offset, signature->size(), *signature);  // Hooks see absolute positions.
  }
  return key;
}

PrefixCache::PrefixCache(const Config& config)
    : max_bytes_(std::min(2 * KvCache::compute_size_bytes(config, config.context_length), std::size_t{512} << 20)) {}

std::size_t PrefixCache::count_common_tokens(const CachedPrefix& prefix, std::span<const Token> tokens,
                                             const PrefixCacheKey& cache_key) {
  if (!cache_key || prefix.cache_key != cache_key) return 0;
  const std::size_t common_count = std::ranges::mismatch(tokens, prefix.tokens).in1 - tokens.begin();
  // Each shared block adds two GEMMs per attention head and stays allocated, so the chain's length is bounded.
  constexpr std::size_t kMaxSharedBlocks = 6;
  const auto& blocks = prefix.cache.blocks_;
  return blocks.size() > kMaxSharedBlocks ? std::min(common_count, blocks[kMaxSharedBlocks].first) : common_count;
}

PrefixMatch PrefixCache::find_longest_prefix(std::span<const Token> tokens, const PrefixCacheKey& cache_key,
                                             std::span<const PrefixMatch> in_flight, const MatchLimit& limit) {
  PrefixMatch longest;
  const auto update_longest = [&](const std::shared_ptr<const CachedPrefix>& prefix, std::size_t max_count) {
    std::size_t token_count = std::min(max_count, count_common_tokens(*prefix, tokens, cache_key));
    if (limit) token_count = limit(*prefix, token_count);
    if (token_count > longest.token_count) longest = {prefix, token_count};
  };
  for (const auto& prefix : entries_) update_longest(prefix, SIZE_MAX);
  for (const PrefixMatch& candidate : in_flight) update_longest(candidate.prefix, candidate.token_count);
  if (const auto entry = std::ranges::find(entries_, longest.prefix); entry != entries_.end())
    std::rotate(entry, entry + 1, entries_.end());
  return longest;
}

void PrefixCache::insert(std::shared_ptr<const CachedPrefix> prefix) {
  constexpr std::size_t kMaxEntries = 16;  // Entries keep buffers out of the pool, and new pages are slow to fault in.
  if (!prefix->cache_key || prefix->tokens.empty()) return;
  entries_.push_back(std::move(prefix));
  while (entries_.size() > kMaxEntries || (entries_.size() > 1 && count_bytes() > max_bytes_)) entries_.pop_front();
}

std::size_t PrefixCache::count_bytes() const {
  std::size_t byte_count = 0;
  std::vector<const KvCache::Block*> blocks;
  for (const auto& prefix : entries_) {
    byte_count += prefix->results.size() + prefix->prompt_logprobs.size() * sizeof(TokenLogprob);
    for (const KvCache::BlockRef& ref : prefix->cache.blocks_) blocks.push_back(ref.block.get());
  }
  std::ranges::sort(blocks);
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  for (const KvCache::Block* block : blocks) byte_count += block->memory.size();
  return byte_count;
}

}  // namespace gpt2
