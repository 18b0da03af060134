#pragma once

#include "gpt2/generate.hpp"

namespace gpt2 {

/// The machine's roofline, measured with an engine's threads and instruction set.
struct MachineLimits {
  explicit MachineLimits(const Engine& engine);
  double bytes_per_second = 0;  ///< Measured on the engine's weights, which the constructor loads.
  double flops = 0;             ///< In fp32.
};

/// One timed run, with the minimum memory traffic and FLOPs that it needs.
struct Timing {
  double tokens = 0;
  double seconds = 0;
  double bytes = 0;
  double flops = 0;
};

/// Prefills `token_count` tokens, with logits for the last.
Timing time_prefill(Engine& engine, std::size_t token_count);
/// Runs `step_count` greedy decode steps without speculation, after an untimed prefill of `position` tokens.
Timing time_decode(Engine& engine, const Tokenizer& tokenizer, std::size_t batch_size, std::size_t position,
                   std::size_t step_count);
/// Scores every token of one window.
Timing time_score(Engine& engine, const Tokenizer& tokenizer, std::size_t token_count);
/// Scores `choice_count` 3-token choices after a shared prefix of 600/1024 of the context length.
Timing time_choices(Engine& engine, const Tokenizer& tokenizer, std::size_t choice_count);
/// Generates from each prompt in turn, as `gpt2 generate` does.
Timing time_generate(Engine& engine, const Tokenizer& tokenizer, const std::vector<Tokens>& prompts,
                     const GenerateOptions& options);

}  // namespace gpt2
