#include "weights/gemm_plan.hpp"

#include <numeric>

namespace gpt2 {
namespace {

struct Partition {
  std::size_t tile_width;  // Tasks start at multiples of this column.
  std::size_t column_task_count;
  std::size_t row_task_count;
};

/// Threads partition the outputs, never a sum. For a small batch, each thread reads one contiguous range of weights,
/// which maximizes bandwidth. A larger one has several tasks per thread, for work stealing.
Partition choose_partition(MatrixView out, std::size_t thread_count) {
  constexpr std::size_t kMinRowsPerTask = 16;
  constexpr std::size_t kMaxRowsPerTask = 288;
  const std::size_t row_task_count = ceil_div(out.row_count, kMaxRowsPerTask);
  const std::size_t block_count = ceil_div(out.column_count, kBlockColumns);
  const std::size_t blocks_per_task = out.row_count > 32 ? 3 : 32;
  const std::size_t column_task_count =
      thread_count * std::clamp<std::size_t>(block_count / (thread_count * blocks_per_task), 1, 8);
  // Whole blocks are fastest, if they divide among the threads to within 5%.
  if (round_up(block_count, thread_count) * 20 <= block_count * 21)
    return {kBlockColumns, std::min(block_count, column_task_count), row_task_count};
  // Otherwise split the rows, so that the task count is a multiple of the thread count, or else split the blocks.
  const std::size_t row_split = thread_count / std::gcd(thread_count, block_count);
  if (out.row_count >= row_split * kMinRowsPerTask)
    return {kBlockColumns, block_count, round_up(row_task_count, row_split)};
  return {kLanes, std::min(ceil_div(out.column_count, kLanes), column_task_count), row_task_count};
}

}  // namespace

GemmPlan plan_fp32_gemm(const Kernels& kernels, MatrixView in, const GemmWeights& weights, const float* bias,
                        MatrixView out) {
  return {out, [=, &kernels](const OutputRange& range) {
            const std::size_t first = range.first_column;
            GemmArgs args = make_gemm_args(in.slice_rows(range.first_row, range.row_count), weights,
                                           out.slice_rows(range.first_row, range.row_count));
            switch (weights.layout) {
              case Layout::row_major: args.weights.data += first * sizeof(float); break;
              case Layout::column_major: args.weights.data += first * weights.stride; break;
              case Layout::packed: args.weights.data += first / kLanes * weights.stride; break;
            }
            args.weights.column_count = range.column_count;
            args.bias = bias != nullptr ? bias + first : nullptr;
            args.out += first;
            kernels.gemm(args);
          }};
}

void for_each_range(const ComputeContext& compute, MatrixView matrix, const RangeFunction& body) {
  if (matrix.row_count == 0) return;
  const Partition partition = choose_partition(matrix, compute.pool->count_available_threads());
  const std::size_t tile_count = ceil_div(matrix.column_count, partition.tile_width);
  const auto get_first_row = [&](std::size_t index) { return matrix.row_count * index / partition.row_task_count; };
  const auto get_first_column = [&](std::size_t index) {
    return std::min(matrix.column_count, tile_count * index / partition.column_task_count * partition.tile_width);
  };
  compute.pool->parallel_for(
      partition.row_task_count * partition.column_task_count, [&](std::size_t task, std::size_t /*thread*/) {
        const std::size_t row_task = task / partition.column_task_count;
        const std::size_t column_task = task % partition.column_task_count;
        const std::size_t row = get_first_row(row_task);
        const std::size_t column = get_first_column(column_task);
        body({row, get_first_row(row_task + 1) - row, column, get_first_column(column_task + 1) - column});
      });
}

MatrixView GemmPlan::run(const ComputeContext& compute, const RangeFunction& epilogue) const {
  for_each_range(compute, out, [&](const OutputRange& range) {
    compute_range(range);
    if (epilogue) epilogue(range);
  });
  return out;
}

}  // namespace gpt2
