// Entropy neurons (Stolfo et al., 2024) have the lowest variance, over tokens, of the cosine between their output
// weights and the token's unembedding vector. The covariance of those vectors estimates every neuron's variance at a
// sixth of the cost of its logits, which are then computed only for the candidates.

#include "interpret/logit_directions.hpp"
#include "interpret/neurons/output_weights.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

/// The statistics of the unembedding vectors, with their mean subtracted and the final norm folded in.
struct UnembeddingStats {
  std::vector<float> inverse_lengths;  // [vocab_size]
  Matrix covariance;                   // [hidden_size, hidden_size], of the unit vectors.
};

UnembeddingStats compute_unembedding_stats(Engine& engine) {
  constexpr std::size_t kChunkTokens = 1024;
  constexpr std::size_t kBandRows = 3 * kBlockColumns;
  const EngineContext& context = engine.context();
  const std::size_t size = engine.config().hidden_size;
  const std::size_t vocab_size = engine.config().vocab_size;
  LogitDirections directions(engine);
  directions.compute_direction({{0}}, {});  // Computes the mean before the threads read it.

  UnembeddingStats stats{std::vector<float>(vocab_size), Matrix(size, size)};
  std::vector<float> sums(size);
  Matrix units;
  Matrix transposed;
  const Matrix products(size, size);
  for (std::size_t first = 0; first < vocab_size; first += kChunkTokens) {
    const std::size_t count = std::min(kChunkTokens, vocab_size - first);
    units.reshape(count, size);
    context.for_each_row(count, [&](std::size_t row) {
      std::vector<float> vector = directions.compute_direction({{static_cast<Token>(first + row)}}, {});
      std::ranges::transform(vector, context.transformer().final_norm.gain(), vector.begin(), std::multiplies());
      subtract_mean(vector);
      const float inverse = stats.inverse_lengths[first + row] =
          static_cast<float>(1 / std::sqrt(dot(vector, vector) + 1e-30));
      std::ranges::transform(vector, units[row].begin(), [inverse](float value) { return value * inverse; });
    });
    transposed.reshape(size, count);
    context.for_each_row(size, [&](std::size_t channel) {
      for (std::size_t row = 0; row < count; ++row) transposed[channel][row] = units[row][channel];
      sums[channel] += std::reduce(transposed[channel].begin(), transposed[channel].end());
    });
    for (std::size_t band = 0; band < size; band += kBandRows) {  // Only the upper triangle is needed.
      const std::size_t row_count = std::min(kBandRows, size - band);
      context.multiply_matrices(transposed.view().slice_rows(band, row_count),
                                units.view().slice_columns(band, size - band),
                                products.view().slice_rows(band, row_count).slice_columns(band, size - band));
    }
    context.for_each_row(size, [&](std::size_t row) {
      context.kernels().add(stats.covariance[row].data(), products[row].data(), size, stats.covariance[row].data());
    });
  }
  const auto token_count = static_cast<float>(vocab_size);
  for (std::size_t row = 0; row < size; ++row) {
    for (std::size_t column = row; column < size; ++column) {
      stats.covariance[row][column] =
          (stats.covariance[row][column] - sums[row] * sums[column] / token_count) / token_count;
      stats.covariance[column][row] = stats.covariance[row][column];
    }
  }
  return stats;
}

/// Returns the neurons of `block` that may be among the `top_k` with the lowest variance.
std::vector<std::size_t> find_low_variance_candidates(Engine& engine, const Block& block, MatrixView covariance,
                                                      std::size_t top_k) {
  const std::size_t neuron_count = block.config.intermediate_size;
  const Matrix weights(neuron_count, covariance.row_count);
  const Matrix products(neuron_count, covariance.row_count);
  std::vector<float> negated_variances(neuron_count);
  engine.context().for_each_row(neuron_count,
                                [&](std::size_t neuron) { read_output_weights(block, neuron, weights[neuron]); });
  engine.context().multiply_matrices(weights.view(), covariance, products.view());
  engine.context().for_each_row(neuron_count, [&](std::size_t neuron) {
    negated_variances[neuron] =
        static_cast<float>(-dot(weights[neuron], products[neuron]) / (dot(weights[neuron], weights[neuron]) + 1e-30));
  });
  engine.context().check_finite(negated_variances);

  // The margin is far above the estimate's rounding error, and covers the quantization error of int8 logits.
  const float max_variance =
      1e-7F - 1.25F * negated_variances[find_top_k_indices(negated_variances, std::max<std::size_t>(1, top_k)).back()];
  std::vector<std::size_t> candidates;
  for (std::size_t neuron = 0; neuron < neuron_count; ++neuron) {
    if (-negated_variances[neuron] <= max_variance) candidates.push_back(neuron);
  }
  return candidates;
}

}  // namespace

RankedNeurons find_entropy_neurons(Engine& engine, const IndexList& layers, std::size_t top_k) {
  const Config& config = engine.config();
  const std::vector<std::size_t> selected_layers =
      layers.selects_all() ? std::vector{config.layer_count - 1} : layers.resolve(config.layer_count);
  const UnembeddingStats stats = compute_unembedding_stats(engine);
  std::vector<RankedNeurons::Entry> entries;
  for (const std::size_t layer : selected_layers) {
    const Block& block = engine.context().transformer().blocks[layer];
    const std::vector<std::size_t> neurons =
        find_low_variance_candidates(engine, block, stats.covariance.view(), top_k);
    for (std::size_t first = 0; first < neurons.size(); first += kMaxLogitRows) {
      const auto chunk = std::span(neurons).subspan(first, std::min(kMaxLogitRows, neurons.size() - first));
      const MatrixView weights = compute_logit_weights(engine, block, chunk);
      entries.resize(entries.size() + chunk.size());
      engine.context().for_each_row(chunk.size(), [&](std::size_t row) {
        const std::span<float> cosines = weights[row];
        std::vector<float> output_weights(config.hidden_size);
        const float norm = read_output_weights(block, chunk[row], output_weights);
        subtract_mean(cosines);
        std::ranges::transform(cosines, stats.inverse_lengths, cosines.begin(), std::multiplies());
        subtract_mean(cosines);
        const double variance = dot(cosines, cosines) / static_cast<double>(cosines.size()) / (norm * norm + 1e-30);
        entries[entries.size() - chunk.size() + row] = {
            {Component::Kind::neuron, layer, chunk[row]}, static_cast<float>(variance), norm};
      });
    }
  }
  engine.context().check_weights_unchanged();
  return select_top_neurons(std::move(entries), top_k, -1);
}

}  // namespace gpt2
