#pragma once

#include <functional>

#include "weights/compute_context.hpp"

namespace gpt2 {

/// One task's part of a GEMM's output.
struct OutputRange {
  std::size_t first_row;
  std::size_t row_count;
  std::size_t first_column;  ///< A multiple of kLanes.
  std::size_t column_count;
};
using RangeFunction = std::function<void(const OutputRange&)>;

/// Partitions `matrix` into ranges, and calls `body` with each on the thread pool.
void for_each_range(const ComputeContext& compute, MatrixView matrix, const RangeFunction& body);

/// A GEMM with prepared operands.
struct GemmPlan {
  MatrixView out;
  RangeFunction compute_range;  ///< Runs on the calling thread.

  /// Computes all of `out` on the thread pool. `epilogue`, if any, processes each range while it is in cache.
  MatrixView run(const ComputeContext& compute, const RangeFunction& epilogue = {}) const;
};

/// Plans out = in @ weights + bias. `bias` may be null.
GemmPlan plan_fp32_gemm(const Kernels& kernels, MatrixView in, const GemmWeights& weights, const float* bias,
                        MatrixView out);

/// A weight matrix and its bias in one data type. Engines on several threads may share it.
class WeightStorage {
 public:
  virtual ~WeightStorage() = default;

  /// Packs or quantizes the weights now instead of lazily.
  virtual void load(const ComputeContext& compute) = 0;
  /// Does cheap preparation that speeds up the first GEMM.
  virtual void warm_up(const ComputeContext& /*compute*/) {}
  /// Plans out = in @ weights + bias. The plan is valid until the next one with the same `compute`.
  virtual GemmPlan prepare(ComputeContext& compute, MatrixView in, MatrixView out) = 0;
  /// Reports that a GEMM of `row_count` rows is about to read the entire matrix.
  virtual void record_use(const ComputeContext& /*compute*/, std::size_t /*row_count*/) {}
};

}  // namespace gpt2
