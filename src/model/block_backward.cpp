// The backward pass of block.cpp, call for call. d_x is the gradient with respect to x.

#include "model/attention.hpp"
#include "model/block.hpp"

namespace gpt2 {
namespace {

MatrixView transpose(MatrixView values, Matrix& result) {
  const MatrixView transposed = result.reshape(values.column_count, values.row_count);
  for (std::size_t row = 0; row < values.row_count; ++row) {
    for (std::size_t column = 0; column < values.column_count; ++column) transposed[column][row] = values[row][column];
  }
  return transposed;
}

/// The backward pass of one attention head for one sequence. Keys and values of earlier passes are constants.
class HeadBackward {
 public:
  void run(const Kernels& kernels, MatrixView queries, const HeadCache& head_cache, std::size_t key_count, float scale,
           MatrixView d_result, const std::array<MatrixView, 3>& d_qkv) {
    const std::size_t row_count = queries.row_count;
    const std::size_t head_size = queries.column_count;
    const auto multiply = [&](MatrixView in, const GemmWeights& right, Matrix& out) {
      kernels.gemm(make_gemm_args(in, right, out.reshape(in.row_count, right.column_count)));
      return out.view();
    };
    const MatrixView keys = keys_.reshape(key_count, head_size);
    const MatrixView values = values_.reshape(key_count, head_size);
    for (std::size_t index = 0; index < key_count; ++index)
      head_cache.read(index, keys[index].data(), values[index].data());
    // Recompute the attention weights: caching them would take row_count * key_count floats per head.
    const MatrixView weights = weights_.reshape(row_count, key_count + kLanes).slice_columns(0, key_count);
    compute_attention_weights(kernels, queries, head_cache, scale, weights);

    // result = weights @ values
    const MatrixView d_weights = multiply(d_result, transpose_weights(to_gemm_weights(values)), d_weights_);
    const auto transpose_new_tokens = [&](MatrixView matrix) {
      return transpose(matrix.slice_columns(key_count - row_count, row_count), transposed_);
    };
    multiply(transpose_new_tokens(weights), to_gemm_weights(d_result), result_).copy_to(d_qkv[2]);
    // weights = softmax(scores * scale)
    for (std::size_t row = 0; row < row_count; ++row)
      kernels.softmax_backward(weights[row].data(), key_count, scale, d_weights[row].data());
    const MatrixView d_scores = d_weights;
    // scores = queries @ keys^T
    multiply(d_scores, to_gemm_weights(keys), result_).copy_to(d_qkv[0]);
    multiply(transpose_new_tokens(d_scores), to_gemm_weights(queries), result_).copy_to(d_qkv[1]);
  }

 private:
  Matrix keys_, values_, weights_, d_weights_, transposed_, result_;
};

}  // namespace

void Block::backward(BackwardState& state) const {
  // Each sublayer's input gradient is added to the gradient of its residual connection.
  const MatrixView d_residual = state.run_hooks(Site::resid_post, layer, state.residual.view());
  state.compute.add(d_residual, mlp_backward(state));
  state.run_hooks(Site::resid_mid, layer, d_residual);
  state.compute.add(d_residual, attention_backward(state));
  state.run_hooks(Site::resid_pre, layer, d_residual);
}

MatrixView Block::mlp_backward(BackwardState& state) const {
  const MatrixView d_out = state.run_hooks(Site::mlp_out, layer, state.update.assign(state.residual.view()));
  const MatrixView d_neurons =
      state.run_hooks(Site::mlp_post, layer, down_proj.backward(state.compute, d_out, state.neurons));
  const MatrixView pre_activations = state.activations.at(Site::mlp_pre, layer);
  state.compute.for_each_row(d_neurons.row_count, [&](std::size_t row) {
    state.compute.kernels.activate_backward(config.activation, pre_activations[row].data(), config.intermediate_size,
                                            state.use_relp, d_neurons[row].data());
  });
  const MatrixView d_x =
      up_proj.backward(state.compute, state.run_hooks(Site::mlp_pre, layer, d_neurons), state.normed);
  state.run_hooks(Site::mlp_norm, layer, d_x);
  return mlp_norm.backward(state.compute, state.activations.at(Site::resid_mid, layer), d_x, state.use_relp);
}

MatrixView Block::attention_backward(BackwardState& state) const {
  const MatrixView d_out = state.run_hooks(Site::attn_out, layer, state.update.assign(state.residual.view()));
  const MatrixView d_z = state.run_hooks(Site::z, layer, out_proj.backward(state.compute, d_out, state.z));

  const MatrixView d_qkv = state.qkv.reshape(d_z.row_count, 3 * config.hidden_size);
  std::vector<HeadBackward> per_thread(state.compute.pool->size());
  state.compute.pool->parallel_for(
      state.sequences.size() * config.head_count, [&](std::size_t task, std::size_t thread) {
        const ForwardState::SequenceRows& sequence = state.sequences[task / config.head_count];
        const std::size_t head = task % config.head_count;
        const auto slice_head = [&](MatrixView matrix) {
          return matrix.slice_rows(sequence.first_row, sequence.row_count)
              .slice_columns(head * config.head_size(), config.head_size());
        };
        per_thread[thread].run(state.compute.kernels, slice_head(state.activations.at(Site::q, layer)),
                               HeadCache(*sequence.cache, layer, head), sequence.cache->size(),
                               get_attention_scale(config, layer), slice_head(d_z),
                               {slice_head(slice_qkv(d_qkv, Site::q)), slice_head(slice_qkv(d_qkv, Site::k)),
                                slice_head(slice_qkv(d_qkv, Site::v))});
      });
  for (const Site site : {Site::v, Site::k, Site::q}) state.run_hooks(site, layer, slice_qkv(d_qkv, site));

  const MatrixView d_x = state.run_hooks(Site::attn_norm, layer, qkv_proj.backward(state.compute, d_qkv, state.normed));
  return attention_norm.backward(state.compute, state.activations.at(Site::resid_pre, layer), d_x, state.use_relp);
}

}  // namespace gpt2
