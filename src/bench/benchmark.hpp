#pragma once

#include "gpt2/report.hpp"

namespace gpt2 {

struct BenchmarkOptions {
  /// startup, prefill-N, decode-P, batch-N, score-N, choices-N, greedy, sampled, tokenize or quality.
  std::vector<std::string> cases{};
  std::size_t repeats = 3;
  bool draft = true;
  std::vector<Document> texts{};  ///< The prompts of greedy and sampled, and the text of tokenize and quality.
};

/// Measures throughput against the machine's roofline. The `quality` case instead measures quantization error.
Report benchmark(Engine& engine, const Reporter& reporter, const ModelFiles& files,
                 const BenchmarkOptions& options = {});

}  // namespace gpt2
