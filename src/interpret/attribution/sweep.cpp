// Sweep initialization and finalization, shared by `patch` and `attribute`.

#include "interpret/attribution/pair_batch.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

Site get_sweep_site(const SweepOptions& options) {
  if (options.site && options.over != SweepAxis::layers) fail<UsageError>("site requires over to be layers");
  constexpr std::array kResidualWidthSites = {Site::resid_pre, Site::resid_mid, Site::resid_post, Site::attn_out,
                                              Site::mlp_out};
  if (options.site && std::ranges::count(kResidualWidthSites, *options.site) == 0)
    fail<UsageError>("site must be resid_pre, resid_mid, resid_post, attn_out or mlp_out, not {}",
                     to_string(*options.site));
  switch (options.over) {
    case SweepAxis::heads: return Site::z;
    case SweepAxis::neurons: return Site::mlp_post;
    case SweepAxis::mlps: return Site::mlp_out;
    default: return options.site.value_or(Site::resid_pre);
  }
}

/// If the prompts have different positions, they are aligned at their ends, with negative indices.
std::vector<std::int64_t> align_positions(const std::vector<TokenizedPair>& pairs, const IndexList& list) {
  const std::size_t size = pairs[0].clean.ids.size();
  const std::vector<std::size_t> first = list.resolve(size);
  std::size_t min_count = first.size();
  bool are_equal = true;
  for (const TokenizedPair& pair : pairs) {
    const std::vector<std::size_t> selected = list.resolve(pair.clean.ids.size());
    min_count = std::min(min_count, selected.size());
    are_equal = are_equal && selected == first;
  }
  std::vector<std::int64_t> positions(first.end() - static_cast<std::ptrdiff_t>(min_count), first.end());
  for (std::int64_t& position : positions) position -= are_equal ? 0 : static_cast<std::int64_t>(size);
  return positions;
}

std::optional<std::string> check_baseline_difference(const Sweep& sweep, float max_effect) {
  const float gap = sweep.gap.value;
  const std::string_view metric = to_string(sweep.metric);
  const bool has_corrupt = !sweep.pairs[0].corrupt.empty();
  const float min_gap = sweep.metric == Metric::prob || sweep.metric == Metric::kl ? 0.02F : 0.5F;
  const std::string subject = has_corrupt ? fmt::format("the prompts differ by only {:.3f} in {}", gap, metric)
                                          : fmt::format("the text's {} is only {:.3f}", metric, gap);
  if (!has_corrupt && sweep.metric == Metric::logprob && sweep.pairs[0].versus.empty())
    return "a log-probability has no natural zero, so shares of it mean little; read the raw effects";
  if (std::abs(gap) < min_gap) return subject + ", so shares of that mean little; read the raw effects";
  if (gap < 0 && sweep.metric != Metric::kl) {
    return fmt::format("the gap has the wrong sign ({:.3f}): {}, so every share is turned round; read the raw effects",
                       gap,
                       has_corrupt ? "the corrupt prompt favours the target more than the clean one does"
                                   : "the text does not favour the target");
  }
  if (std::abs(gap) < 2 * sweep.gap.standard_error.value_or(0))
    return subject + ", which is less than two standard errors, so shares of that mean little; read the raw effects";
  if (max_effect > 3 * std::abs(gap))
    return subject + ", far less than single units move it, so shares of that mean little; read the raw effects";
  return std::nullopt;
}

}  // namespace

void initialize_sweep(const Config& config, std::vector<TokenizedPair> pairs, const SweepOptions& options,
                      Sweep& sweep) {
  if (pairs.empty()) fail("at least one prompt is required");
  const bool has_corrupt = !pairs[0].corrupt.empty();
  if (std::ranges::any_of(pairs, [&](const TokenizedPair& pair) { return pair.corrupt.empty() == has_corrupt; }))
    fail("either all pairs or none must have a corrupt prompt");
  if (!has_corrupt && options.metric == Metric::kl) fail<UsageError>("the metric kl requires a corrupt prompt");
  sweep.over = options.over;
  sweep.site = get_sweep_site(options);
  sweep.metric = options.metric;
  sweep.layers = options.layers.resolve(options.over == SweepAxis::tokens ? 1 : config.layer_count);
  sweep.positions = align_positions(pairs, options.positions);
  sweep.column_count = sweep.is_by_position() ? sweep.positions.size() : 1;
  if (options.over == SweepAxis::heads) sweep.column_count = config.head_count;
  if (options.over == SweepAxis::neurons) sweep.column_count = config.intermediate_size;
  sweep.clean_metrics = Array<float>({pairs.size()});
  sweep.corrupt_metrics = Array<float>({pairs.size()});
  sweep.pairs = std::move(pairs);
}

void finalize_sweep(Sweep& sweep, float max_effect) {
  RunningStats clean;
  RunningStats corrupt;
  RunningStats gap;
  for (std::size_t i = 0; i < sweep.pairs.size(); ++i) {
    clean.add(sweep.clean_metrics[i]);
    corrupt.add(sweep.corrupt_metrics[i]);
    gap.add(sweep.clean_metrics[i] - sweep.corrupt_metrics[i]);
  }
  sweep.clean = clean.get_estimate();
  sweep.corrupt = corrupt.get_estimate();
  sweep.gap = gap.get_estimate();
  sweep.gap_warning = check_baseline_difference(sweep, max_effect);
}

/// Adds 0 to the quotient, which turns -0 into 0.
float Sweep::get_recovered_fraction(float effect) const {
  return std::abs(gap.value) < 1e-6F ? NAN : effect / gap.value + 0.0F;
}

std::optional<Component> Sweep::get_component(std::size_t layer, std::size_t column) const {
  if (is_by_position()) return std::nullopt;
  return Component{over == SweepAxis::heads
                       ? Component::Kind::head
                       : (over == SweepAxis::mlps ? Component::Kind::mlp : Component::Kind::neuron),
                   layer, column};
}

SweepComponent get_sweep_component(const Config& config, const Sweep& sweep, std::size_t layer, std::size_t column) {
  if (const auto component = sweep.get_component(layer, column))
    return {get_column_range(*component, config), std::nullopt};
  return {{sweep.site, layer, 0, config.hidden_size}, column};
}

}  // namespace gpt2
