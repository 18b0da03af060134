#pragma once

#include "weights/fp32_weights.hpp"
#include "weights/quantized_weights.hpp"

namespace gpt2 {

/// A weight matrix and its bias in every data type. Each one is materialized on first use.
class WeightMatrix {
 public:
  /// `bias` may be null. `outlier_channels` are never quantized.
  WeightMatrix(const Tensor& tensor, Layout layout, const float* bias, const std::vector<std::size_t>& outlier_channels,
               Arena& arena)
      : mapped_(tensor, layout),
        fp32_(mapped_, bias, arena),
        int16_(mapped_, bias, outlier_channels, &QuantizedKernelTable::int16, arena),
        int8_(mapped_, bias, outlier_channels, &QuantizedKernelTable::int8, arena),
        int4_(mapped_, bias, outlier_channels, &QuantizedKernelTable::int4, arena) {}

  [[nodiscard]] WeightStorage& get_storage(Precision precision) const {
    switch (precision) {
      case Precision::int16: return int16_;
      case Precision::int8: return int8_;
      default: return fp32_;
    }
  }
  /// Accurate enough only to select top-k candidates.
  [[nodiscard]] WeightStorage& get_int4_storage() const { return int4_; }

  /// result = x @ weights + bias: [rows, inputs] -> [rows, outputs]
  MatrixView multiply(ComputeContext& compute, MatrixView x, Matrix& result, const RangeFunction& epilogue = {}) const {
    if (x.row_count > 0) get_storage(compute.precision).record_use(compute, x.row_count);
    return get_storage(compute.precision)
        .prepare(compute, x, result.reshape(x.row_count, output_count()))
        .run(compute, epilogue);
  }

  /// result = x @ weights^T, in fp32: [rows, outputs] -> [rows, inputs]
  MatrixView multiply_transposed(ComputeContext& compute, MatrixView x, Matrix& result) const {
    const MatrixView y = result.reshape(x.row_count, input_count());
    return plan_fp32_gemm(compute.kernels, x, transpose_weights(fp32_.get_gemm_weights(compute)), nullptr, y)
        .run(compute);
  }

  [[nodiscard]] std::size_t input_count() const { return mapped_.input_count(); }
  [[nodiscard]] std::size_t output_count() const { return mapped_.output_count(); }
  /// Reads the first `out.size()` values of a row of the stored tensor.
  void read_row(std::size_t row, std::span<float> out) const { mapped_.tensor().read_row(row, out); }

 private:
  MappedMatrix mapped_;
  // Lazily initialized.
  mutable Fp32Weights fp32_;
  mutable QuantizedWeights int16_;
  mutable QuantizedWeights int8_;
  mutable QuantizedWeights int4_;
};

constexpr double get_bytes_per_weight(Precision precision) {
  switch (precision) {
    case Precision::int16: return sizeof(std::int16_t);
    case Precision::int8: return sizeof(std::int8_t);
    default: return sizeof(float);
  }
}

/// Returns the peak arithmetic throughput of `precision`, relative to fp32.
inline double get_products_per_fma(const Kernels& kernels, Precision precision) {
  switch (precision) {
    case Precision::int16: return static_cast<double>(kernels.quantized.int16.products_per_fma);
    case Precision::int8: return static_cast<double>(kernels.quantized.int8.products_per_fma);
    default: return 1;
  }
}

}  // namespace gpt2
