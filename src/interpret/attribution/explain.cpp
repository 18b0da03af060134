#include <fmt/core.h>

#include "engine/distribution.hpp"
#include "interpret/attribution/metric.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// Accumulates the logit lens and the direct logit attribution over prompts.
class Explainer {
 public:
  Explainer(Engine& engine, const ExplainOptions& options)
      : engine_(engine),
        config_(engine.config()),
        transformer_(engine.context().transformer()),
        options_(options),
        directions_(engine),
        lens_(2 * config_.layer_count + 1),
        neurons_(config_.layer_count * config_.intermediate_size) {}

  void add(const Tokenizer& tokenizer, TokenizedPair& pair, Explanation& result) {
    const Tokens& prompt = pair.clean.ids;
    ActivationCache activations(
        {Site::resid_pre, Site::z, Site::attn_out, Site::resid_mid, Site::mlp_post, Site::mlp_out, Site::resid_post},
        prompt.size() - 1);
    KvCache cache(config_, prompt.size());
    const SequenceInput input{&cache, prompt, 1, 0, pair.clean.get_position_context()};
    engine_.forward({&input, 1}, followed_by(to_hooks(options_.edits), activations));
    last_row_ = {0, prompt.size() - 1, input.position_context};

    const MatrixView normed = normalize_lens_steps(activations);
    if (logit_.count() == 0)
      result.warnings = check_target_spaces(engine_, tokenizer, pair, normed.slice_rows(normed.row_count - 1, 1));
    const MatrixView logits = engine_.compute_logits(normed);
    if (pair.target.empty()) pair.target = {{Distribution(engine_, logits[logits.row_count - 1]).argmax()}};
    const std::vector<float> direction = directions_.compute_direction(pair.target, pair.versus);
    for (std::size_t step = 0; step < logits.row_count; ++step)
      add_lens_step(step, pair, logits[step], dot(normed[step], direction));

    RunningStats target_logits;
    for (const Tokens& answer : pair.target) target_logits.add(logits[logits.row_count - 1][answer[0]]);
    raw_logit_.add(target_logits.mean());
    logit_.add(static_cast<float>(dot(normed[normed.row_count - 1], direction)));
    compute_logit_attribution(activations, direction);
  }

  void finish(Explanation& result) {
    result.logit = logit_.get_estimate();
    result.raw_logit = raw_logit_.get_estimate().value;
    result.probability = probability_.get_estimate().value;
    for (std::size_t step = 0; step < lens_.size(); ++step) {
      LensStats& step_stats = lens_[step];
      std::ranges::sort(step_stats.ranks);
      if (step_stats.ranks.size() > 1) step_stats.top_tokens.clear();
      const Component sublayer{step % 2 == 1 ? Component::Kind::attention : Component::Kind::mlp, (step - 1) / 2};
      result.lens.push_back({step == 0 ? "embeddings" : sublayer.name(), step_stats.top_tokens,
                             step_stats.logprob.get_estimate().value, step_stats.ranks[step_stats.ranks.size() / 2],
                             step_stats.logit.get_estimate()});
    }
    if (std::ranges::all_of(columns_.back().values, [](float value) { return value == 0; }))
      columns_.pop_back();  // Omits the "edits" column.
    result.per_prompt = Array<float>({logit_.count(), columns_.size()});
    for (std::size_t layer = 0; const auto& [name, values] : columns_) {
      RunningStats stats;
      for (const float value : values) {
        result.per_prompt.row(stats.count())[result.attributions.size()] = value;
        stats.add(value);
      }
      result.attributions.push_back({name, stats.get_estimate()});
      if (name.starts_with("mlp.")) result.attributions.back().neurons = get_top_neurons(layer++);
    }
  }

 private:
  struct LensStats {
    RunningStats logprob;
    RunningStats logit;
    std::vector<std::uint32_t> ranks;
    std::vector<TokenLogprob> top_tokens;
  };
  struct AttributionColumn {
    std::string name;
    std::vector<float> values;  // The component's attribution for each prompt.
  };
  struct NeuronStats {
    RunningStats activation;
    RunningStats value;
  };

  /// The final norm of the residual stream after the embeddings and each sublayer: [2 * layers + 1, hidden_size].
  MatrixView normalize_lens_steps(const ActivationCache& activations) {
    const Matrix steps(lens_.size(), config_.hidden_size);
    activations.at(Site::resid_pre, 0).copy_to(steps.view());
    for (std::size_t layer = 0; layer < config_.layer_count; ++layer) {
      activations.at(Site::resid_mid, layer).copy_to(steps.view().slice_rows(2 * layer + 1, 1));
      activations.at(Site::resid_post, layer).copy_to(steps.view().slice_rows(2 * layer + 2, 1));
    }
    return engine_.context().apply_final_norm(steps.view(), normed_);
  }

  void add_lens_step(std::size_t step, const TokenizedPair& pair, std::span<const float> logits, double logit) {
    const Token best = std::ranges::max(pair.target, {}, [&](const Tokens& answer) { return logits[answer[0]]; })[0];
    const Distribution distribution(engine_, logits, nullptr, logits[best]);
    float relative_probability = 0;
    for (const Tokens& answer : pair.target) relative_probability += std::exp(logits[answer[0]] - logits[best]);
    const float logprob = distribution.logprob(best) + std::log(relative_probability);
    lens_[step].logprob.add(logprob);
    lens_[step].logit.add(static_cast<float>(logit));
    lens_[step].ranks.push_back(distribution.rank());
    lens_[step].top_tokens = distribution.get_top_logprobs(options_.top_k);
    if (step + 1 == lens_.size()) probability_.add(std::exp(logprob));
  }

  /// With its scale held fixed the final norm is linear, so the logit is a dot product with the residual stream itself.
  [[nodiscard]] Matrix compute_residual_direction(std::span<const float> residual,
                                                  std::span<const float> direction) const {
    std::vector<float> centered(residual.begin(), residual.end());
    subtract_mean(centered);
    const double deviation =
        std::sqrt(dot(centered, centered) / static_cast<double>(residual.size()) + config_.norm_epsilon);
    const std::span<const float> gain = transformer_.final_norm.gain();
    Matrix result(1, residual.size());
    for (std::size_t i = 0; i < residual.size(); ++i)
      result[0][i] = static_cast<float>(direction[i] * gain[i] / deviation);
    subtract_mean(result[0]);
    return result;
  }

  /// Returns weight @ `direction`: each input's contribution along `direction` per unit of activation.
  [[nodiscard]] std::vector<float> backproject(const Linear& linear, const Matrix& direction) const {
    const WeightMatrix& weight = linear.weight();
    std::vector<float> effects(weight.input_count());
    std::vector<std::vector<float>> rows(engine_.options().thread_count, std::vector<float>(weight.output_count()));
    engine_.context().thread_pool().parallel_for(weight.input_count(), [&](std::size_t input, std::size_t thread) {
      weight.read_row(input, rows[thread]);
      effects[input] = static_cast<float>(dot(rows[thread], direction[0]));
    });
    return effects;
  }

  /// The edits at a site are affine. Returns `direction` times their factors, and their shift's dot product with it.
  [[nodiscard]] std::pair<Matrix, double> backproject_through_edits(Site site, std::size_t layer,
                                                                    const Matrix& residual_direction) const {
    Matrix scaled;
    scaled.assign(residual_direction.view());
    if (!options_.edits) return {std::move(scaled), 0};
    const Matrix added(1, config_.hidden_size);
    options_.edits->apply_factors(site, layer, {&last_row_, 1}, scaled.view());
    options_.edits->visit(site, layer, {&last_row_, 1}, added.view());
    return {std::move(scaled), dot(added[0], residual_direction[0])};
  }

  void compute_logit_attribution(const ActivationCache& activations, std::span<const float> direction) {
    const Matrix residual_direction =
        compute_residual_direction(activations.at(Site::resid_post, config_.layer_count - 1)[0], direction);
    const auto project_site = [&](Site site, std::size_t layer) {
      return dot(activations.at(site, layer)[0], residual_direction[0]);
    };
    std::size_t column = 0;
    const auto add_attribution = [&](std::string name, double value) {
      if (column == columns_.size()) columns_.push_back({std::move(name), {}});
      columns_[column++].values.push_back(static_cast<float>(value) + 0.0F);  // Adding 0 turns -0 into 0.
    };
    add_attribution("embeddings", project_site(Site::resid_pre, 0));
    double biases = dot(transformer_.final_norm.bias(), direction);
    double added = 0;
    double quantization_error = 0;

    for (const Block& block : transformer_.blocks) {
      const std::size_t layer = block.layer;
      const auto [head_direction, added_to_attention] =
          backproject_through_edits(Site::attn_out, layer, residual_direction);
      const std::vector<float> effects = backproject(block.out_proj, head_direction);
      const std::span<const float> z = activations.at(Site::z, layer)[0];
      for (std::size_t head = 0, size = config_.head_size(); head < config_.head_count; ++head)
        add_attribution(Component{Component::Kind::head, layer, head}.name(),
                        dot(z.subspan(head * size, size), std::span(effects).subspan(head * size)));
      const double bias = dot(block.out_proj.bias(), head_direction[0]);
      biases += bias;
      quantization_error += project_site(Site::attn_out, layer) - added_to_attention - bias - dot(z, effects);

      const auto [neuron_direction, added_to_mlp] = backproject_through_edits(Site::mlp_out, layer, residual_direction);
      add_attribution(Component{Component::Kind::mlp, layer}.name(), project_site(Site::mlp_out, layer) - added_to_mlp);
      const std::vector<float> neuron_weights = backproject(block.down_proj, neuron_direction);
      for (std::size_t i = 0; i < config_.intermediate_size; ++i) {
        const float activation = activations.at(Site::mlp_post, layer)[0][i];
        neurons_[layer * config_.intermediate_size + i].activation.add(activation);
        neurons_[layer * config_.intermediate_size + i].value.add(activation * neuron_weights[i]);
      }
      added += added_to_attention + added_to_mlp +
               backproject_through_edits(Site::resid_post, layer, residual_direction).second;
    }
    add_attribution("biases", biases);
    if (engine_.options().precision != Precision::fp32) add_attribution("rounding", quantization_error);
    add_attribution("edits", added);
  }

  [[nodiscard]] std::vector<Explanation::Neuron> get_top_neurons(std::size_t layer) const {
    const auto layer_stats = std::span(neurons_).subspan(layer * config_.intermediate_size, config_.intermediate_size);
    std::vector<float> magnitudes;
    for (const NeuronStats& neuron : layer_stats)
      magnitudes.push_back(static_cast<float>(std::abs(neuron.value.mean())));
    std::vector<Explanation::Neuron> top_neurons;
    for (const std::size_t i : find_top_k_indices(magnitudes, options_.top_k))
      top_neurons.push_back({i, layer_stats[i].activation.get_estimate().value, layer_stats[i].value.get_estimate()});
    return top_neurons;
  }

  Engine& engine_;
  const Config& config_;
  const Transformer& transformer_;
  const ExplainOptions& options_;
  LogitDirections directions_;
  Row last_row_{};
  Matrix normed_;

  RunningStats logit_, raw_logit_, probability_;
  std::vector<LensStats> lens_;
  std::vector<NeuronStats> neurons_;
  std::vector<AttributionColumn> columns_;
};

/// The logit lens after each block, at every position of the prompt.
void apply_lens_at_every_position(Engine& engine, const EncodedDocument& prompt, const Hooks& edits,
                                  Explanation& result) {
  const Config& config = engine.config();
  ActivationCache activations({Site::resid_pre, Site::resid_post});
  KvCache cache(config, prompt.ids.size());
  const SequenceInput input{&cache, prompt.ids, 0, 0, prompt.get_position_context()};
  engine.forward({&input, 1}, followed_by(edits, activations));

  result.top_ids = Array<Token>({config.layer_count + 1, prompt.ids.size()});
  result.top_probabilities = Array<float>(result.top_ids.shape());
  Matrix normed;
  for (std::size_t step = 0; step <= config.layer_count; ++step) {
    const MatrixView residual =
        step == 0 ? activations.at(Site::resid_pre, 0) : activations.at(Site::resid_post, step - 1);
    for (std::size_t first = 0; first < residual.row_count; first += kMaxLogitRows) {
      const MatrixView chunk = residual.slice_rows(first, std::min(kMaxLogitRows, residual.row_count - first));
      const MatrixView logits = engine.compute_logits(engine.context().apply_final_norm(chunk, normed));
      engine.context().for_each_row(logits.row_count, [&](std::size_t row) {
        const Distribution distribution(engine, logits[row]);
        const Token argmax = result.top_ids.row(step)[first + row] = distribution.argmax();
        result.top_probabilities.row(step)[first + row] = std::exp(distribution.logprob(argmax));
      });
    }
  }
}

}  // namespace

Explanation explain(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                    const ExplainOptions& options) {
  if (pairs.empty()) fail("at least one prompt is required");
  Explanation result;
  Explainer explainer(engine, options);
  for (std::size_t finished_count = 0; TokenizedPair & pair : pairs) {
    explainer.add(tokenizer, pair, result);
    if (options.on_progress) options.on_progress(++finished_count, pairs.size());
  }
  explainer.finish(result);
  if (options.lens_at_every_position)
    apply_lens_at_every_position(engine, pairs[0].clean, to_hooks(options.edits), result);
  engine.context().check_weights_unchanged();
  result.pairs = std::move(pairs);
  return result;
}

}  // namespace gpt2
