#pragma once

#include "engine/engine_context.hpp"
#include "gpt2/neuron.hpp"
#include "interpret/statistics.hpp"

namespace gpt2 {

/// Reads a neuron's centered output weights, and returns their L2 norm.
inline float read_output_weights(const Block& block, std::size_t neuron, std::span<float> output_weights) {
  block.down_proj.weight().read_row(neuron, output_weights);
  subtract_mean(output_weights);
  return static_cast<float>(std::sqrt(dot(output_weights, output_weights)));
}

/// Each neuron's logit weights, before the final norm's division: [neurons, vocab_size].
inline MatrixView compute_logit_weights(Engine& engine, const Block& block, std::span<const std::size_t> neurons) {
  const Matrix output_weights(neurons.size(), block.config.hidden_size);
  for (std::size_t row = 0; row < neurons.size(); ++row) {
    read_output_weights(block, neurons[row], output_weights[row]);
    std::ranges::transform(output_weights[row], engine.context().transformer().final_norm.gain(),
                           output_weights[row].begin(), std::multiplies());
  }
  return engine.compute_logits(output_weights.view());
}

inline RankedNeurons select_top_neurons(std::vector<RankedNeurons::Entry> entries, std::size_t top_k, float sign) {
  std::ranges::stable_sort(entries, std::greater(), [&](const auto& entry) { return sign * entry.value; });
  entries.resize(std::min(top_k, entries.size()));
  return {std::nullopt, std::move(entries)};
}

}  // namespace gpt2
