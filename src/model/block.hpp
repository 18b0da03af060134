#pragma once

#include "model/forward_state.hpp"
#include "model/layer_norm.hpp"
#include "model/linear.hpp"

namespace gpt2 {

/// A pre-norm transformer block: causal self-attention and an MLP, each added to the residual stream.
struct Block {
  Block(const Checkpoint& checkpoint, std::size_t index, Arena& arena);

  void forward(ForwardState& state) const;
  void backward(BackwardState& state) const;

  /// Returns the columns of `qkv` for Site::q, Site::k or Site::v.
  [[nodiscard]] MatrixView slice_qkv(MatrixView qkv, Site site) const;

  const Config& config;
  std::size_t layer;

  LayerNorm attention_norm;
  Linear qkv_proj;  ///< [hidden_size, 3 * hidden_size]
  Linear out_proj;  ///< [hidden_size, hidden_size]

  LayerNorm mlp_norm;
  Linear up_proj;    ///< [hidden_size, intermediate_size] Column n is neuron n's input direction.
  Linear down_proj;  ///< [intermediate_size, hidden_size] Row n is neuron n's output direction.

 private:
  MatrixView attention_forward(ForwardState& state) const;
  MatrixView mlp_forward(ForwardState& state) const;
  void project_and_cache(ForwardState& state, MatrixView x) const;
  MatrixView project_and_activate(ForwardState& state, MatrixView x) const;
  MatrixView attention_backward(BackwardState& state) const;
  MatrixView mlp_backward(BackwardState& state) const;
  [[nodiscard]] std::string get_module_name(const char* suffix) const {
    return "h." + std::to_string(layer) + "." + suffix;
  }
};

}  // namespace gpt2
