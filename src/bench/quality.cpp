#include "bench/quality.hpp"

#include <algorithm>
#include <cmath>

#include "engine/engine_context.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// The fp32 and quantized predictions of one token. int16's KL divergence is too small for float precision.
struct Comparison {
  double kl = 0;
  bool is_top1_equal = false;
  double reference_logprob = 0;
  double quantized_logprob = 0;
};

double compute_logsumexp(std::span<const float> logits) {
  const double max_logit = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - max_logit);
  return max_logit + std::log(total);
}

/// `p` holds the fp32 logits and `q` the quantized ones. `next` is the actual next token.
Comparison compare_logits(std::span<const float> p, std::span<const float> q, Token next) {
  const double p_logsumexp = compute_logsumexp(p);
  const double q_logsumexp = compute_logsumexp(q);
  double kl = 0;
  for (std::size_t id = 0; id < p.size(); ++id)
    kl += std::exp(p[id] - p_logsumexp) * (p[id] - p_logsumexp - q[id] + q_logsumexp);
  const bool is_top1_equal = std::ranges::max_element(p) - p.begin() == std::ranges::max_element(q) - q.begin();
  return {kl, is_top1_equal, p[next] - p_logsumexp, q[next] - q_logsumexp};
}

/// Returns one comparison per token that is not the first of its window.
std::vector<Comparison> compare_engines(const Tokens& ids, Engine& reference, Engine& quantized) {
  std::vector<Comparison> comparisons;
  KvCache cache(reference.config(), reference.config().context_length);
  for (std::size_t start = 0; start + 1 < ids.size(); start += cache.capacity()) {
    const auto window = std::span(ids).subspan(start, std::min(cache.capacity(), ids.size() - start));
    const auto run_window = [&](Engine& engine) {
      cache.resize(0);
      const SequenceInput input{&cache, window, window.size()};
      return engine.forward({&input, 1});
    };
    const MatrixView reference_hidden = run_window(reference);
    const MatrixView quantized_hidden = run_window(quantized);
    for (std::size_t first = 0, count = 0; first + 1 < window.size(); first += count) {
      count = std::min(kMaxLogitRows, window.size() - 1 - first);
      const MatrixView p = reference.compute_logits(reference_hidden.slice_rows(first, count));
      const MatrixView q = quantized.compute_logits(quantized_hidden.slice_rows(first, count));
      const std::size_t offset = comparisons.size();
      comparisons.resize(offset + count);
      reference.context().thread_pool().parallel_for(count, [&](std::size_t row, std::size_t /*thread*/) {
        comparisons[offset + row] = compare_logits(p[row], q[row], window[first + row + 1]);
      });
    }
  }
  return comparisons;
}

}  // namespace

Quality measure_quality(const Model& model, const EngineOptions& options, const Tokens& ids) {
  if (ids.size() < 2) fail("the quality benchmark requires at least 2 tokens, got {}", ids.size());
  const Precision precision = options.precision == Precision::fp32 ? Precision::int8 : options.precision;
  Engine reference(model, {options.thread_count, options.isa, Precision::fp32});
  Engine quantized(model, {options.thread_count, options.isa, precision});
  const std::vector<Comparison> comparisons = compare_engines(ids, reference, quantized);

  const auto compute_mean = [&](const auto& get_value) {
    double total = 0;
    for (const Comparison& comparison : comparisons) total += std::invoke(get_value, comparison);
    return total / static_cast<double>(comparisons.size());
  };
  const auto compute_error = [](const Comparison& comparison) {
    return std::abs(comparison.reference_logprob - comparison.quantized_logprob);
  };
  double max_error = 0;
  for (const Comparison& comparison : comparisons) max_error = std::max(max_error, compute_error(comparison));
  return {.precision = precision,
          .token_count = comparisons.size(),
          .kl = compute_mean(&Comparison::kl),
          .top1_agreement = compute_mean(&Comparison::is_top1_equal),
          .perplexity_fp32 = std::exp(-compute_mean(&Comparison::reference_logprob)),
          .perplexity_quantized = std::exp(-compute_mean(&Comparison::quantized_logprob)),
          .mean_error = compute_mean(compute_error),
          .max_error = max_error};
}

}  // namespace gpt2
