#pragma once

#include "loader/tensor.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {

/// The low-rank update of one weight matrix (Hu et al., 2021).
struct LoraUpdate {
  const Tensor& down;       ///< A, [rank, inputs]
  const Tensor& up;         ///< B, [outputs, rank]
  const Tensor* magnitude;  ///< With DoRA (Liu et al., 2024), the norm of each output's weights. Otherwise null.
  float scale;
};

/// Returns a float32 copy of `weight` plus scale * (B @ A)^T. `weight` is [inputs, outputs] or, if `is_transposed`,
/// [outputs, inputs]. The result does not depend on the thread count.
Tensor merge_lora(const Tensor& weight, bool is_transposed, const LoraUpdate& update, ThreadPool& pool);

}  // namespace gpt2
