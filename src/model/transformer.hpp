#pragma once

#include <deque>

#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/lm_head.hpp"

namespace gpt2 {

/// The GPT-2 model, with its modules in execution order.
struct Transformer {
  Transformer(const ModelFiles& files, std::size_t thread_count);

  /// Returns the LM head's input, [output rows, hidden_size], or an empty view if `layers` excludes the last layer.
  MatrixView forward(ForwardState& state, LayerRange layers) const;
  /// Backpropagates `d_hidden`, [rows, hidden_size], to the embedding. The hooks receive the gradients.
  void backward(BackwardState& state, MatrixView d_hidden) const;

  /// Returns the weight matrices of the blocks and the LM head, in execution order.
  [[nodiscard]] std::vector<const WeightMatrix*> get_weight_matrices() const;

  Checkpoint checkpoint;
  Arena arena;  ///< Holds the packed and quantized weights.

  Embedding embedding;
  std::deque<Block> blocks;
  LayerNorm final_norm;
  LmHead lm_head;
};

}  // namespace gpt2
