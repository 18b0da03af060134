#pragma once

#include <deque>

#include "interpret/attribution/metric.hpp"

namespace gpt2 {

/// A batch of prompt pairs and the activations of their two runs. A patch copies from the `source` run into the `base`
/// run: from clean to corrupt or, without a corrupt prompt, from zeros to the prompt.
///
/// The tokens before a pair's first difference are computed once, and are not recorded, patched or differentiated.
class PairBatch {
 public:
  /// A pair's prompts, with one continuation.
  struct PairSequence {
    std::size_t pair_index;  ///< The pair's index within the batch.
    Tokens source;
    Tokens base;
    std::size_t output_count;
    PositionContext position_context;
    std::size_t first_position;  ///< The first position that is recorded.
    std::size_t first_row;       ///< The row of `first_position` in the activation caches.
    KvCache cache{};             ///< The KV cache of the base run.
  };

  /// The source run records the sweep's site, and the base run `base_sites`. `hooks` follow the edits. Without
  /// corrupt prompts, Metric::kl is the divergence from a run without `hooks`.
  PairBatch(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep, const SweepOptions& options,
            std::vector<Site> base_sites, Hooks hooks = {});

  /// Runs the next batch of pairs and stores their metrics in the sweep. Returns false if none is left. `gradient`
  /// receives the metric's gradient at each row of the base run, which is the latest forward pass.
  bool run_next_batch(Matrix* gradient = nullptr);

  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] const Sweep& sweep() const { return sweep_; }
  [[nodiscard]] const std::shared_ptr<Edits>& edits() const { return options_.edits; }
  [[nodiscard]] std::size_t first_pair_index() const { return first_pair_index_; }
  [[nodiscard]] std::size_t end_pair_index() const { return first_pair_index_ + size(); }
  [[nodiscard]] std::size_t size() const { return readouts_.size(); }
  [[nodiscard]] const std::deque<PairSequence>& sequences() const { return sequences_; }
  [[nodiscard]] Readout& readout(std::size_t pair) { return readouts_[pair]; }
  [[nodiscard]] const ActivationCache& base() const { return base_; }
  [[nodiscard]] float base_metric(std::size_t pair) const { return base_metrics_[pair]; }
  /// 1 for pairs, and -1 without corrupt prompts, where the effect is what zero ablation removes.
  [[nodiscard]] float sign() const { return has_corrupt_ ? 1 : -1; }

  /// The activations of the source or base run in `columns` at `position`.
  [[nodiscard]] std::span<const float> get_source(const PairSequence& sequence, std::size_t position,
                                                  const ColumnRange& columns) const;
  [[nodiscard]] std::span<float> get_base(const PairSequence& sequence, std::size_t position,
                                          const ColumnRange& columns) const;

  /// Whether the sweep patches `position`. With `column`, whether it is that column's position.
  [[nodiscard]] bool is_selected(const PairSequence& sequence, std::size_t position,
                                 std::optional<std::size_t> column) const;

 private:
  bool select_pairs();
  void prefill_common_prefixes();
  std::vector<float> run_forward(Tokens PairSequence::*side, const Hooks& hooks, Matrix* gradient);

  Engine& engine_;
  const Tokenizer& tokenizer_;
  Sweep& sweep_;
  const SweepOptions& options_;
  Hooks edits_;
  Hooks hooks_;  // Includes the edits.
  bool has_corrupt_;
  LogitDirections directions_;
  ActivationCache source_;
  ActivationCache base_;
  std::vector<float> zeros_;

  std::size_t first_pair_index_ = 0;
  std::deque<Readout> readouts_;
  std::vector<std::vector<std::size_t>> positions_;  // The selected positions of each pair.
  std::deque<PairSequence> sequences_;
  std::vector<float> base_metrics_;
};

/// Validates the options and sets the sweep's dimensions.
void initialize_sweep(const Config& config, std::vector<TokenizedPair> pairs, const SweepOptions& options,
                      Sweep& sweep);
/// Averages the metrics after the last pair, and checks their difference. `max_effect` is a magnitude.
void finalize_sweep(Sweep& sweep, float max_effect);

/// One component of a sweep: columns at all selected positions, or at the one with the index `position`.
struct SweepComponent {
  ColumnRange columns;
  std::optional<std::size_t> position;
};
SweepComponent get_sweep_component(const Config& config, const Sweep& sweep, std::size_t layer, std::size_t column);

}  // namespace gpt2
