#include "model/block.hpp"

#include "model/attention.hpp"

namespace gpt2 {

// `run_hooks` returns its last argument, and is a no-op without hooks. forward_state.hpp lists the shapes.

void Block::forward(ForwardState& state) const {
  state.run_hooks(Site::resid_pre, layer, state.residual.view());
  const MatrixView attention_output = attention_forward(state);
  state.compute.add(state.residual.view(), attention_output);
  state.run_hooks(Site::resid_mid, layer, state.residual.view());
  const MatrixView mlp_output = mlp_forward(state);
  state.compute.add(state.residual.view(), mlp_output);
  state.run_hooks(Site::resid_post, layer, state.residual.view());
}

MatrixView Block::attention_forward(ForwardState& state) const {
  const MatrixView x = attention_norm(state.compute, state.residual.view(), state.normed);
  project_and_cache(state, state.run_hooks(Site::attn_norm, layer, x));
  state.drop_finished_rows(Site::attn_pattern, layer, state.qkv);

  const MatrixView z = state.run_hooks(Site::z, layer, compute_attention(config, state, layer));
  return state.run_hooks(Site::attn_out, layer, out_proj(state.compute, z, state.update));
}

MatrixView Block::mlp_forward(ForwardState& state) const {
  state.run_hooks(Site::mlp_norm, layer, mlp_norm(state.compute, state.residual.view(), state.normed));
  state.drop_finished_rows(Site::mlp_pre, layer, state.normed);
  state.run_hooks(Site::mlp_post, layer, project_and_activate(state, state.normed.view()));
  state.drop_finished_rows(Site::mlp_out, layer, state.neurons);
  return state.run_hooks(Site::mlp_out, layer, down_proj(state.compute, state.neurons.view(), state.update));
}

/// Storing the keys and values is fused into the GEMM, unless a hook may modify them first.
void Block::project_and_cache(ForwardState& state, MatrixView x) const {
  const RangeFunction store = [&](const OutputRange& range) { cache_keys_and_values(config, state, layer, range); };
  const bool is_fused = !state.has_hook(Site::k, layer) && !state.has_hook(Site::v, layer);
  const MatrixView qkv = qkv_proj(state.compute, x, state.qkv, is_fused ? store : nullptr);
  for (const Site site : {Site::q, Site::k, Site::v}) state.run_hooks(site, layer, slice_qkv(qkv, site));
  if (!is_fused) for_each_range(state.compute, qkv, store);
}

/// GELU is fused into the GEMM, unless a hook needs the pre-activations.
MatrixView Block::project_and_activate(ForwardState& state, MatrixView x) const {
  const RangeFunction activate = [&](const OutputRange& range) {
    for (std::size_t row = range.first_row; row < range.first_row + range.row_count; ++row)
      state.compute.kernels.activate(config.activation, &state.neurons[row][range.first_column], range.column_count);
  };
  if (!state.has_hook(Site::mlp_pre, layer)) return up_proj(state.compute, x, state.neurons, activate);
  const MatrixView neurons = state.run_hooks(Site::mlp_pre, layer, up_proj(state.compute, x, state.neurons));
  for_each_range(state.compute, neurons, activate);
  return neurons;
}

MatrixView Block::slice_qkv(MatrixView qkv, Site site) const {
  const std::size_t index = site == Site::q ? 0 : (site == Site::k ? 1 : 2);
  return qkv.slice_columns(index * config.hidden_size, config.hidden_size);
}

Block::Block(const Checkpoint& checkpoint, std::size_t index, Arena& arena)
    : config(checkpoint.config()),
      layer(index),
      attention_norm(checkpoint, get_module_name("ln_1")),
      qkv_proj(checkpoint, get_module_name("attn.c_attn"), config.hidden_size, 3 * config.hidden_size, arena,
               attention_norm.find_outlier_channels(kMaxOutliers - 1)),
      out_proj(checkpoint, get_module_name("attn.c_proj"), config.hidden_size, config.hidden_size, arena),
      mlp_norm(checkpoint, get_module_name("ln_2")),
      up_proj(checkpoint, get_module_name("mlp.c_fc"), config.hidden_size, config.intermediate_size, arena),
      down_proj(checkpoint, get_module_name("mlp.c_proj"), config.intermediate_size, config.hidden_size, arena) {}

}  // namespace gpt2
