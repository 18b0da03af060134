// The gradient of a metric with respect to the activations at one site.

#include "activations/layout.hpp"
#include "interpret/attribution/differentiable_hooks.hpp"
#include "interpret/attribution/pair_batch.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// Collects the gradients of one backward pass. A prompt has a sequence for each continuation, and gets their sum.
class GradientRecorder : public Hook {
 public:
  GradientRecorder(const PairBatch& batch, const DifferentiableHooks& hooks, std::span<Gradients> results)
      : batch_(batch), hooks_(hooks), results_(results) {}

  [[nodiscard]] bool applies_to(Site /*site*/, std::size_t /*layer*/) const override { return true; }

  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView gradient) override {
    if (site == batch_.sweep().site) record_rows(layer, rows, gradient);
    hooks_.backward(site, layer, gradient);
    if (site == Site::z && batch_.sweep().site == Site::attn_pattern) record_rows(layer, rows, gradient);
  }

 private:
  void record_rows(std::size_t layer, std::span<const Row> rows, MatrixView gradient) const {
    const std::vector<std::size_t>& layers = results_[0].layers;
    const std::size_t layer_index = std::ranges::find(layers, layer) - layers.begin();
    for (std::size_t row = 0; layer_index < layers.size() && row < rows.size(); ++row) {
      const PairBatch::PairSequence& sequence = batch_.sequences()[rows[row].sequence_index];
      const Array<float>& values = results_[sequence.pair_index].values;
      if (rows[row].position >= values.shape()[0]) continue;
      const std::size_t size = values.row(0).size() / layers.size();
      const std::span<float> out = values.row(rows[row].position).subspan(layer_index * size, size);
      if (batch_.sweep().site != Site::attn_pattern) {
        std::ranges::transform(out, gradient[row], out.begin(), std::plus());
        continue;
      }
      // z = attention weights @ v, so a weight's gradient is the dot product of z's gradient and that key's v.
      const std::size_t head_size = batch_.engine().config().head_size();
      for (std::size_t i = 0, key_count = values.shape()[3]; i < size; ++i) {
        const ColumnRange head{Site::v, layer, i / key_count * head_size, head_size};
        out[i] += static_cast<float>(
            dot(gradient[row].subspan(head.first, head_size), batch_.get_base(sequence, i % key_count, head)));
      }
    }
  }

  const PairBatch& batch_;
  const DifferentiableHooks& hooks_;
  std::span<Gradients> results_;
};

}  // namespace

std::vector<Gradients> compute_gradients(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                                         const GradientOptions& options) {
  if (pairs.empty()) return {};
  if (options.metric == Metric::kl && options.hooks.empty())
    fail<UsageError>("metric kl is the divergence that hooks or interventions cause, so it requires one");
  const auto layout = resolve_layouts({.site = options.site, .layers = options.layers}, engine.config())[0];
  std::vector<Gradients> results;
  for (TokenizedPair& pair : pairs) {
    pair.corrupt.clear();
    results.push_back({pair, layout->layers, 0, Array<float>(layout->get_shape(pair.clean.ids.size()))});
  }

  Sweep sweep{.pairs = std::move(pairs),
              .site = options.site,
              .metric = options.metric,
              .clean_metrics = Array<float>({results.size()})};
  const SweepOptions sweep_options;
  const std::size_t first_layer = options.site == Site::final_norm ? engine.config().layer_count : layout->layers[0];
  DifferentiableHooks hooks(options.hooks, options.site, first_layer);
  std::vector<Site> cached_sites(BackwardState::kRequiredSites.begin(), BackwardState::kRequiredSites.end());
  if (options.site == Site::attn_pattern) cached_sites.push_back(Site::v);
  PairBatch batch(engine, tokenizer, sweep, sweep_options, cached_sites, followed_by({}, hooks));
  for (Matrix gradient; batch.run_next_batch(&gradient);) {
    GradientRecorder recorder(batch, hooks, std::span(results).subspan(batch.first_pair_index()));
    engine.context().backpropagate(gradient.view(), batch.base(), followed_by({}, recorder), false, first_layer);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    engine.context().check_finite(results[i].values);
    results[i].value = sweep.clean_metrics[i];
  }
  results[0].warnings = sweep.warnings;
  return results;
}

}  // namespace gpt2
