#pragma once

// Logit lens and direct logit attribution (`explain`), activation and path patching (`patch`), attribution patching
// (`attribute`) and gradients, on one prompt or a dataset.

#include "gpt2/document.hpp"
#include "gpt2/edits.hpp"
#include "gpt2/engine.hpp"

namespace gpt2 {

/// What is measured at the end of a prompt. With `versus`, each of the first three is a difference.
enum class Metric {
  logit,    ///< The mean over the alternatives. Without `versus`, the mean of all logits is subtracted.
  logprob,  ///< The log of the summed probability of the alternatives. Each may be several tokens.
  prob,     ///< The summed probability of the alternatives.
  kl,       ///< The KL divergence from the clean prompt's prediction, in nats. It needs no target.
};
constexpr auto get_enum_names(Metric /*any*/) { return make_enum_names("logit", "logprob", "prob", "kl"); }

struct TokenizedPair {
  EncodedDocument clean;
  Tokens corrupt;
  std::vector<Tokens> target;
  std::vector<Tokens> versus;
};

/// Throws if the prompts differ in token count, or if the metric does not accept a target.
TokenizedPair tokenize_pair(const Config& config, const Tokenizer& tokenizer, PromptPair record,
                            Metric metric = Metric::logit, const TextOptions& options = {});

/// `corrupt`, `target` and `versus` apply to records without those fields. A record that has the field too is an error.
struct PromptPairOptions {
  Metric metric = Metric::logit;
  TextOptions text{};
  std::vector<std::string> corrupt{};  ///< One corrupt prompt for each record.
  std::vector<std::string> target{};
  std::vector<std::string> versus{};
  bool uses_corrupt = false;  ///< Whether a record with the field `clean` must have a corrupt prompt.
};

class Corpus;
/// Tokenizes every record of a corpus that was opened for prompt pairs.
std::vector<TokenizedPair> read_pairs(Corpus& corpus, const Config& config, const Tokenizer& tokenizer,
                                      const PromptPairOptions& options = {});

/// A mean over the prompts. One prompt gives no standard error.
struct MeanEstimate {
  float value = 0;
  std::optional<float> standard_error{};
};

// Explain.

struct ExplainOptions {
  std::size_t top_k = 5;  ///< Tokens per lens step, and neurons per MLP.
  bool lens_at_every_position = false;
  std::shared_ptr<Edits> edits{};
  ProgressCallback on_progress{};
};

/// The logit lens and direct logit attribution at the last token. For several prompts, each number is their mean.
struct Explanation {
  /// The final norm and LM head applied to the residual stream at one point.
  struct LensStep {
    std::string name;                      ///< "embeddings", "attn.3" or "mlp.3"
    std::vector<TokenLogprob> top_tokens;  ///< The most probable tokens. Empty for several prompts.
    float logprob;                         ///< The target's log-probability.
    std::uint32_t rank;                    ///< The rank of the best target alternative; the median over prompts.
    MeanEstimate logit;
  };
  struct Neuron {
    std::size_t index;
    float activation;
    MeanEstimate value;
  };
  /// One component's contribution to the logit, with the final norm's scale held constant.
  struct LogitAttribution {
    /// "embeddings", "head.9.6", "mlp.9" or "biases". "edits" is what they added to the residual stream, and "rounding"
    /// is the quantization error in attention's output.
    std::string name;
    MeanEstimate value;
    std::vector<Neuron> neurons{};  ///< An MLP's top neurons, whose contributions are included in its own.
  };

  std::vector<TokenizedPair> pairs;  ///< The prompts. A missing target is set to the top prediction.
  MeanEstimate logit;                ///< The target's Metric::logit, which is the sum of the attributions.
  float raw_logit = 0;
  float probability = 0;
  std::vector<LensStep> lens;
  std::vector<LogitAttribution> attributions;
  Array<float> per_prompt;  ///< Each prompt's attribution values, as [prompts, attributions].
  /// With `lens_at_every_position`, for the first prompt: the top token after the embeddings and after each block, and
  /// its probability, as [1 + layers, positions].
  Array<Token> top_ids;
  Array<float> top_probabilities;
  std::vector<std::string> warnings;
};

Explanation explain(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                    const ExplainOptions& options = {});

// Patch and attribute.

/// The components of a sweep. `layers` is one site of each layer at each position, and `tokens` is layer 0 of that.
enum class SweepAxis { layers, heads, neurons, mlps, tokens };
constexpr auto get_enum_names(SweepAxis /*any*/) {
  return make_enum_names("layers", "heads", "neurons", "mlps", "tokens");
}

struct SweepOptions {
  SweepAxis over = SweepAxis::layers;
  std::optional<Site> site{};  ///< The site of SweepAxis::layers: a resid_* site, attn_out or mlp_out.
  IndexList layers{};
  IndexList positions{};
  Metric metric = Metric::logit;
  std::shared_ptr<Edits> edits{};
  ProgressCallback on_progress{};
};

/// The common result of `patch` and `attribute`: the swept components, and the baseline metrics.
struct Sweep {
  std::vector<TokenizedPair> pairs;
  SweepAxis over = SweepAxis::layers;
  Site site = Site::resid_pre;
  Metric metric = Metric::logit;
  std::vector<std::size_t> layers;
  /// The swept positions. If the prompts differ in length, they are aligned at their ends, with negative positions.
  std::vector<std::int64_t> positions;
  std::size_t column_count = 0;  ///< Components per layer.

  Array<float> clean_metrics;  ///< [pairs] The metric on each prompt.
  Array<float> corrupt_metrics;
  MeanEstimate clean;
  MeanEstimate corrupt;  ///< The mean metric on the corrupt prompts, or 0 without them.
  MeanEstimate gap;      ///< The mean of the clean metric minus the corrupt metric.
  /// Set if fractions of the gap would mislead, because it is small or has the wrong sign.
  std::optional<std::string> gap_warning;
  std::vector<std::string> warnings;

  [[nodiscard]] bool is_by_position() const { return over == SweepAxis::layers || over == SweepAxis::tokens; }
  /// An effect as a fraction of the gap. NaN if the gap is 0.
  [[nodiscard]] float get_recovered_fraction(float effect) const;
  /// The component at a sweep's index. None in a sweep by position.
  [[nodiscard]] std::optional<Component> get_component(std::size_t layer, std::size_t column) const;
};

/// A reader of the residual stream in path patching: "logits", "mlp.9", or "head.9.6.q", ".k" or ".v".
struct Receiver {
  Site site;  ///< final_norm, mlp_norm, q, k or v.
  std::size_t layer = 0;
  std::size_t head = 0;

  [[nodiscard]] std::string name() const;
};
Receiver parse_receiver(std::string_view name, const Config& config);

struct PatchOptions : SweepOptions {
  /// Path patching: if not empty, a patched output reaches only these. All others read the corrupt output.
  std::vector<Receiver> receivers{};
  bool keeps_per_pair = false;
};

/// Activation patching: the corrupt prompt runs with one component's activations from the clean prompt.
struct PatchResult : Sweep {
  std::vector<Receiver> receivers;
  Array<float> effect;          ///< [layers, columns] The mean of the patched metric minus the corrupt one.
  Array<float> standard_error;  ///< The standard error of `effect`. NaN for one pair.
  Array<float> recovered;       ///< `effect` divided by the mean gap.
  Array<float> per_pair;        ///< [pairs, layers, columns] Each pair's effects, if `keeps_per_pair` is set.
};

/// Over neurons with no layers given, it sweeps the layer whose whole MLP recovers most.
PatchResult patch(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                  const PatchOptions& options = {});

/// `relp` is the gradient with each norm's divisor, and GELU(x) / x, held constant. It is the better estimate for large
/// changes, so it is the default for whole MLPs, tokens and layers.
enum class AttributionMethod { gradient, relp };
constexpr auto get_enum_names(AttributionMethod /*any*/) { return make_enum_names("gradient", "relp"); }

struct AttributeOptions : SweepOptions {
  AttributeOptions() { over = SweepAxis::neurons; }
  std::optional<AttributionMethod> method{};
  /// The number of components to list. The default is 10, or all if there are at most 48.
  std::optional<std::size_t> top_k{};
  std::uint64_t seed = 0;  ///< The random seed of the control.
};

/// Attribution patching: estimates every component's effect from one backward pass, and measures the largest by
/// activation patching. Without corrupt prompts, the effect is what zero ablation removes.
struct AttributionResult : Sweep {
  struct ComponentEffect {
    std::size_t layer;
    std::size_t index;  ///< The component's column in `estimates`.
    MeanEstimate estimate;
    MeanEstimate effect{};
    MeanEstimate cumulative_effect{};  ///< The joint effect of this component and all before it.
  };

  AttributionMethod method = AttributionMethod::gradient;
  std::uint64_t seed = 0;
  Array<float> estimates;                       ///< [layers, columns]
  std::vector<ComponentEffect> top_components;  ///< The top_k components, sorted by |measured effect|.
  /// One random other component per top component, from the same layer where possible, and their joint effect.
  std::vector<ComponentEffect> control;
  MeanEstimate control_effect;
};

AttributionResult attribute(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                            const AttributeOptions& options = {});

// Gradients.

struct GradientOptions {
  Site site = Site::mlp_post;
  IndexList layers{};
  Metric metric = Metric::logit;  ///< `kl` is the divergence from the prediction without `hooks`.
  /// To differentiate through a hook that changes values after a selected site, it is called twice more, on perturbed
  /// values. Its result must be `factor * value + shift` for each element; any other hook is rejected.
  Hooks hooks{};
};

/// One prompt's metric, and its gradient with respect to the activations that follow any hooks at the site.
struct Gradients {
  TokenizedPair pair;
  std::vector<std::size_t> layers;
  float value = 0;
  Array<float> values;  ///< [token, layer, column], or [query, layer, head, key] at attn_pattern.
  std::vector<std::string> warnings{};
};

/// Runs the backward pass for the clean prompt of each pair.
std::vector<Gradients> compute_gradients(Engine& engine, const Tokenizer& tokenizer, std::vector<TokenizedPair> pairs,
                                         const GradientOptions& options = {});

}  // namespace gpt2
