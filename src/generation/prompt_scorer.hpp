#pragma once

#include "engine/prefix_cache.hpp"
#include "gpt2/generate.hpp"

namespace gpt2 {

/// Computes a prompt's log-probabilities during its prefill. They are stored in its CachedPrefix, so that prompts with
/// a common prefix share them like the KV cache. Each position but the last has a row: the next token, and then the
/// alternatives.
class PromptScorer {
 public:
  /// `prefix` holds the prompt, and must outlive the object.
  PromptScorer(CachedPrefix& prefix, std::size_t alternative_count);

  /// Returns the longest match that has the rows of all its tokens. Those are copied by `finish`.
  PrefixMatch find_longest_prefix(PrefixCache& cache, std::span<const PrefixMatch> in_flight);
  /// Call it if the KV cache is cleared, so that every row is computed again.
  void discard_match() { match_ = {}; }

  /// Computes the row of `position`. Threads may compute different rows at once.
  void score_position(const Engine& engine, std::size_t position, std::span<const float> logits) const;
  /// Call it after the prefill, which follows that of the match.
  void finish(Completion& completion);

 private:
  CachedPrefix& prefix_;
  std::size_t row_size_;
  PrefixMatch match_;
};

}  // namespace gpt2
