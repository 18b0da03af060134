#pragma once

#include "gpt2/model.hpp"

namespace gpt2 {

/// Parameter counts, computed from the tensor shapes in the checkpoint header.
struct ParameterCounts {
  struct Layer {
    std::size_t attention = 0;
    std::size_t mlp = 0;
    std::size_t norm = 0;
    [[nodiscard]] std::size_t total() const { return attention + mlp + norm; }
  };
  struct TensorInfo {
    std::string name;
    std::string dtype;
    std::vector<std::size_t> shape;
    std::size_t parameter_count;  ///< The element count, or 0 for a mask or a second copy of a tied matrix.
  };

  explicit ParameterCounts(const Model& model);

  [[nodiscard]] std::size_t non_embedding() const { return blocks.total() + final_norm; }
  [[nodiscard]] std::size_t total() const {
    return non_embedding() + token_embedding + position_embedding + lm_head + other;
  }

  std::vector<Layer> layers;
  Layer blocks;  ///< The sum over `layers`.
  std::size_t token_embedding = 0;
  std::size_t position_embedding = 0;
  std::size_t final_norm = 0;
  std::size_t lm_head = 0;  ///< The LM head's parameters, or 0 if it is tied to the token embedding.
  std::size_t other = 0;    ///< Weights outside GPT-2's architecture, such as a classifier head.
  std::size_t adapter = 0;  ///< The adapter's trained parameters. The other counts are those of the merged model.
  std::vector<TensorInfo> tensors;  ///< Every tensor: the used ones in execution order, the rest, and the adapter's.
};

}  // namespace gpt2
