#pragma once

#include "engine/engine_context.hpp"
#include "generation/cost_model.hpp"
#include "generation/sequence.hpp"

namespace gpt2 {

/// Lossless speculative decoding.
///
/// A decode step is memory-bandwidth-bound, so the target model verifies several draft tokens in about the time of one
/// token. Only the target's own samples are kept, so a rejected draft token costs time and changes no result.
///
/// Draft tokens have two sources. N-gram lookup in the sequence is free, but often rejected. The draft model is the
/// model in int8: it uses the target's random numbers and is nearly always accepted, but needs a forward pass per
/// token. It is therefore accelerated by n-gram lookup in turn.
class SpeculativeDecoder {
 public:
  SpeculativeDecoder(Engine& engine, const Hooks& hooks);

  /// Appends to each sequence as many draft tokens as are expected to save time. Returns the number of tokens
  /// that a sequence is expected to gain per pass.
  double propose_tokens(std::span<Sequence* const> sequences);
  /// Updates the statistics with one verified draft token.
  void record_verification(bool is_accepted);

  [[nodiscard]] DraftTokenCounts counts() const { return counts_; }

 private:
  struct Proposal {
    Sequence* sequence;
    std::size_t max_draft_count;
    double acceptance_probability = 1;  // That all of its draft tokens are accepted.
  };
  bool should_build_draft_model(double saving_per_token, std::size_t sequence_count, std::size_t remaining_token_count);
  void run_draft_model(std::vector<Proposal> proposals, std::size_t row_count, double tokens_per_cost);
  void run_draft_step(Engine& draft_engine, std::span<Proposal> proposals);

  Engine& engine_;
  const Hooks& hooks_;
  DraftStats& stats_;
  CostModel target_cost_;
  CostModel draft_cost_;

  bool uses_draft_model_ = false;  // For the latest proposals.
  DraftTokenCounts counts_;
};

}  // namespace gpt2
