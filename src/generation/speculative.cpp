#include "generation/speculative.hpp"

#include <numeric>

#include "generation/batch.hpp"

namespace gpt2 {
namespace {

constexpr double kDraftBuildCost = 6;  // Of quantizing the weights into new pages, in CostModel's units.
constexpr double kNgramSpeedup = 1.1;  // On sampled text.

constexpr double kAcceptanceRecoveryPerStep = 0.002;  // Makes a disabled draft model be retried periodically.
constexpr float kLowLogitMargin = 0.04F;              // The int8 quantization error can reverse a smaller margin.
constexpr double kLowMarginAcceptance = 0.72;

/// Finds the most recent of the longest earlier occurrences of the sequence's suffix, and proposes the tokens that
/// followed it: n tokens for a match of n, since a longer match is more likely to continue. Returns their number.
std::size_t propose_ngram_tokens(Sequence& sequence, std::size_t max_count) {
  const Tokens& tokens = sequence.tokens();
  std::size_t match_size = 0;
  std::size_t match_end = 0;
  for (std::size_t end = tokens.size() - 1; end > sequence.position_offset && match_size < max_count; --end) {
    std::size_t size = 0;
    while (size < std::min(max_count, end) && tokens[end - 1 - size] == tokens[tokens.size() - 1 - size]) ++size;
    if (size > match_size) std::tie(match_size, match_end) = std::pair(size, end);
  }
  for (std::size_t i = 0; i < match_size; ++i) sequence.push_draft_token(tokens[match_end + i]);
  return match_size;
}

}  // namespace

SpeculativeDecoder::SpeculativeDecoder(Engine& engine, const Hooks& hooks)
    : engine_(engine),
      hooks_(hooks),
      stats_(engine.context().draft_stats()),
      target_cost_(engine.context().kernels(), engine.options().precision),
      draft_cost_(engine.context().kernels(), Precision::int8) {}

double SpeculativeDecoder::propose_tokens(std::span<Sequence* const> sequences) {
  std::vector<Proposal> proposals;
  std::size_t row_count = 0;
  std::size_t remaining_token_count = 0;
  for (Sequence* sequence : sequences) {
    const GenerateOptions& options = sequence->params->options;
    row_count += sequence->get_uncomputed_tokens().size();
    // Without a cache key, a hook has no signature and may record its input, so it must never see a draft token.
    if (!options.draft || !sequence->prefix->cache_key) continue;
    if (sequence->params->sampler.has_logits_processor()) continue;  // It may be stateful too.
    // Prefill comes first, so that drafting does not add to the time to the first token.
    if (sequence->get_uncomputed_tokens().size() > 1 || sequence->count_generated_tokens() == 0) continue;
    // Verification yields one token more than was drafted, and all draft tokens must fit in the KV cache.
    const std::size_t remaining_count =
        std::min(options.max_tokens - sequence->count_generated_tokens() - 1,
                 sequence->position_offset + sequence->cache().capacity() - sequence->tokens().size());
    proposals.push_back({sequence, remaining_count});
    remaining_token_count += remaining_count;
  }
  if (proposals.empty()) return 1;

  if (!uses_draft_model_ && stats_.acceptance_rate < DraftStats::kTypicalAcceptanceRate)
    stats_.acceptance_rate += kAcceptanceRecoveryPerStep;
  const std::size_t spare_row_count = target_cost_.count_spare_rows(row_count, proposals.size());
  const double ngram_tokens_per_pass = spare_row_count > 0 ? kNgramSpeedup : 1;
  const auto plan = target_cost_.plan_drafts(draft_cost_, row_count, proposals.size(), stats_.acceptance_rate);
  const double saving_per_token =
      target_cost_.estimate_pass_cost(row_count) / (ngram_tokens_per_pass * static_cast<double>(proposals.size())) -
      1 / plan.tokens_per_cost;
  uses_draft_model_ = plan.draft_count > 0 && saving_per_token > 0 &&
                      should_build_draft_model(saving_per_token, proposals.size(), remaining_token_count);
  const std::size_t max_count = std::max(spare_row_count, uses_draft_model_ ? plan.draft_count : 0);
  for (Proposal& proposal : proposals) {
    proposal.max_draft_count = std::min(proposal.max_draft_count, max_count);
    if (!uses_draft_model_) propose_ngram_tokens(*proposal.sequence, proposal.max_draft_count);
  }
  if (!uses_draft_model_) return ngram_tokens_per_pass;
  run_draft_model(std::move(proposals), row_count, plan.tokens_per_cost);
  return plan.tokens_per_pass;
}

/// True once the time that the draft model would have saved so far, plus the time it will save, covers its build cost.
bool SpeculativeDecoder::should_build_draft_model(double saving_per_token, std::size_t sequence_count,
                                                  std::size_t remaining_token_count) {
  stats_.missed_savings += saving_per_token * static_cast<double>(sequence_count);
  const double saving = stats_.missed_savings + saving_per_token * static_cast<double>(remaining_token_count);
  stats_.is_built = stats_.is_built || saving >= kDraftBuildCost;
  return stats_.is_built;
}

/// Drafts for each sequence while its next draft token would raise the throughput above `tokens_per_cost`.
void SpeculativeDecoder::run_draft_model(std::vector<Proposal> proposals, std::size_t row_count,
                                         double tokens_per_cost) {
  const auto count_draft_tokens = [&] {
    return std::transform_reduce(proposals.begin(), proposals.end(), std::size_t{0}, std::plus(),
                                 [](const Proposal& proposal) { return proposal.sequence->draft_count; });
  };
  while (true) {
    const double step_cost = draft_cost_.estimate_pass_cost(proposals.size()) +
                             target_cost_.estimate_pass_cost(row_count + proposals.size()) -
                             target_cost_.estimate_pass_cost(row_count);
    const double min_acceptance = tokens_per_cost * step_cost / static_cast<double>(proposals.size());
    std::erase_if(proposals, [&](const Proposal& proposal) {
      const Sequence& sequence = *proposal.sequence;
      const bool is_complete = sequence.draft_count == proposal.max_draft_count ||
                               proposal.acceptance_probability * stats_.acceptance_rate < min_acceptance;
      // Both models share the KV cache. Verification overwrites the rows that the draft model appended.
      if (is_complete) sequence.cache().resize(sequence.cache().size() - sequence.draft_count);
      return is_complete;
    });
    if (proposals.empty()) return;
    row_count -= count_draft_tokens();
    run_draft_step(engine_.context().get_draft_engine(), proposals);
    row_count += count_draft_tokens();
  }
}

/// Adds one draft token to each proposal, plus one for each n-gram token that the draft model accepts.
void SpeculativeDecoder::run_draft_step(Engine& draft_engine, std::span<Proposal> proposals) {
  const std::size_t max_row_count = 1 + draft_cost_.count_spare_rows(proposals.size(), proposals.size());
  Batch batch;
  for (const Proposal& proposal : proposals) {
    Sequence& sequence = *proposal.sequence;
    const std::size_t max_count = std::min(max_row_count, proposal.max_draft_count - sequence.draft_count);
    const std::size_t row_count = 1 + propose_ngram_tokens(sequence, max_count - 1);
    batch.add(sequence, row_count, row_count);
  }
  const auto entries = batch.run(draft_engine, hooks_, ModelRole::draft);

  for (std::size_t index = 0; index < proposals.size(); ++index) {
    Sequence& sequence = *proposals[index].sequence;
    const Tokens ngram_tokens = sequence.pop_draft_tokens(entries[index].sampled_tokens.size() - 1);
    for (std::size_t i = 0; i <= ngram_tokens.size(); ++i) {
      const auto [token, margin] = entries[index].sampled_tokens[i];
      sequence.push_draft_token(token);
      // Two thirds of the rejected draft tokens have a low margin.
      proposals[index].acceptance_probability *=
          margin < kLowLogitMargin ? kLowMarginAcceptance : 1 - (1 - stats_.acceptance_rate) / 3;
      if (i < ngram_tokens.size() && ngram_tokens[i] != token) break;
    }
    sequence.rollback_rejected_tokens();
  }
}

void SpeculativeDecoder::record_verification(bool is_accepted) {
  ++counts_.proposed;
  counts_.accepted += is_accepted ? 1 : 0;
  if (uses_draft_model_) stats_.acceptance_rate += 0.02 * ((is_accepted ? 1 : 0) - stats_.acceptance_rate);
}

}  // namespace gpt2
