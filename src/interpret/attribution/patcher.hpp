#pragma once

#include <set>

#include "interpret/attribution/pair_batch.hpp"
#include "interpret/statistics.hpp"

namespace gpt2 {

/// Components that are patched together.
using Patch = std::vector<SweepComponent>;

/// Adds each row of `effects`, which is [patches, pairs], to its element of `stats`.
inline void accumulate_effects(const Array<float>& effects, std::span<RunningStats> stats) {
  for (std::size_t i = 0; i < effects.size(); ++i) stats[i / effects.shape()[1]].add(effects[i]);
}

/// Runs patches on each batch of pairs. Many patched runs share a forward pass, and each starts at the first layer and
/// position that its patch can change.
class Patcher : private Hook {
 public:
  /// With `receivers`, this does path patching, and each patch must be one component.
  Patcher(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep, const SweepOptions& options,
          std::vector<Receiver> receivers = {});

  [[nodiscard]] PairBatch& batch() { return batch_; }

  /// Returns the effects as [patches, pairs]. It is fastest if the patches are sorted by layer. `on_progress` receives
  /// the number of finished patches.
  Array<float> compute_effects(std::span<const Patch> patches,
                               const std::function<void(std::size_t)>& on_progress = {});

  /// Returns the joint effects of the first 1, 2, ... `components` as [components, pairs]. Each run starts at the new
  /// component's layer and overwrites the base run's residual stream, so call this last.
  Array<float> compute_cumulative_effects(const Patch& components);

 private:
  /// One sequence under one patch.
  struct PatchedRun {
    const PairBatch::PairSequence* sequence;
    const Patch* patch;
    std::size_t first_position;
    float* effect;
  };

  [[nodiscard]] std::size_t get_first_layer(const Patch& patch) const;
  [[nodiscard]] std::size_t get_first_changed_position(const PairBatch::PairSequence& sequence,
                                                       const Patch& patch) const;
  void queue_runs(const Patch& patch, std::size_t layer, std::span<float> effects);
  void run_batch();
  MatrixView run_direct_path();

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override;
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override;
  void apply_patch(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) const;
  void apply_path_patch(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values);
  void add_sender_change(const PatchedRun& run, std::size_t position, Site site, std::size_t layer,
                         std::span<float> residual) const;

  PairBatch batch_;
  Engine& engine_;
  std::vector<Receiver> receivers_;
  std::vector<PatchedRun> runs_;
  std::size_t row_count_ = 0;
  std::size_t layer_ = 0;  // The first layer of the queued runs.
  bool stores_residuals_ = false;
  std::set<std::pair<Site, std::size_t>> hooked_sites_;
  Matrix patched_residual_;  // The receivers' patched input. `normed_` and `qkv_` are recomputed from it.
  Matrix normed_;
  Matrix qkv_;
};

}  // namespace gpt2
