#include "interpret/attribution/patcher.hpp"

namespace gpt2 {
namespace {

/// The site at which a receiver reads the residual stream.
std::pair<Site, std::size_t> get_input_site(const Receiver& receiver) {
  return {receiver.site == Site::mlp_norm ? Site::resid_mid : Site::resid_pre, receiver.layer};
}

bool precedes(const ColumnRange& sender, Site site, std::size_t layer) {
  return std::pair(sender.layer, sender.site) <= std::pair(layer, site);
}

}  // namespace

Patcher::Patcher(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep, const SweepOptions& options,
                 std::vector<Receiver> receivers)
    : batch_(engine, tokenizer, sweep, options,
             receivers.empty() ? std::vector{Site::resid_pre}
                               : std::vector{Site::resid_pre, sweep.site, Site::resid_post}),
      engine_(engine),
      receivers_(std::move(receivers)) {}

/// Returns the layer count if only the logits change, and SIZE_MAX if nothing does.
std::size_t Patcher::get_first_layer(const Patch& patch) const {
  std::size_t first = SIZE_MAX;
  for (const SweepComponent& component : patch) {
    if (receivers_.empty()) first = std::min(first, component.columns.layer);
    for (const Receiver& receiver : receivers_) {
      if (receiver.site == Site::final_norm) return engine_.config().layer_count;
      if (precedes(component.columns, get_input_site(receiver).first, receiver.layer))
        first = std::min(first, receiver.layer);
    }
  }
  return first;
}

std::size_t Patcher::get_first_changed_position(const PairBatch::PairSequence& sequence, const Patch& patch) const {
  std::size_t position = sequence.first_position;
  const auto is_patched = [&](const SweepComponent& component) {
    return batch_.is_selected(sequence, position, component.position);
  };
  while (position < sequence.base.size() && std::ranges::none_of(patch, is_patched)) ++position;
  return position;
}

Array<float> Patcher::compute_effects(std::span<const Patch> patches,
                                      const std::function<void(std::size_t)>& on_progress) {
  Array<float> effects({patches.size(), batch_.size()});
  for (std::size_t index = 0; index < patches.size(); ++index) {
    const std::size_t layer = get_first_layer(patches[index]);
    if (layer != SIZE_MAX) queue_runs(patches[index], layer, effects.row(index));
    if (on_progress) on_progress(index);
  }
  run_batch();
  return effects;
}

Array<float> Patcher::compute_cumulative_effects(const Patch& components) {
  Array<float> effects({components.size(), batch_.size()});
  stores_residuals_ = true;
  for (Patch patch; const SweepComponent& component : components) {
    patch.push_back(component);
    queue_runs(patch, component.columns.layer, effects.row(patch.size() - 1));
    run_batch();
  }
  stores_residuals_ = false;
  return effects;
}

/// Queues a run from `layer` on for each sequence that the patch can change. `run_batch` writes their effects.
void Patcher::queue_runs(const Patch& patch, std::size_t layer, std::span<float> effects) {
  const auto& sequences = batch_.sequences();
  for (auto sequence = sequences.begin(); sequence != sequences.end();) {
    const std::size_t pair = sequence->pair_index;
    const auto end =
        std::find_if(sequence, sequences.end(), [&](const auto& other) { return other.pair_index != pair; });
    const bool is_changed = std::any_of(sequence, end, [&](const auto& candidate) {
      return get_first_changed_position(candidate, patch) < candidate.base.size();
    });
    if (row_count_ >= kMaxBatchedTokens / 2 || layer_ != layer) run_batch();
    layer_ = layer;
    for (; sequence != end; ++sequence) {
      if (!is_changed) continue;
      const std::size_t first =
          std::min(get_first_changed_position(*sequence, patch), sequence->base.size() - sequence->output_count);
      runs_.push_back({&*sequence, &patch, first, &effects[pair]});
      row_count_ += sequence->base.size() - first;
    }
  }
}

void Patcher::run_batch() {
  if (runs_.empty()) return;
  std::deque<KvCache> caches;
  std::vector<SequenceInput> inputs;
  hooked_sites_ = {{Site::resid_pre, layer_}};
  for (const Receiver& receiver : receivers_)
    hooked_sites_.insert({get_input_site(receiver), {receiver.site, receiver.layer}});
  for (std::size_t i = 0; layer_ < engine_.config().layer_count && i < runs_.size(); ++i) {
    const PairBatch::PairSequence& sequence = *runs_[i].sequence;
    caches.push_back(sequence.cache.fork(runs_[i].first_position, sequence.base.size()));
    inputs.push_back({&caches.back(), std::span(sequence.base).subspan(runs_[i].first_position), sequence.output_count,
                      0, sequence.position_context});
    for (const SweepComponent& component : *runs_[i].patch)
      hooked_sites_.emplace(component.columns.site, component.columns.layer);
  }
  const MatrixView hidden =
      inputs.empty() ? run_direct_path()
                     : engine_.forward(inputs, followed_by(to_hooks(batch_.edits()), *this), {.first = layer_});

  // The sequences of one pair are adjacent, and give one metric together.
  const auto is_same_pair = [](const PatchedRun& a, const PatchedRun& b) { return a.effect == b.effect; };
  runs_.erase(std::unique(runs_.begin(), runs_.end(), is_same_pair), runs_.end());
  std::vector<Readout*> readouts;
  readouts.reserve(runs_.size());
  for (const PatchedRun& run : runs_) readouts.push_back(&batch_.readout(run.sequence->pair_index));
  const std::vector<float> metrics = compute_metrics(engine_, batch_.sweep().metric, readouts, hidden);
  for (std::size_t i = 0; i < runs_.size(); ++i)
    *runs_[i].effect = batch_.sign() * (metrics[i] - batch_.base_metric(runs_[i].sequence->pair_index));
  runs_.clear();
  row_count_ = 0;
}

/// The direct path to the logits needs no block: it is the base run's final residual stream plus the sender's change.
MatrixView Patcher::run_direct_path() {
  const ColumnRange last{Site::resid_post, engine_.config().layer_count - 1, 0, engine_.config().hidden_size};
  std::vector<std::pair<const PatchedRun*, std::size_t>> output_rows;
  for (const PatchedRun& run : runs_) {
    for (std::size_t i = run.sequence->output_count; i > 0; --i)
      output_rows.emplace_back(&run, run.sequence->base.size() - i);
  }
  const MatrixView residual = patched_residual_.reshape(output_rows.size(), last.count);
  engine_.context().for_each_row(residual.row_count, [&](std::size_t row) {
    const auto [run, position] = output_rows[row];
    std::ranges::copy(batch_.get_base(*run->sequence, position, last), residual[row].begin());
    add_sender_change(*run, position, last.site, last.layer, residual[row]);
  });
  return engine_.context().apply_final_norm(residual, normed_);
}

bool Patcher::applies_to(Site site, std::size_t layer) const {
  return hooked_sites_.contains({site, layer}) || (stores_residuals_ && site == Site::resid_pre);
}

void Patcher::visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) {
  for (std::size_t row = 0; site == Site::resid_pre && row < rows.size(); ++row) {
    const PairBatch::PairSequence& sequence = *runs_[rows[row].sequence_index].sequence;
    const std::span<float> stored =
        batch_.get_base(sequence, rows[row].position, {site, layer, 0, values.column_count});
    // Earlier layers are skipped, because the patch does not change them.
    if (layer == layer_) std::ranges::copy(stored, values[row].begin());
    if (layer > layer_ && stores_residuals_) std::ranges::copy(values[row], stored.begin());
  }
  receivers_.empty() ? apply_patch(site, layer, rows, values) : apply_path_patch(site, layer, rows, values);
}

void Patcher::apply_patch(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) const {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const PatchedRun& run = runs_[rows[row].sequence_index];
    for (const auto& [columns, position] : *run.patch) {
      if (columns.site == site && columns.layer == layer &&
          batch_.is_selected(*run.sequence, rows[row].position, position))
        std::ranges::copy(batch_.get_source(*run.sequence, rows[row].position, columns), &values[row][columns.first]);
    }
  }
}

/// At a receiver's input, recomputes its norm and projection with the sender's change added. At the receiver's own
/// site, substitutes that result.
void Patcher::apply_path_patch(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) {
  const Block& block = engine_.context().transformer().blocks[layer];
  EngineContext& context = engine_.context();
  const auto is_input_site = [&](const Receiver& receiver) {
    return get_input_site(receiver) == std::pair(site, layer);
  };
  if (std::ranges::any_of(receivers_, is_input_site)) {
    const MatrixView residual = patched_residual_.assign(values);
    context.for_each_row(rows.size(), [&](std::size_t row) {
      add_sender_change(runs_[rows[row].sequence_index], rows[row].position, site, layer, residual[row]);
    });
    context.apply_norm(site == Site::resid_mid ? block.mlp_norm : block.attention_norm, residual, normed_);
    if (site == Site::resid_pre) context.apply_linear(block.qkv_proj, normed_.view(), qkv_);
  }
  for (const Receiver& receiver : receivers_) {
    if (receiver.site != site || receiver.layer != layer) continue;
    const std::size_t size = site == Site::mlp_norm ? values.column_count : block.config.head_size();
    const MatrixView recomputed = site == Site::mlp_norm ? normed_.view() : block.slice_qkv(qkv_.view(), site);
    recomputed.slice_columns(receiver.head * size, size).copy_to(values.slice_columns(receiver.head * size, size));
  }
}

/// Adds the change in the sender's output to `residual`, if the sender precedes `site` of `layer`.
void Patcher::add_sender_change(const PatchedRun& run, std::size_t position, Site site, std::size_t layer,
                                std::span<float> residual) const {
  const auto& [columns, position_index] = run.patch->front();
  if (!precedes(columns, site, layer) || !batch_.is_selected(*run.sequence, position, position_index)) return;
  const std::span<const float> source = batch_.get_source(*run.sequence, position, columns);
  const std::span<const float> base = batch_.get_base(*run.sequence, position, columns);
  std::vector<float> change(residual.size());
  if (columns.site == Site::z || columns.site == Site::mlp_post) {  // These are projected into the residual stream.
    const Block& block = engine_.context().transformer().blocks[columns.layer];
    std::vector<float> weights(residual.size());
    for (std::size_t i = 0; i < columns.count; ++i) {
      (columns.site == Site::z ? block.out_proj : block.down_proj).weight().read_row(columns.first + i, weights);
      for (std::size_t j = 0; j < weights.size(); ++j) change[j] += (source[i] - base[i]) * weights[j];
    }
    const Row row{0, position, run.sequence->position_context};
    if (batch_.edits()) {
      batch_.edits()->apply_factors(columns.site == Site::z ? Site::attn_out : Site::mlp_out, columns.layer, {&row, 1},
                                    {change.data(), 1, change.size(), change.size()});
    }
  } else {
    std::ranges::transform(source, base, change.begin(), std::minus());
  }
  std::ranges::transform(residual, change, residual.begin(), std::plus());
}

}  // namespace gpt2
