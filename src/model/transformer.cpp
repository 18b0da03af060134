#include "model/transformer.hpp"

namespace gpt2 {

MatrixView Transformer::forward(ForwardState& state, LayerRange layers) const {
  embedding.forward(state);
  state.end_layer = std::min(layers.end, blocks.size());
  for (std::size_t layer = layers.first; layer < state.end_layer; ++layer) {
    if (state.before_each_layer) state.before_each_layer();
    blocks[layer].forward(state);
  }
  if (layers.end < blocks.size()) return {};
  state.run_hooks(Site::final_norm, 0, final_norm(state.compute, state.residual.view(), state.normed));
  state.keep_output_rows(state.normed);  // The last block already did this, unless a hook needed all rows.
  return state.normed.view();
}

void Transformer::backward(BackwardState& state, MatrixView d_hidden) const {
  state.run_hooks(Site::final_norm, 0, state.residual.assign(d_hidden));
  const MatrixView residual = state.activations.at(Site::resid_post, blocks.size() - 1);
  final_norm.backward(state.compute, residual, state.residual.view(), state.use_relp);
  for (std::size_t layer = blocks.size(); layer-- > state.first_layer;) {
    if (state.before_each_layer) state.before_each_layer();
    blocks[layer].backward(state);
  }
}

std::vector<const WeightMatrix*> Transformer::get_weight_matrices() const {
  std::vector<const WeightMatrix*> weights;
  for (const Block& block : blocks) {
    for (const Linear* linear : {&block.qkv_proj, &block.out_proj, &block.up_proj, &block.down_proj})
      weights.push_back(&linear->weight());
  }
  weights.push_back(&lm_head.weight());
  return weights;
}

Transformer::Transformer(const ModelFiles& files, std::size_t thread_count)
    : checkpoint(files, thread_count),
      embedding(checkpoint),
      final_norm(checkpoint, "ln_f"),
      lm_head(checkpoint, final_norm, arena) {
  for (std::size_t layer = 0; layer < checkpoint.config().layer_count; ++layer)
    blocks.emplace_back(checkpoint, layer, arena);
}

}  // namespace gpt2
