#include "model/attention.hpp"

#include <cmath>

namespace gpt2 {

void compute_attention_weights(const Kernels& kernels, MatrixView queries, const HeadCache& head_cache, float scale,
                               MatrixView weights) {
  head_cache.multiply_by_keys(kernels, queries, weights);  // [rows, keys]
  for (std::size_t row = 0; row < queries.row_count; ++row) {
    // The causal mask: a row attends to itself and earlier tokens.
    const std::size_t unmasked_count = weights.column_count - queries.row_count + row + 1;
    kernels.softmax(weights[row].data(), unmasked_count, scale);
    std::ranges::fill(weights[row].subspan(unmasked_count), 0.0F);
  }
}

float get_attention_scale(const Config& config, std::size_t layer) {
  const double divisor = config.scale_by_head_size ? std::sqrt(static_cast<double>(config.head_size())) : 1;
  return static_cast<float>(1 / divisor / static_cast<double>(config.scale_by_layer ? layer + 1 : 1));
}

}  // namespace gpt2
