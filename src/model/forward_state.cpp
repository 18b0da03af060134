#include "model/forward_state.hpp"

#include "util/fail.hpp"

namespace gpt2 {
namespace {

void validate_input(const Config& config, const SequenceInput& input) {
  if (input.cache == nullptr || input.tokens.empty() || input.output_count > input.tokens.size())
    fail<UsageError>("a sequence input needs a cache, at least one token, and no more outputs than tokens");
  if (!input.cache->is_compatible(config)) fail<UsageError>("the KV cache was allocated for a model of another shape");
  check_tokens(config, input.tokens);
}

}  // namespace

void ForwardState::begin_pass(const Config& config, std::span<const SequenceInput> batch, const Hooks& pass_hooks) {
  sequences.clear();
  tokens.clear();
  rows.clear();
  hooks = &pass_hooks;
  for (const SequenceInput& input : batch) validate_input(config, input);
  for (const SequenceInput& input : batch) {
    const std::size_t start = input.cache->size();
    const std::size_t end = start + input.tokens.size();
    PositionContext context = input.position_context;
    if (context.last_position == SIZE_MAX) context.last_position = input.position_offset + end - 1;
    input.cache->resize(end);
    sequences.push_back({input.cache, start, rows.size(), input.tokens.size(), input.output_count});
    tokens.insert(tokens.end(), input.tokens.begin(), input.tokens.end());
    for (std::size_t index = start; index < end; ++index)
      rows.push_back({sequences.size() - 1, input.position_offset + index, context});
  }
}

void ForwardState::rollback_caches() const {
  for (const SequenceRows& sequence : sequences)
    sequence.cache->resize(std::min(sequence.cache->size(), sequence.initial_cache_size));
}

bool ForwardState::has_hook(Site site, std::size_t layer) const {
  return std::ranges::any_of(*hooks, [&](const auto& hook) { return hook->applies_to(site, layer); });
}

void ForwardState::drop_finished_rows(Site next_site, std::size_t layer, Matrix& activations) {
  if (layer + 1 != end_layer) return;
  const auto has_later_hook = [&](Site site) {  // Site is declared in execution order.
    return site >= next_site && has_hook(site, site == Site::final_norm ? 0 : layer);
  };
  if (std::ranges::none_of(list_enum_values<Site>(), has_later_hook)) keep_output_rows(activations);
}

MatrixView ForwardState::run_hooks(Site site, std::size_t layer, MatrixView values) const {
  for (const auto& hook : *hooks) {
    if (hook->applies_to(site, layer)) hook->visit(site, layer, rows, values);
  }
  return values;
}

void ForwardState::keep_output_rows(Matrix& activations) {
  std::size_t kept_count = 0;
  for (SequenceRows& sequence : sequences) {
    const std::size_t first = sequence.first_row + sequence.row_count - sequence.output_count;
    sequence.first_row = kept_count;
    sequence.row_count = sequence.output_count;
    for (std::size_t row = first; row < first + sequence.output_count; ++row, ++kept_count) {
      if (row == kept_count) continue;
      std::ranges::copy(residual[row], residual[kept_count].begin());
      std::ranges::copy(activations[row], activations[kept_count].begin());
      rows[kept_count] = rows[row];
    }
  }
  rows.resize(kept_count);
  residual.truncate_rows(kept_count);
  activations.truncate_rows(kept_count);
}

}  // namespace gpt2
