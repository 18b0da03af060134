#pragma once

#include <algorithm>
#include <memory>

#include "gpt2/array.hpp"
#include "gpt2/types.hpp"
#include "kernels/kernels.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {

/// The kernels, threads and precision that layers run with.
struct ComputeContext {
  const Kernels& kernels;
  std::shared_ptr<ThreadPool> pool;
  Precision precision;
  AlignedBuffer quantized_activations{};  ///< Scratch memory for the quantized GEMMs.
  std::size_t expected_pass_count = 0;    ///< The forward passes that the current job still needs, or 0 if unknown.

  /// Calls `body(row)` for each row, several rows per task to amortize dispatch.
  template <class Body>
  void for_each_row(std::size_t row_count, const Body& body) const {
    constexpr std::size_t kMaxRowsPerTask = 8;
    const std::size_t task_count =
        row_count <= kMaxRowsPerTask
            ? 1
            : std::min(row_count, round_up(ceil_div(row_count, kMaxRowsPerTask), pool->count_available_threads()));
    pool->parallel_for(task_count, [&](std::size_t task, std::size_t /*thread*/) {
      const std::size_t end = row_count * (task + 1) / task_count;
      for (std::size_t row = row_count * task / task_count; row < end; ++row) body(row);
    });
  }

  /// sum += values, row by row.
  void add(MatrixView sum, MatrixView values) const {
    for_each_row(values.row_count, [&](std::size_t row) {
      kernels.add(sum[row].data(), values[row].data(), values.column_count, sum[row].data());
    });
  }
};

/// Returns the arguments for out = in @ weights.
inline GemmArgs make_gemm_args(MatrixView in, const GemmWeights& weights, MatrixView out) {
  return {in.data, in.stride, in.row_count, weights, nullptr, out.data, out.stride};
}

/// Views activations as the right operand of a GEMM.
inline GemmWeights to_gemm_weights(MatrixView matrix) {
  return {reinterpret_cast<const unsigned char*>(matrix.data), matrix.stride * sizeof(float), matrix.row_count,
          matrix.column_count, Layout::row_major};
}

inline GemmWeights transpose_weights(const GemmWeights& weights) {
  const bool is_packed = weights.layout == Layout::packed;
  return {weights.data,
          is_packed ? kCacheLineBytes : weights.stride,
          weights.column_count,
          weights.depth,
          weights.layout == Layout::column_major ? Layout::row_major : Layout::column_major,
          is_packed ? weights.stride : kCacheLineBytes};
}

}  // namespace gpt2
