#include "interpret/attribution/pair_batch.hpp"

namespace gpt2 {

PairBatch::PairBatch(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep, const SweepOptions& options,
                     std::vector<Site> base_sites, Hooks hooks)
    : engine_(engine),
      tokenizer_(tokenizer),
      sweep_(sweep),
      options_(options),
      edits_(to_hooks(options.edits)),
      hooks_(std::move(hooks)),
      has_corrupt_(!sweep.pairs[0].corrupt.empty()),
      directions_(engine),
      source_({sweep.site}),
      base_(std::move(base_sites)),
      zeros_(std::max(engine.config().hidden_size, engine.config().intermediate_size)) {
  hooks_.insert(hooks_.begin(), edits_.begin(), edits_.end());
}

bool PairBatch::run_next_batch(Matrix* gradient) {
  if (!select_pairs()) return false;
  prefill_common_prefixes();
  std::vector<float> clean =
      has_corrupt_ ? run_forward(&PairSequence::source, followed_by(hooks_, source_), nullptr) : std::vector<float>();
  if (!has_corrupt_ && sweep_.metric == Metric::kl && hooks_ != edits_)
    run_forward(&PairSequence::base, edits_, nullptr);
  base_metrics_ = run_forward(&PairSequence::base, followed_by(hooks_, base_), gradient);
  std::ranges::copy(has_corrupt_ ? clean : base_metrics_, &sweep_.clean_metrics[first_pair_index_]);
  if (has_corrupt_) std::ranges::copy(base_metrics_, &sweep_.corrupt_metrics[first_pair_index_]);
  return true;
}

bool PairBatch::select_pairs() {
  // A recorded row takes 0.5 MB in GPT-2 small, and larger batches are no faster.
  constexpr std::size_t kMaxRecordedRows = 192;
  constexpr std::size_t kMaxCachedTokens = 1024;
  first_pair_index_ += readouts_.size();
  readouts_.clear();
  positions_.clear();
  sequences_.clear();
  for (std::size_t recorded_count = 0, cached_count = 0; end_pair_index() < sweep_.pairs.size() &&
                                                         recorded_count < kMaxRecordedRows &&
                                                         cached_count < kMaxCachedTokens;) {
    const TokenizedPair& pair = sweep_.pairs[end_pair_index()];
    const Tokens& clean = pair.clean.ids;
    const Tokens& base = has_corrupt_ ? pair.corrupt : clean;
    positions_.push_back(options_.positions.resolve(clean.size()));
    std::size_t first = has_corrupt_ ? std::ranges::mismatch(clean, base).in1 - clean.begin() : positions_.back()[0];
    first = std::min(first, clean.size() - 1);
    for (const Tokens& continuation : readouts_.emplace_back(pair, sweep_.metric, directions_).continuations) {
      PairSequence& sequence = sequences_.emplace_back(PairSequence{
          size() - 1, clean, base, continuation.size() + 1, pair.clean.get_position_context(), first, recorded_count});
      for (Tokens* side : {&sequence.source, &sequence.base})
        side->insert(side->end(), continuation.begin(), continuation.end());
      recorded_count += sequence.base.size() - first;
      cached_count += sequence.base.size();
    }
  }
  return size() > 0;
}

/// Prompts from one template share a prefix, so each forks the KV cache of the longest earlier match.
void PairBatch::prefill_common_prefixes() {
  PrefixCache empty_cache(engine_.config());
  std::vector<std::shared_ptr<CachedPrefix>> prefixes;
  std::vector<PrefixMatch> in_flight;
  std::vector<SequenceInput> inputs;
  for (const PairSequence& sequence : sequences_) {
    const auto tokens = std::span(sequence.base).first(sequence.first_position);
    const PrefixCacheKey key = make_cache_key(edits_, sequence.position_context, 0, 0);
    KvCache cache =
        empty_cache.find_longest_prefix(tokens, key, in_flight).fork_cache(engine_.config(), sequence.first_position);
    const auto& prefix = prefixes.emplace_back(
        std::make_shared<CachedPrefix>(CachedPrefix{{tokens.begin(), tokens.end()}, std::move(cache), key}));
    in_flight.push_back({prefix, tokens.size()});
    const auto uncomputed = tokens.subspan(prefix->cache.size());
    if (!uncomputed.empty()) inputs.push_back({&prefix->cache, uncomputed, 0, 0, sequence.position_context});
  }
  if (!inputs.empty()) engine_.forward(inputs, edits_);
  for (std::size_t i = 0; i < sequences_.size(); ++i) sequences_[i].cache = std::move(prefixes[i]->cache);
}

std::vector<float> PairBatch::run_forward(Tokens PairSequence::*side, const Hooks& hooks, Matrix* gradient) {
  std::vector<SequenceInput> inputs;
  for (PairSequence& sequence : sequences_) {
    const auto tokens = std::span(sequence.*side).subspan(sequence.first_position);
    sequence.cache = sequence.cache.fork(sequence.first_position, sequence.base.size());
    inputs.push_back({&sequence.cache, tokens, tokens.size(), 0, sequence.position_context});
  }
  const MatrixView hidden = engine_.forward(inputs, hooks);

  std::vector<std::size_t> rows;  // The rows that the metrics read.
  for (const PairSequence& sequence : sequences_) {
    for (std::size_t i = sequence.output_count; i > 0; --i)
      rows.push_back(sequence.first_row + sequence.base.size() - sequence.first_position - i);
  }
  const Matrix outputs(rows.size(), hidden.column_count);
  for (std::size_t i = 0; i < rows.size(); ++i) std::ranges::copy(hidden[rows[i]], outputs[i].begin());
  if (first_pair_index_ == 0 && (side == &PairSequence::source || !has_corrupt_))
    sweep_.warnings = check_target_spaces(engine_, tokenizer_, sweep_.pairs[0], outputs.view());

  std::vector<Readout*> readouts(size());
  std::ranges::transform(readouts_, readouts.begin(), [](Readout& readout) { return &readout; });
  Matrix output_gradient;
  std::vector<float> metrics = compute_metrics(engine_, sweep_.metric, readouts, outputs.view(),
                                               gradient != nullptr ? &output_gradient : nullptr);
  if (gradient != nullptr) {
    *gradient = Matrix(hidden.row_count, hidden.column_count);
    for (std::size_t i = 0; i < rows.size(); ++i) std::ranges::copy(output_gradient[i], (*gradient)[rows[i]].begin());
  }
  return metrics;
}

std::span<const float> PairBatch::get_source(const PairSequence& sequence, std::size_t position,
                                             const ColumnRange& columns) const {
  if (!has_corrupt_) return std::span(zeros_).first(columns.count);
  return source_.at(columns.site, columns.layer)[sequence.first_row + position - sequence.first_position].subspan(
      columns.first, columns.count);
}

std::span<float> PairBatch::get_base(const PairSequence& sequence, std::size_t position,
                                     const ColumnRange& columns) const {
  return base_.at(columns.site, columns.layer)[sequence.first_row + position - sequence.first_position].subspan(
      columns.first, columns.count);
}

bool PairBatch::is_selected(const PairSequence& sequence, std::size_t position,
                            std::optional<std::size_t> column) const {
  const std::vector<std::size_t>& selected = positions_[sequence.pair_index];
  if (column) return position == selected[selected.size() - sweep_.column_count + *column];
  return options_.positions.selects_all() || std::ranges::binary_search(selected, position);
}

}  // namespace gpt2
