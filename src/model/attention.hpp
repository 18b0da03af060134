#pragma once

#include "model/forward_state.hpp"
#include "model/head_cache.hpp"
#include "weights/gemm_plan.hpp"

namespace gpt2 {

/// Returns the factor applied to the scores before the softmax: 1 / sqrt(head_size) in GPT-2.
float get_attention_scale(const Config& config, std::size_t layer);

/// weights = softmax(queries @ keys^T * scale), with the causal mask. The queries belong to the last of the
/// `weights.column_count` tokens. The head's output is weights @ values.
void compute_attention_weights(const Kernels& kernels, MatrixView queries, const HeadCache& head_cache, float scale,
                               MatrixView weights);

/// Copies the keys and values in `range` of `state.qkv` to the KV caches of their sequences.
void cache_keys_and_values(const Config& config, const ForwardState& state, std::size_t layer,
                           const OutputRange& range);

/// Returns the concatenated head outputs, [rows, hidden_size].
MatrixView compute_attention(const Config& config, ForwardState& state, std::size_t layer);

}  // namespace gpt2
