#include "interpret/attribution/patcher.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

/// Runs every patch on every pair. `per_pair`, if not null, receives the effects as [pairs, patches].
std::vector<RunningStats> run_patches(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep,
                                      const PatchOptions& options, const std::vector<Patch>& patches, float* per_pair) {
  Patcher patcher(engine, tokenizer, sweep, options, options.receivers);
  PairBatch& batch = patcher.batch();
  std::vector<RunningStats> stats(patches.size());
  while (batch.run_next_batch()) {
    if (sweep.pairs.size() == 1 &&
        std::abs(sweep.clean_metrics[0] - sweep.corrupt_metrics[0]) < (sweep.metric == Metric::logit ? 1e-4F : 1e-30F))
      fail(
          "both prompts give the same metric, so the recovered fraction is undefined; use a corrupt prompt that "
          "changes the prediction");
    const Array<float> effects = patcher.compute_effects(patches, [&](std::size_t done) {
      if (options.on_progress)
        options.on_progress(batch.first_pair_index() * patches.size() + done * batch.size(),
                            sweep.pairs.size() * patches.size());
    });
    accumulate_effects(effects, stats);
    for (std::size_t i = 0; per_pair != nullptr && i < effects.size(); ++i)
      per_pair[(batch.first_pair_index() + i % batch.size()) * patches.size() + i / batch.size()] = effects[i];
  }
  return stats;
}

std::size_t find_top_mlp_layer(Engine& engine, const Tokenizer& tokenizer, Sweep& sweep, const PatchOptions& options) {
  std::vector<Patch> patches;
  patches.reserve(sweep.layers.size());
  for (const std::size_t layer : sweep.layers)
    patches.push_back({{{Site::mlp_post, layer, 0, engine.config().intermediate_size}, {}}});
  const std::vector<RunningStats> effects = run_patches(engine, tokenizer, sweep, options, patches, nullptr);
  finalize_sweep(sweep, 0);
  const auto get_signed_effect = [&](const RunningStats& effect) { return effect.mean() * sweep.gap.value; };
  return sweep.layers[std::ranges::max_element(effects, {}, get_signed_effect) - effects.begin()];
}

}  // namespace

Receiver parse_receiver(std::string_view name, const Config& config) {
  name = trim(name);
  if (name == "logits") return {Site::final_norm};
  if (name.starts_with("mlp.")) return {Site::mlp_norm, parse_component(name, config).layer};
  const auto fields = split(name, '.');
  if (fields.size() != 4 || fields[0] != "head" || (fields[3] != "q" && fields[3] != "k" && fields[3] != "v"))
    fail<UsageError>(
        "'{}' is not a receiver; expected a name such as logits, mlp.9, head.9.6.q, head.9.6.k or head.9.6.v", name);
  const Component head = parse_component(name.substr(0, name.size() - 2), config);
  return {parse_enum<Site>(fields[3], "the site"), head.layer, head.index};
}

std::string Receiver::name() const {
  if (site == Site::final_norm) return "logits";
  return site == Site::mlp_norm ? fmt::format("mlp.{}", layer)
                                : fmt::format("head.{}.{}.{}", layer, head, to_string(site));
}

PatchResult patch(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                  const PatchOptions& options) {
  const Config& config = engine.config();
  PatchResult result;
  initialize_sweep(config, std::move(pairs), options, result);
  if (result.pairs[0].corrupt.empty()) fail<UsageError>("patching requires a corrupt prompt for each clean prompt");
  for (const Receiver& receiver : options.receivers) {
    if (receiver.site == Site::final_norm && options.receivers.size() > 1)
      fail<UsageError>("the receiver logits cannot be combined with others");
    if (receiver.layer >= config.layer_count || receiver.head >= config.head_count)
      fail<UsageError>("the model has no {}: its layer or head index is out of range", receiver.name());
  }
  result.receivers = options.receivers;
  if (options.over == SweepAxis::neurons && options.layers.selects_all())
    result.layers = {find_top_mlp_layer(engine, tokenizer, result, options)};

  std::vector<Patch> patches;
  for (const std::size_t layer : result.layers) {
    for (std::size_t column = 0; column < result.column_count; ++column)
      patches.push_back({get_sweep_component(config, result, layer, column)});
  }
  if (options.keeps_per_pair)
    result.per_pair = Array<float>({result.pairs.size(), result.layers.size(), result.column_count});
  const std::vector<RunningStats> effects =
      run_patches(engine, tokenizer, result, options, patches, result.per_pair.data());

  for (Array<float>* array : {&result.effect, &result.standard_error, &result.recovered})
    *array = Array<float>({result.layers.size(), result.column_count});
  float max_effect = 0;
  for (std::size_t i = 0; i < effects.size(); ++i) {
    result.effect[i] = effects[i].get_estimate().value;
    result.standard_error[i] = effects[i].get_estimate().standard_error.value_or(NAN);
    max_effect = std::max(max_effect, std::abs(result.effect[i]));
  }
  engine.context().check_weights_unchanged();
  finalize_sweep(result, max_effect);
  std::ranges::transform(result.effect, result.recovered.begin(),
                         [&](float effect) { return result.get_recovered_fraction(effect); });
  return result;
}

}  // namespace gpt2
