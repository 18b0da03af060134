#pragma once

#include "loader/checkpoint.hpp"
#include "model/forward_state.hpp"

namespace gpt2 {

/// The token and learned position embeddings.
class Embedding {
 public:
  explicit Embedding(const Checkpoint& checkpoint)
      : hidden_size_(checkpoint.config().hidden_size),
        token_embedding_(checkpoint.get_token_embedding()),
        position_embedding_(checkpoint.get_tensor("wpe.weight", {checkpoint.config().context_length, hidden_size_})) {}

  /// residual[row] = token_embedding[token] + position_embedding[position]
  void forward(ForwardState& state) const {
    const MatrixView residual = state.residual.reshape(state.rows.size(), hidden_size_);
    const MatrixView position_rows = state.update.reshape(state.rows.size(), hidden_size_);
    state.compute.for_each_row(residual.row_count, [&](std::size_t row) {
      token_embedding_.read_row_unmapped(state.tokens[row], residual[row]);
      position_embedding_.read_row_unmapped(state.sequences[state.rows[row].sequence_index].get_cache_index(row),
                                            position_rows[row]);
    });
    state.compute.add(residual, position_rows);
  }

 private:
  std::size_t hidden_size_;
  const Tensor& token_embedding_;     // [vocab_size, hidden_size]
  const Tensor& position_embedding_;  // [context_length, hidden_size]
};

}  // namespace gpt2
