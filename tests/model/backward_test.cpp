// The backward pass and activation patching at odd shapes, against the double-precision reference. The reference has no
// hooks, so a component is scaled through its output weights.

#include "gpt2/experiment.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

constexpr double kStep = 0x1p-10;  // Finite-difference step, limited by the precision of fp32 weights.

const std::vector<TinyOptions> kShapes = {
    {},
    {.layer_count = 1, .head_count = 1, .hidden_size = 5, .intermediate_size = 3, .activation = "relu"},
    {.layer_count = 3,
     .head_count = 5,
     .hidden_size = 15,
     .intermediate_size = 19,
     .activation = "gelu",
     .scale_by_layer = true},
    {.head_count = 2,
     .hidden_size = 34,
     .intermediate_size = 9,
     .epsilon = 0.1,
     .scale_by_head_size = false,
     .tie_word_embeddings = false},
};

/// Returns a random prompt with two targets and one `versus` token. Only `logprob` gets a multi-token target.
TokenizedPair make_random_pair(Random& random, std::size_t length, Metric metric) {
  TokenizedPair pair{.target = {{7}, {200}}, .versus = {{31}}};
  pair.clean.ids = random.next_tokens(length, kTinyVocabSize);
  if (metric == Metric::logprob) pair.target.push_back({65, 66, 67});
  return pair;
}

/// `clean` is the reference distribution of `kl`.
double compute_metric(const TinyModel& model, const Tokens& prompt, const TokenizedPair& pair, Metric metric,
                      const reference::Vector& clean = {}) {
  const reference::Vector last = reference::log_softmax(reference::forward(model, prompt).logits.back());
  if (metric == Metric::kl) {
    double divergence = 0;
    for (std::size_t id = 0; id < last.size(); ++id) divergence += std::exp(clean[id]) * (clean[id] - last[id]);
    return divergence;
  }
  const auto score_answers = [&](const std::vector<Tokens>& answers) {
    double sum = 0;
    for (const Tokens& answer : answers) {
      double logprob = last[answer[0]];
      Tokens text = prompt;
      text.insert(text.end(), answer.begin(), answer.end() - 1);
      const reference::Table logits = answer.size() > 1 ? reference::forward(model, text).logits : reference::Table();
      for (std::size_t i = 1; i < answer.size(); ++i)
        logprob += reference::log_softmax(logits[prompt.size() + i - 1])[answer[i]];
      sum += metric == Metric::logit ? logprob / static_cast<double>(answers.size()) : std::exp(logprob);
    }
    return metric == Metric::logprob ? std::log(sum) : sum;
  };
  return score_answers(pair.target) - score_answers(pair.versus);
}

/// Scales a component's output at every position in the reference model.
void scale_component(TinyModel& model, SweepAxis axis, std::size_t layer, std::size_t index, double factor) {
  const TinyOptions& shape = model.options;
  const std::string name = "h." + std::to_string(layer) + (axis == SweepAxis::heads ? ".attn.c_proj." : ".mlp.c_proj.");
  const std::size_t row_count = axis == SweepAxis::heads ? shape.hidden_size / shape.head_count
                                                         : (axis == SweepAxis::mlps ? shape.intermediate_size : 1);
  const auto scale = [&](std::span<float> values) {
    for (float& value : values) value = static_cast<float>(value * factor);
  };
  scale(std::span(model.weights.at(name + "weight").values)
            .subspan(index * row_count * shape.hidden_size, row_count * shape.hidden_size));
  if (axis == SweepAxis::mlps) scale(model.weights.at(name + "bias").values);
}

/// Returns `measure()` after `change`, and restores the weights.
double measure_with_change(TinyModel& model, const std::function<void()>& change,
                           const std::function<double()>& measure) {
  const TinyWeights before = model.weights;
  change();
  const double value = measure();
  model.weights = before;
  return value;
}

double compute_finite_difference(TinyModel& model, const std::function<void(double)>& perturb,
                                 const std::function<double()>& measure) {
  const auto measure_at = [&](double step) {
    return measure_with_change(
        model, [&] { perturb(step); }, measure);
  };
  return (measure_at(kStep) - measure_at(-kStep)) / (2 * kStep);
}

/// The tolerance is relative to the absolute maximum, because the probabilities are small.
void check_close(const Array<float>& actual, const reference::Vector& expected) {
  const double absmax = std::abs(std::ranges::max(expected, {}, [](double value) { return std::abs(value); }));
  REQUIRE(absmax > 1e-7);
  CHECK(compute_max_error({actual.data(), actual.size()}, expected, 1e-3 * absmax) <= 1);
}

AttributionResult run_attribution(const TinyModel& model, std::vector<TokenizedPair> pairs,
                                  const AttributeOptions& options, const EngineOptions& engine_options = {2}) {
  Engine engine(Model(model.path()), engine_options);
  return attribute(engine, Tokenizer(model.path()), std::move(pairs), options);
}

AttributeOptions make_gradient_options(SweepAxis axis, Metric metric) {
  AttributeOptions options;
  options.over = axis;
  options.metric = metric;
  options.method = AttributionMethod::gradient;
  options.top_k = 2;
  return options;
}

}  // namespace

TEST_CASE("attribution estimates match finite differences, and effects match ablation", "[gradient]") {
  const std::size_t shape = GENERATE(range(std::size_t{0}, kShapes.size()));
  const auto choice = GENERATE(std::pair(SweepAxis::neurons, Metric::logit),
                               std::pair(SweepAxis::heads, Metric::logprob), std::pair(SweepAxis::mlps, Metric::prob));
  const SweepAxis axis = choice.first;
  const Metric metric = choice.second;
  CAPTURE(shape, to_string(axis));
  TinyModel model(kShapes[shape]);
  Random random(3);
  const TokenizedPair pair = make_random_pair(random, 5, metric);
  AttributeOptions options = make_gradient_options(axis, metric);
  if (shape == 0) {  // The gradient must pass through an edit too.
    const Edit edit{Edit::Kind::scale, {Component::Kind::mlp, 1}, -0.5F};
    options.edits = std::make_shared<Edits>(Model(model.path()).config(), std::vector{edit});
    scale_component(model, SweepAxis::mlps, 1, 0, edit.value);
  }
  const auto measure = [&] { return compute_metric(model, pair.clean.ids, pair, metric); };

  const AttributionResult result = run_attribution(model, {pair}, options);
  reference::Vector derivatives;
  for (std::size_t layer = 0; layer < model.options.layer_count; ++layer) {
    for (std::size_t index = 0; index < result.column_count; ++index)
      derivatives.push_back(compute_finite_difference(
          model, [&](double step) { scale_component(model, axis, layer, index, 1 + step); }, measure));
  }
  check_close(result.estimates, derivatives);
  check_close(run_attribution(model, {pair}, options, {1, Isa::portable}).estimates, derivatives);

  const auto check_effect = [&](const MeanEstimate& effect,
                                std::span<const AttributionResult::ComponentEffect> components) {
    const auto ablate = [&] {
      for (const AttributionResult::ComponentEffect& component : components)
        scale_component(model, axis, component.layer, component.index, 0);
    };
    CHECK(std::abs(effect.value - (measure() - measure_with_change(model, ablate, measure))) < 1e-4);
  };
  REQUIRE(!result.top_components.empty());
  for (const AttributionResult::ComponentEffect& component : result.top_components)
    check_effect(component.effect, {&component, 1});
  check_effect(result.top_components.back().cumulative_effect, result.top_components);
  check_effect(result.control_effect, result.control);
}

TEST_CASE("a token's estimate is the directional derivative from the corrupt to the clean embedding", "[gradient]") {
  const std::size_t shape = GENERATE(range(std::size_t{0}, kShapes.size()));
  const Metric metric = GENERATE(Metric::logit, Metric::kl);
  CAPTURE(shape, to_string(metric));
  TinyModel model(kShapes[shape]);
  Random random(4);
  // The backward pass skips the common prefix. The remainder is longer than kLanes.
  TokenizedPair pair = make_random_pair(random, 23, metric);
  pair.corrupt = pair.clean.ids;
  const std::vector<std::size_t> changed = {3, 4, 16, 22};
  for (const std::size_t position : changed) pair.corrupt[position] = (pair.corrupt[position] + 50) % 256;
  const auto clean = reference::log_softmax(reference::forward(model, pair.clean.ids).logits.back());

  reference::Vector derivatives(pair.corrupt.size());
  for (const std::size_t position : changed) {
    const auto perturb = [&](double step) {
      const std::size_t width = model.options.hidden_size;
      const Floats& tokens = model.weights.at("wte.weight").values;
      for (std::size_t i = 0; i < width; ++i) {
        const float change = tokens[pair.clean.ids[position] * width + i] - tokens[pair.corrupt[position] * width + i];
        model.weights.at("wpe.weight").values[position * width + i] += static_cast<float>(step * change);
      }
    };
    derivatives[position] = compute_finite_difference(
        model, perturb, [&] { return compute_metric(model, pair.corrupt, pair, metric, clean); });
  }
  check_close(run_attribution(model, {pair}, make_gradient_options(SweepAxis::tokens, metric)).estimates, derivatives);
}

TEST_CASE("estimates for a multi-batch dataset are the means of the per-pair estimates", "[gradient]") {
  const TinyModel model;
  Random random(5);
  const AttributeOptions options = make_gradient_options(SweepAxis::neurons, Metric::logprob);
  std::vector<TokenizedPair> pairs;
  reference::Vector means(model.options.layer_count * model.options.intermediate_size);
  constexpr std::size_t kPairs = 24;
  for (std::size_t i = 0; i < kPairs; ++i) {
    TokenizedPair& pair = pairs.emplace_back(make_random_pair(random, 4 + random.next_index(40), options.metric));
    std::fill_n(pair.clean.ids.begin(), 3, kTinyHello);
    pair.corrupt = pair.clean.ids;
    pair.corrupt[random.next_index(pair.corrupt.size())] = 1;
    const AttributionResult single_pair = run_attribution(model, {pair}, options);
    for (std::size_t component = 0; component < means.size(); ++component)
      means[component] += single_pair.estimates[component] / double{kPairs};
  }
  check_close(run_attribution(model, pairs, options).estimates, means);
}

}  // namespace gpt2::test
