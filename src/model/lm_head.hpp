#pragma once

#include "model/layer_norm.hpp"
#include "weights/weight_matrix.hpp"

namespace gpt2 {

/// logits = hidden @ weight^T, where row t of the weight [vocab_size, hidden_size] belongs to token t.
class LmHead {
 public:
  LmHead(const Checkpoint& checkpoint, const LayerNorm& final_norm, Arena& arena)
      : weight_(checkpoint.get_lm_head(), Layout::column_major, nullptr, final_norm.find_outlier_channels(kMaxOutliers),
                arena) {}

  MatrixView operator()(ComputeContext& compute, MatrixView hidden, Matrix& result) const {
    return weight_.multiply(compute, hidden, result);
  }

  /// Computes all logits in int4, then the candidates for the `top_k` largest in `precision`.
  MatrixView compute_top_k_logits(ComputeContext& compute, Precision precision, MatrixView hidden, std::size_t top_k,
                                  float error_margin, Matrix& output) const;

  /// Returns d_hidden = d_logits @ weight.
  MatrixView backward(ComputeContext& compute, MatrixView d_logits, Matrix& result) const {
    return weight_.multiply_transposed(compute, d_logits, result);
  }

  [[nodiscard]] const WeightMatrix& weight() const { return weight_; }

 private:
  WeightMatrix weight_;
};

}  // namespace gpt2
