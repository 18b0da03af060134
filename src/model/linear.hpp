#pragma once

#include "loader/checkpoint.hpp"
#include "weights/weight_matrix.hpp"

namespace gpt2 {

/// y = x @ weight + bias
class Linear {
 public:
  /// `outlier_channels` are never quantized. Nor is the bias, which counts toward kMaxOutliers.
  Linear(const Checkpoint& checkpoint, const std::string& name, std::size_t input_count, std::size_t output_count,
         Arena& arena, const std::vector<std::size_t>& outlier_channels = {})
      : bias_(checkpoint.read_vector(name + ".bias", output_count)),
        weight_(checkpoint.get_tensor(name + ".weight", {input_count, output_count}), Layout::row_major,
                bias_[0].data(), outlier_channels, arena) {}

  /// [rows, inputs] -> [rows, outputs], with an optional fused epilogue.
  MatrixView operator()(ComputeContext& compute, MatrixView x, Matrix& result,
                        const RangeFunction& epilogue = {}) const {
    return weight_.multiply(compute, x, result, epilogue);
  }

  /// Returns dx = dy @ weight^T.
  MatrixView backward(ComputeContext& compute, MatrixView dy, Matrix& result) const {
    return weight_.multiply_transposed(compute, dy, result);
  }

  [[nodiscard]] const WeightMatrix& weight() const { return weight_; }
  [[nodiscard]] std::span<const float> bias() const { return bias_[0]; }

 private:
  Matrix bias_;
  WeightMatrix weight_;
};

}  // namespace gpt2
