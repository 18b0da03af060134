#pragma once

#include <atomic>
#include <functional>

#include "loader/tensor.hpp"
#include "util/arena.hpp"
#include "weights/compute_context.hpp"

namespace gpt2 {

/// A weight matrix [inputs, outputs] in the memory-mapped checkpoint, from which each WeightStorage is built.
class MappedMatrix {
 public:
  MappedMatrix(const Tensor& tensor, Layout layout) : tensor_(tensor), layout_(layout) {}

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] std::size_t input_count() const { return tensor_.shape[layout_ == Layout::row_major ? 0 : 1]; }
  [[nodiscard]] std::size_t output_count() const { return tensor_.shape[layout_ == Layout::row_major ? 1 : 0]; }
  /// The dtype must be F32.
  [[nodiscard]] GemmWeights to_gemm_weights() const;

  /// Faults in the matrix's pages, once. Unmapped pages cannot be prefetched, which makes the first GEMM 3x slower.
  void prefault_pages(const ComputeContext& compute);

  /// Receives a copy of at most [kQuantGroupSize, kBlockColumns] weights at [input, output], with a stride of
  /// kBlockColumns.
  using BlockCallback = std::function<void(std::size_t input, std::size_t output, float* block)>;
  /// Where converted weights go: `panel_bytes` for each kLanes outputs, from `data` on, which is in `arena`.
  struct Destination {
    Arena& arena;
    const void* data;
    std::size_t panel_bytes;
  };
  /// Reads the matrix on the thread pool, and then releases its pages unless `is_read_in_place`. It prefaults
  /// `destination` ahead of `on_block`.
  void for_each_block(const ComputeContext& compute, const Destination& destination,
                      const BlockCallback& on_block) const;

  std::atomic<bool> is_read_in_place = false;

 private:
  void copy_block(const Kernels& kernels, std::size_t input, std::size_t output, float* block) const;

  const Tensor& tensor_;
  Layout layout_;
};

}  // namespace gpt2
