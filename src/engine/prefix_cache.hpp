#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gpt2/hooks.hpp"
#include "gpt2/kv_cache.hpp"

namespace gpt2 {

/// Everything besides the tokens that determines a KV cache's contents. A prefix without a key is never shared.
using PrefixCacheKey = std::optional<std::string>;

/// Returns the key for a pass through `layer_count` layers, or none if a hook has no signature.
PrefixCacheKey make_cache_key(const Hooks& hooks, const PositionContext& position_context, std::size_t position_offset,
                              std::size_t layer_count);

/// A token sequence and its KV cache. Attention is causal and kernels are batch-invariant, so any sequence with the
/// same leading tokens and the same key can reuse its rows.
struct CachedPrefix {
  Tokens tokens;
  KvCache cache;
  PrefixCacheKey cache_key;

  /// Optional per-token results, such as log-probabilities, from index `first_result` on.
  std::string result_kind{};
  std::size_t first_result = 0;
  AlignedBuffer results{};
  std::vector<TokenLogprob> prompt_logprobs{};  ///< Replaces `results` in generation; see PromptScorer.
};

/// The first `token_count` tokens of `prefix`, which is null if nothing matched.
struct PrefixMatch {
  std::shared_ptr<const CachedPrefix> prefix;
  std::size_t token_count = 0;

  /// Returns a KV cache for `capacity` tokens that starts with the matched ones.
  [[nodiscard]] KvCache fork_cache(const Config& config, std::size_t capacity) const {
    return prefix ? prefix->cache.fork(token_count, capacity) : KvCache(config, capacity);
  }
};

/// An LRU cache of recent sequences' KV caches, bounded in entries and bytes.
class PrefixCache {
 public:
  /// Returns how many of the `common_count` tokens that `prefix` shares with the query the caller can use.
  using MatchLimit = std::function<std::size_t(const CachedPrefix& prefix, std::size_t common_count)>;

  explicit PrefixCache(const Config& config);

  /// Returns the prefix with `cache_key` that shares the most leading tokens with `tokens`, and marks it as recently
  /// used. Also searches `in_flight`, each entry up to its `token_count`: sequences that are computed before the
  /// caller's or in the same forward pass, in which a layer stores all keys before any row attends to them.
  PrefixMatch find_longest_prefix(std::span<const Token> tokens, const PrefixCacheKey& cache_key,
                                  std::span<const PrefixMatch> in_flight = {}, const MatchLimit& limit = {});

  /// Inserts a prefix whose tokens are all computed, and evicts the least recently used entries.
  void insert(std::shared_ptr<const CachedPrefix> prefix);
  void clear() { entries_.clear(); }

 private:
  static std::size_t count_common_tokens(const CachedPrefix& prefix, std::span<const Token> tokens,
                                         const PrefixCacheKey& cache_key);
  [[nodiscard]] std::size_t count_bytes() const;

  std::size_t max_bytes_;
  std::deque<std::shared_ptr<const CachedPrefix>> entries_;  // Least recently used first.
};

}  // namespace gpt2
