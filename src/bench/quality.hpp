#pragma once

#include "gpt2/engine.hpp"

namespace gpt2 {

/// The quantization error of int16 or int8 against fp32, over non-overlapping windows.
struct Quality {
  Precision precision;
  std::size_t token_count = 0;
  double kl = 0;
  double top1_agreement = 0;
  double perplexity_fp32 = 0;
  double perplexity_quantized = 0;
  double mean_error = 0;  ///< The mean absolute error of the actual next tokens' log-probabilities.
  double max_error = 0;
};
/// Measures int8 if `options.precision` is fp32.
Quality measure_quality(const Model& model, const EngineOptions& options, const Tokens& ids);

}  // namespace gpt2
