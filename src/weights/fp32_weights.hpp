#pragma once

#include "util/arena.hpp"
#include "weights/gemm_plan.hpp"
#include "weights/mapped_matrix.hpp"

namespace gpt2 {

/// fp32 weights. They are read from the mapping at first, which minimizes start-up time, and from a packed copy (10 to
/// 80% faster, and bit-exact) if the job is long enough to amortize packing.
class Fp32Weights : public WeightStorage {
 public:
  /// `bias` may be null.
  Fp32Weights(MappedMatrix& mapped, const float* bias, Arena& arena) : mapped_(mapped), bias_(bias), arena_(arena) {}

  void load(const ComputeContext& compute) override;
  void warm_up(const ComputeContext& compute) override;
  GemmPlan prepare(ComputeContext& compute, MatrixView in, MatrixView out) override;
  void record_use(const ComputeContext& compute, std::size_t row_count) override;

  GemmWeights get_gemm_weights(const ComputeContext& compute);

 private:
  MappedMatrix& mapped_;
  const float* bias_;
  Arena& arena_;
  std::atomic<std::size_t> use_count_ = 0;
  ForkSafeOnce pack_once_;
  float* packed_ = nullptr;  // [panels][inputs][kLanes]
};

}  // namespace gpt2
