#pragma once

#include <cmath>

#include "loader/checkpoint.hpp"
#include "util/top_k.hpp"
#include "weights/compute_context.hpp"

namespace gpt2 {

/// y = (x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias, per row.
class LayerNorm {
 public:
  LayerNorm(const Checkpoint& checkpoint, const std::string& name)
      : gain_(checkpoint.read_vector(name + ".weight", checkpoint.config().hidden_size)),
        bias_(checkpoint.read_vector(name + ".bias", checkpoint.config().hidden_size)),
        epsilon_(checkpoint.config().norm_epsilon) {}

  MatrixView operator()(const ComputeContext& compute, MatrixView x, Matrix& result) const {
    const MatrixView y = result.reshape(x.row_count, x.column_count);
    compute.for_each_row(x.row_count, [&](std::size_t row) {
      compute.kernels.layer_norm(x[row].data(), gain().data(), bias().data(), epsilon_, x.column_count, y[row].data());
    });
    return y;
  }

  /// Replaces `gradient`, the gradient at the output, with the gradient at `x`.
  MatrixView backward(const ComputeContext& compute, MatrixView x, MatrixView gradient, bool use_relp) const {
    compute.for_each_row(x.row_count, [&](std::size_t row) {
      compute.kernels.layer_norm_backward(x[row].data(), gain().data(), epsilon_, x.column_count, use_relp,
                                          gradient[row].data());
    });
    return gradient;
  }

  [[nodiscard]] std::span<const float> gain() const { return gain_[0]; }
  [[nodiscard]] std::span<const float> bias() const { return bias_[0]; }

  /// Returns the channels with the largest absolute gain. Their quantization error would dominate the next GEMM, so
  /// int16 and int8 keep them in fp32.
  [[nodiscard]] std::vector<std::size_t> find_outlier_channels(std::size_t count) const {
    std::vector<float> magnitudes;
    for (const float value : gain()) magnitudes.push_back(std::isfinite(value) ? std::abs(value) : 0);
    return find_top_k_indices(magnitudes, count);
  }

 private:
  Matrix gain_;
  Matrix bias_;
  float epsilon_;
};

}  // namespace gpt2
