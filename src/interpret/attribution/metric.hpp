#pragma once

#include "gpt2/experiment.hpp"
#include "interpret/logit_directions.hpp"

namespace gpt2 {

/// How one pair's metric is computed from the model's output.
///
/// A target of several tokens needs the model's predictions along it, so the prompt is continued by all but its last
/// token. Each distinct continuation is run once. The pair's output rows are those of all its continuations in order,
/// each from the prompt's last token on.
struct Readout {
  struct Answer {
    const Tokens* tokens;
    std::size_t first_row;
    bool is_target;
  };

  Readout(const TokenizedPair& pair, Metric metric, LogitDirections& directions);

  std::vector<Tokens> continuations;
  std::size_t row_count = 0;
  std::vector<Answer> answers;
  std::vector<float> direction;       ///< Metric::logit is the dot product of this vector and the output row.
  std::vector<float> clean_logprobs;  ///< The reference distribution of Metric::kl, set by the first measurement.
};

/// The metric of each readout, from their output rows, which follow each other in `hidden`. If `gradient` is given, it
/// receives the metric's gradient at each of those rows.
std::vector<float> compute_metrics(Engine& engine, Metric metric, std::span<Readout* const> readouts, MatrixView hidden,
                                   Matrix* gradient = nullptr);

/// Warns if a target is far more probable with a leading space, under the prediction of the single row `hidden`.
std::vector<std::string> check_target_spaces(Engine& engine, const Tokenizer& tokenizer, const TokenizedPair& pair,
                                             MatrixView hidden);

}  // namespace gpt2
