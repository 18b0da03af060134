#pragma once

#include <vector>

#include "util/arena.hpp"
#include "weights/gemm_plan.hpp"
#include "weights/mapped_matrix.hpp"

namespace gpt2 {

/// int16, int8 or int4 weights, quantized from the checkpoint on first use. See kernels.hpp for the layout.
class QuantizedWeights : public WeightStorage {
 public:
  using KernelSelector = QuantizedKernels QuantizedKernelTable::*;

  /// `outlier_channels` and `bias`, which may be null, stay in fp32: at most kMaxOutliers in total.
  QuantizedWeights(const MappedMatrix& mapped, const float* bias, std::vector<std::size_t> outlier_channels,
                   KernelSelector selector, Arena& arena);

  void load(const ComputeContext& compute) override;
  GemmPlan prepare(ComputeContext& compute, MatrixView in, MatrixView out) override;

 private:
  void quantize_block(const QuantizedKernels& kernels, std::size_t input, std::size_t output, float* block) const;
  void quantize_row(const QuantizedKernels& kernels, std::span<const float> in, QuantizedGroup* groups,
                    std::size_t row_count, float* outliers) const;

  const MappedMatrix& mapped_;
  const float* bias_;
  std::vector<std::size_t> outlier_channels_;
  KernelSelector selector_;
  std::size_t depth_;          // The input count, padded.
  std::size_t outlier_lines_;  // The bias is one more outlier channel, whose input is always 1.
  Arena& arena_;
  ForkSafeOnce quantize_once_;
  std::size_t panel_bytes_ = 0;
  unsigned char* panels_ = nullptr;
};

}  // namespace gpt2
