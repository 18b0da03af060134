// Attribution patching. To first order, a patch's effect is the change in the component's activations times the
// metric's gradient, and one backward pass gives that gradient for every component.

#include "interpret/attribution/patcher.hpp"
#include "util/mix.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kPhaseCount = 3;  // The progress phases: estimates, single patches and joint patches.

/// Accumulates the estimates from the gradients of a backward pass.
class Estimator : public Hook {
 public:
  explicit Estimator(const PairBatch& batch)
      : estimates({batch.size(), batch.sweep().layers.size() * batch.sweep().column_count}),
        batch_(batch),
        sweep_(batch.sweep()) {}

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return site == sweep_.site || (batch_.edits() && batch_.edits()->applies_to(site, layer));
  }

  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView gradient) override {
    // Patches apply after the edits, so in the backward pass they come first.
    const std::size_t layer_index = std::ranges::find(sweep_.layers, layer) - sweep_.layers.begin();
    for (std::size_t row = 0; site == sweep_.site && layer_index < sweep_.layers.size() && row < rows.size(); ++row) {
      const PairBatch::PairSequence& sequence = batch_.sequences()[rows[row].sequence_index];
      add_row(sequence, rows[row].position, {site, layer, 0, gradient.column_count}, gradient[row],
              &estimates.row(sequence.pair_index)[layer_index * sweep_.column_count]);
    }
    if (batch_.edits()) batch_.edits()->apply_factors(site, layer, rows, gradient);
  }

  Array<float> estimates;  ///< The estimated effects, as [pairs of the batch, components].

 private:
  void add_row(const PairBatch::PairSequence& sequence, std::size_t position, const ColumnRange& columns,
               std::span<const float> gradient, float* out) const {
    if (!batch_.is_selected(sequence, position, std::nullopt)) return;
    const std::span<const float> source = batch_.get_source(sequence, position, columns);
    const std::span<const float> base = batch_.get_base(sequence, position, columns);
    const bool by_position = sweep_.is_by_position();
    const std::size_t component_size = by_position ? columns.count : columns.count / sweep_.column_count;
    for (std::size_t column = 0; column < sweep_.column_count; ++column) {
      if (by_position && !batch_.is_selected(sequence, position, column)) continue;
      float sum = 0;
      for (std::size_t i = by_position ? 0 : column * component_size, end = i + component_size; i < end; ++i)
        sum += (source[i] - base[i]) * gradient[i];
      out[column] += batch_.sign() * sum;
    }
  }

  const PairBatch& batch_;
  const Sweep& sweep_;
};

/// Draws one other component for each of `selected`, from the same layer if any is left there.
std::vector<std::size_t> draw_control(const std::vector<std::size_t>& selected, std::size_t component_count,
                                      std::size_t column_count, std::uint64_t seed) {
  std::vector<bool> is_used(component_count);
  for (const std::size_t component : selected) is_used[component] = true;
  std::vector<std::size_t> control;
  for (const std::size_t reference : selected) {
    std::vector<std::size_t> available;
    for (const bool any_layer : {false, true}) {
      if (!available.empty()) break;
      for (std::size_t component = 0; component < component_count; ++component) {
        if (!is_used[component] && (any_layer || component / column_count == reference / column_count))
          available.push_back(component);
      }
    }
    if (available.empty()) break;
    control.push_back(available[mix_hash(seed, control.size()) % available.size()]);
    is_used[control.back()] = true;
  }
  return control;
}

/// The phases of one call of `attribute`. A component is an index into AttributionResult::estimates.
struct Attributor {
  struct Candidate {
    std::size_t component;
    MeanEstimate effect{};
  };

  void report_progress(std::size_t phase, const PairBatch& batch) const {
    if (options.on_progress)
      options.on_progress(phase * result.pairs.size() + batch.end_pair_index(), kPhaseCount * result.pairs.size());
  }

  [[nodiscard]] SweepComponent get_component(std::size_t component) const {
    return get_sweep_component(engine.config(), result, result.layers[component / result.column_count],
                               component % result.column_count);
  }

  [[nodiscard]] std::vector<RunningStats> estimate_effects() const {
    std::vector<Site> base_sites(BackwardState::kRequiredSites.begin(), BackwardState::kRequiredSites.end());
    base_sites.push_back(result.site);
    PairBatch batch(engine, tokenizer, result, options, base_sites);
    std::vector<RunningStats> stats(result.layers.size() * result.column_count);
    for (Matrix gradient; batch.run_next_batch(&gradient);) {
      Estimator estimator(batch);
      engine.context().backpropagate(gradient.view(), batch.base(), followed_by({}, estimator),
                                     result.method == AttributionMethod::relp);
      engine.context().check_finite(estimator.estimates);
      for (std::size_t pair = 0; pair < batch.size(); ++pair) {
        for (std::size_t i = 0; const float estimate : estimator.estimates.row(pair)) stats[i++].add(estimate);
      }
      report_progress(0, batch);
    }
    return stats;
  }

  /// Patches each of `candidates` alone on the pairs of `sweep`, sets its `effect`, and sorts them by |effect|.
  void rank_by_effect(Sweep& sweep, std::vector<Candidate>& candidates) const {
    std::vector<std::size_t> order = IndexList().resolve(candidates.size());  // A layer's patches share forward passes.
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return candidates[i].component / result.column_count; });
    std::vector<Patch> patches(order.size());
    for (std::size_t i = 0; i < order.size(); ++i) patches[i] = {get_component(candidates[order[i]].component)};

    Patcher patcher(engine, tokenizer, sweep, options);
    std::vector<RunningStats> stats(patches.size());
    while (patcher.batch().run_next_batch()) {
      accumulate_effects(patcher.compute_effects(patches), stats);
      if (&sweep == &result) report_progress(1, patcher.batch());
    }
    for (std::size_t i = 0; i < order.size(); ++i) candidates[order[i]].effect = stats[i].get_estimate();
    std::ranges::stable_sort(candidates, std::greater(),
                             [](const Candidate& entry) { return std::abs(entry.effect.value); });
  }

  /// A linear estimate underrates a component that acts like a switch, so many candidates are patched. On a large
  /// dataset they are screened on a few pairs, and the top ones by either criterion are then patched on all.
  [[nodiscard]] std::vector<Candidate> select_top_components(std::span<const float> magnitudes,
                                                             std::size_t top_k) const {
    constexpr std::size_t kMinCandidates = 100;
    constexpr std::size_t kScreeningPairs = 4;
    std::vector<Candidate> candidates;
    for (const std::size_t component : find_top_k_indices(magnitudes, std::max(kMinCandidates, top_k)))
      candidates.push_back({component});
    if (result.pairs.size() > kScreeningPairs && candidates.size() > top_k) {
      Sweep screening = result;
      screening.clean_metrics = Array<float>({kScreeningPairs});
      screening.corrupt_metrics = Array<float>({kScreeningPairs});
      screening.pairs.clear();
      for (std::size_t i = 0; i < kScreeningPairs; ++i)
        screening.pairs.push_back(result.pairs[i * (result.pairs.size() - 1) / (kScreeningPairs - 1)]);
      std::vector<Candidate> screened = candidates;
      rank_by_effect(screening, screened);
      candidates.resize(top_k);
      for (const Candidate& entry : std::span(screened).first(top_k)) {
        if (std::ranges::count(candidates, entry.component, &Candidate::component) == 0) candidates.push_back(entry);
      }
    }
    rank_by_effect(result, candidates);
    candidates.resize(top_k);
    return candidates;
  }

  /// Patches the `control` components together, and the first 1, 2, ... of `top_components` together.
  void measure_joint_effects(const Patch& top_components, const Patch& control) const {
    Patcher patcher(engine, tokenizer, result, options);
    RunningStats control_stats;
    std::vector<RunningStats> stats(top_components.size());
    while (patcher.batch().run_next_batch()) {
      accumulate_effects(patcher.compute_effects({&control, 1}), {&control_stats, 1});
      accumulate_effects(patcher.compute_cumulative_effects(top_components), stats);
      report_progress(2, patcher.batch());
    }
    if (!control.empty()) result.control_effect = control_stats.get_estimate();
    for (std::size_t i = 0; i < stats.size(); ++i) result.top_components[i].cumulative_effect = stats[i].get_estimate();
  }

  Engine& engine;
  const Tokenizer& tokenizer;
  const AttributeOptions& options;
  AttributionResult& result;
};

}  // namespace

AttributionResult attribute(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                            const AttributeOptions& options) {
  AttributionResult result;
  initialize_sweep(engine.config(), std::move(pairs), options, result);
  const bool are_components_small = options.over == SweepAxis::neurons || options.over == SweepAxis::heads;
  result.method = options.method.value_or(are_components_small ? AttributionMethod::gradient : AttributionMethod::relp);
  result.seed = options.seed;

  const Attributor attributor{engine, tokenizer, options, result};
  const std::vector<RunningStats> stats = attributor.estimate_effects();
  result.estimates = Array<float>({result.layers.size(), result.column_count});
  std::vector<float> magnitudes(stats.size());
  for (std::size_t component = 0; component < stats.size(); ++component)
    magnitudes[component] = std::abs(result.estimates[component] = stats[component].get_estimate().value);

  const auto create_effect = [&](std::size_t component, MeanEstimate effect) {
    return AttributionResult::ComponentEffect{result.layers[component / result.column_count],
                                              component % result.column_count, stats[component].get_estimate(), effect};
  };
  if (const std::size_t top_k = std::min(stats.size(), options.top_k.value_or(stats.size() <= 48 ? 48 : 10));
      top_k > 0) {
    std::vector<std::size_t> selected;
    Patch top_patch;
    Patch control_patch;
    for (const auto& [component, effect] : attributor.select_top_components(magnitudes, top_k)) {
      result.top_components.push_back(create_effect(selected.emplace_back(component), effect));
      top_patch.push_back(attributor.get_component(component));
    }
    for (const std::size_t component : draw_control(selected, stats.size(), result.column_count, options.seed)) {
      result.control.push_back(create_effect(component, {}));
      control_patch.push_back(attributor.get_component(component));
    }
    attributor.measure_joint_effects(top_patch, control_patch);
  }

  const float max_effect = result.top_components.empty() ? 0 : std::abs(result.top_components[0].effect.value);
  finalize_sweep(result, max_effect);
  if (std::abs(result.control_effect.value) > max_effect) {
    result.warnings.emplace_back(
        "the random control has more effect than any listed component, so the estimates missed large effects; "
        "increase top, or use patch");
  }
  return result;
}

}  // namespace gpt2
