#include "interpret/attribution/metric.hpp"

#include "engine/distribution.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// compute_kl_divergence and compute_probability_metric evaluate one readout's logits. With `differentiate`, they
/// overwrite the logits with the gradient.

double compute_kl_divergence(const Engine& engine, Readout& readout, std::span<float> logits, bool differentiate) {
  const Distribution distribution(engine, logits);
  for (std::size_t token = readout.clean_logprobs.size(); token < logits.size(); ++token)
    readout.clean_logprobs.push_back(distribution.logprob(token));
  double sum = 0;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const float clean = readout.clean_logprobs[token];
    const float logprob = distribution.logprob(token);
    sum += std::exp(clean) * (clean - logprob);
    if (differentiate) logits[token] = std::exp(logprob) - std::exp(clean);
  }
  return sum;
}

double compute_probability_metric(const Engine& engine, Metric metric, const Readout& readout, MatrixView logits,
                                  bool differentiate) {
  std::vector<Distribution> rows;
  rows.reserve(logits.row_count);
  for (std::size_t row = 0; row < logits.row_count; ++row) rows.emplace_back(engine, logits[row]);
  std::vector<double> logprobs;
  std::array<double, 2> totals = {-INFINITY, -INFINITY};  // The log-probability of versus, and of the target.
  for (const auto& [tokens, first_row, is_target] : readout.answers) {
    double& logprob = logprobs.emplace_back();
    for (std::size_t i = 0; i < tokens->size(); ++i) logprob += rows[first_row + i].logprob((*tokens)[i]);
    double& total = totals[is_target ? 1 : 0];
    total = std::max(total, logprob) + std::log1p(std::exp(-std::abs(total - logprob)));
  }
  const double value = metric == Metric::prob ? std::exp(totals[1]) - std::exp(totals[0])
                                              : totals[1] - (std::isinf(totals[0]) ? 0 : totals[0]);
  if (!differentiate) return value;

  // A token's log-probability has the gradient (1 at that token) - (the probabilities).
  std::vector<double> row_weights(logits.row_count);
  std::vector<std::pair<float*, double>> target_gradients;
  for (std::size_t index = 0; const auto& [tokens, first_row, is_target] : readout.answers) {
    const double weight =
        (is_target ? 1 : -1) * std::exp(logprobs[index++] - (metric == Metric::prob ? 0 : totals[is_target ? 1 : 0]));
    for (std::size_t i = 0; i < tokens->size(); ++i) {
      row_weights[first_row + i] += weight;
      target_gradients.emplace_back(&logits[first_row + i][(*tokens)[i]], weight);
    }
  }
  for (std::size_t row = 0; row < logits.row_count; ++row) {
    for (std::size_t token = 0; token < logits.column_count; ++token)
      logits[row][token] = static_cast<float>(-row_weights[row] * std::exp(rows[row].logprob(token)));
  }
  for (const auto& [gradient, weight] : target_gradients) *gradient += static_cast<float>(weight);
  return value;
}

}  // namespace

Readout::Readout(const TokenizedPair& pair, Metric metric, LogitDirections& directions) {
  if (metric != Metric::kl && pair.target.empty()) fail<UsageError>("metric {} requires a target", to_string(metric));
  std::vector<std::size_t> first_rows;
  const auto get_first_row = [&](Tokens continuation) {
    const std::size_t index = std::ranges::find(continuations, continuation) - continuations.begin();
    if (index < continuations.size()) return first_rows[index];
    first_rows.push_back(std::exchange(row_count, row_count + continuation.size() + 1));
    continuations.push_back(std::move(continuation));
    return first_rows.back();
  };
  if (metric == Metric::kl) {
    get_first_row({});
    return;
  }
  for (const auto* side : {&pair.target, &pair.versus}) {
    for (const Tokens& answer : *side)
      answers.push_back({&answer, get_first_row({answer.begin(), answer.end() - 1}), side == &pair.target});
  }
  if (metric == Metric::logit) direction = directions.compute_direction(pair.target, pair.versus);
}

std::vector<float> compute_metrics(Engine& engine, Metric metric, std::span<Readout* const> readouts, MatrixView hidden,
                                   Matrix* gradient) {
  std::vector<float> values(readouts.size());
  const MatrixView d_hidden =
      gradient != nullptr ? gradient->reshape(hidden.row_count, hidden.column_count) : MatrixView();
  if (metric == Metric::logit) {  // One dot product, with no need for the LM head.
    for (std::size_t i = 0; i < readouts.size(); ++i) {
      values[i] = static_cast<float>(dot(hidden[i], readouts[i]->direction));
      if (gradient != nullptr) std::ranges::copy(readouts[i]->direction, d_hidden[i].begin());
    }
    return values;
  }
  Matrix scratch;
  for (std::size_t first = 0, row = 0; first < readouts.size();) {
    std::vector<std::size_t> starts = {0};  // The first row of each readout in this chunk.
    while (first + starts.size() <= readouts.size() && starts.back() < kMaxLogitRows)
      starts.push_back(starts.back() + readouts[first + starts.size() - 1]->row_count);
    const MatrixView logits = engine.compute_logits(hidden.slice_rows(row, starts.back()));
    engine.context().thread_pool().parallel_for(starts.size() - 1, [&](std::size_t i, std::size_t /*thread*/) {
      Readout& readout = *readouts[first + i];
      const MatrixView readout_logits = logits.slice_rows(starts[i], readout.row_count);
      values[first + i] = static_cast<float>(
          metric == Metric::kl
              ? compute_kl_divergence(engine, readout, readout_logits[0], gradient != nullptr)
              : compute_probability_metric(engine, metric, readout, readout_logits, gradient != nullptr));
    });
    if (gradient != nullptr)
      engine.context().backpropagate_lm_head(logits, scratch).copy_to(d_hidden.slice_rows(row, logits.row_count));
    first += starts.size() - 1;
    row += logits.row_count;
  }
  return values;
}

std::vector<std::string> check_target_spaces(Engine& engine, const Tokenizer& tokenizer, const TokenizedPair& pair,
                                             MatrixView hidden) {
  std::vector<float> row(hidden.column_count);
  const auto compute_logit = [&](Token token) {
    if (token >= static_cast<Token>(engine.config().vocab_size)) return -HUGE_VAL;
    engine.context().transformer().lm_head.weight().read_row(token, row);
    return dot(row, hidden[0]);
  };
  constexpr double kMinLogitDifference = 3;  // A probability ratio of 20.
  for (const auto* side : {&pair.target, &pair.versus}) {
    for (const Tokens& answer : *side) {
      const std::string target_text = tokenizer.decode(answer);
      if (target_text.starts_with(' ')) continue;
      const Tokens spaced_ids =
          tokenizer.encode(" " + target_text, SpecialTokens::parse, nullptr, TextPart::continuation);
      if (tokenizer.get_token_bytes(spaced_ids[0]).size() < 2 ||
          compute_logit(spaced_ids[0]) < compute_logit(answer[0]) + kMinLogitDifference)
        continue;
      return {
          fmt::format(R"(" {0}", with a space, is far more probable here than "{0}"; a word's token starts with one)",
                      target_text)};
    }
  }
  return {};
}

}  // namespace gpt2
