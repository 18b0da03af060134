#include "generation/batch.hpp"

#include <map>

#include "engine/engine_context.hpp"

namespace gpt2 {
namespace {

/// In RMS errors. The largest that a top-k token needed at 34,000 positions of GPT-2 and distilgpt2 is 5.1.
constexpr float kInt4ErrorMargin = 6;

/// Returns the `top_k` for `compute_top_k_logits`, or 0 if the sequence needs the full LM head.
std::size_t select_lm_head_top_k(const Engine& engine, const Sequence& sequence, ModelRole role) {
  constexpr std::size_t kMaxPanels = 100;  // Rescoring more is no faster than the full LM head.
  const std::size_t panel_count = sequence.params->candidate_panel_count;
  if (panel_count == 0 || panel_count > kMaxPanels) return 0;
  return role == ModelRole::draft || engine.options().precision == Precision::int8 ? panel_count : 0;
}

struct OutputRow {
  std::size_t row;
  const Sequence* sequence;
  std::size_t history_size;
  SampledToken* result;
  StepLogprobs* logprobs;
};

}  // namespace

void Batch::add(Sequence& sequence, std::size_t token_count, std::size_t output_count) {
  const std::size_t scored_count = sequence.prompt_scorer ? token_count - output_count : 0;
  for (std::size_t i = 0; i < scored_count; ++i)
    prompt_rows_.push_back({row_count_ + i, &*sequence.prompt_scorer, sequence.cache().size() + i});
  token_count_ += token_count;
  row_count_ += scored_count + output_count;
  inputs_.push_back(sequence.create_input(token_count, scored_count + output_count));
  entries_.push_back({&sequence, std::vector<SampledToken>(output_count), std::vector<StepLogprobs>(output_count)});
}

MatrixView Batch::score_prompt_rows(Engine& engine, MatrixView hidden) const {
  if (prompt_rows_.empty()) return hidden;
  Matrix gathered;
  for (std::size_t first = 0; first < prompt_rows_.size(); first += kMaxLogitRows) {
    const auto rows = std::span(prompt_rows_).subspan(first, std::min(kMaxLogitRows, prompt_rows_.size() - first));
    gathered.reshape(rows.size(), hidden.column_count);
    for (std::size_t i = 0; i < rows.size(); ++i) std::ranges::copy(hidden[rows[i].row], gathered[i].begin());
    const MatrixView logits = engine.compute_logits(gathered.view());
    engine.context().thread_pool().parallel_for(rows.size(), [&](std::size_t i, std::size_t /*thread*/) {
      rows[i].scorer->score_position(engine, rows[i].position, logits[i]);
    });
  }
  std::size_t kept_count = 0;
  for (std::size_t row = 0; row < hidden.row_count; ++row) {
    if (std::ranges::binary_search(prompt_rows_, row, {}, &PromptRow::row)) continue;
    if (kept_count++ < row) std::ranges::copy(hidden[row], hidden[kept_count - 1].begin());
  }
  return hidden.slice_rows(0, kept_count);
}

std::span<const Batch::Entry> Batch::run(Engine& engine, const Hooks& hooks, ModelRole role) {
  const MatrixView hidden = score_prompt_rows(engine, engine.forward(inputs_, hooks));
  // One LM head call per `top_k`, so that a row's logits do not depend on the other requests in the batch.
  std::map<std::size_t, std::vector<OutputRow>> rows_by_top_k;
  std::vector<OutputRow> logprob_rows;
  std::size_t row = 0;
  for (Entry& entry : entries_) {
    const Sequence& sequence = *entry.sequence;
    std::size_t history_size = sequence.tokens().size() - entry.sampled_tokens.size();
    for (std::size_t i = 0; i < entry.sampled_tokens.size(); ++i) {
      const OutputRow output{row++, &sequence, ++history_size, &entry.sampled_tokens[i], &entry.logprobs[i]};
      rows_by_top_k[select_lm_head_top_k(engine, sequence, role)].push_back(output);
      if (role == ModelRole::target && sequence.params->options.logprobs) logprob_rows.push_back(output);
    }
  }

  const float error_margin = role == ModelRole::target ? kInt4ErrorMargin : 0;  // A draft token may be wrong.
  std::optional<MatrixView> full_logits;
  for (const auto& group : rows_by_top_k) {
    const std::size_t top_k = group.first;
    const std::vector<OutputRow>& outputs = group.second;
    const bool is_only_group = rows_by_top_k.size() == 1;
    Matrix gathered;
    const MatrixView input = is_only_group ? hidden : gathered.reshape(outputs.size(), hidden.column_count);
    for (std::size_t i = 0; !is_only_group && i < outputs.size(); ++i)
      std::ranges::copy(hidden[outputs[i].row], input[i].begin());
    const MatrixView logits =
        top_k > 0 ? engine.context().compute_top_k_logits(input, top_k, error_margin) : engine.compute_logits(input);
    if (is_only_group && top_k == 0) full_logits = logits;

    const auto has_logits_processor = [&](std::size_t i) {
      return outputs[i].sequence->params->sampler.has_logits_processor();
    };
    const auto sample_row = [&](std::size_t i) {
      const Sequence& sequence = *outputs[i].sequence;
      const TokenHistory history{std::span(sequence.tokens()).first(outputs[i].history_size), sequence.prompt_size,
                                 &sequence.history_index};
      const auto sampled = sequence.params->sampler.sample_token(logits[i], history, sequence.random_key);
      if (!sampled) engine.context().throw_non_finite();
      *outputs[i].result = *sampled;
    };
    engine.context().thread_pool().parallel_for(outputs.size(), [&](std::size_t i, std::size_t /*thread*/) {
      if (!has_logits_processor(i)) sample_row(i);
    });
    const ReentrancyGuard guard(engine);  // A forward pass in a logits processor would overwrite `hidden`.
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (has_logits_processor(i)) sample_row(i);
    }
  }

  // Log-probabilities need the full LM head. It runs after sampling, so that requesting them cannot change a token.
  if (!logprob_rows.empty() && !full_logits) full_logits = engine.compute_logits(hidden);
  engine.context().thread_pool().parallel_for(logprob_rows.size(), [&](std::size_t i, std::size_t /*thread*/) {
    const OutputRow& output = logprob_rows[i];
    *output.logprobs =
        output.sequence->params->compute_logprobs(engine, (*full_logits)[output.row], output.result->token);
  });
  return entries_;
}

}  // namespace gpt2
