#pragma once

// The fp32 GEMM directly on the memory-mapped weights, so that a short run needs no packing step.

#include "kernels/generic/gemm_tile.hpp"

/// Prefetches the next block of weights in address order, a few cache lines per step of the current block.
class BlockPrefetcher {
 public:
  BlockPrefetcher() = default;
  /// Prefetches `run_count` runs of `run_bytes`, `stride` bytes apart, over `step_count` calls of `step`.
  BlockPrefetcher(const unsigned char* start, std::size_t run_count, std::size_t run_bytes, std::size_t stride,
                  std::size_t step_count)
      : address_(reinterpret_cast<std::uintptr_t>(start)),
        run_bytes_((ceil_div(run_bytes, kCacheLineBytes) + 1) *
                   kCacheLineBytes),  // An unaligned run spans one more line.
        run_end_(address_ + run_bytes_),
        stride_(stride),
        stream_stride_(ceil_div(run_count, kStreamCount) * stride),
        remaining_lines_(ceil_div(run_count, kStreamCount) * run_bytes_ / kCacheLineBytes),
        lines_per_step_(ceil_div(remaining_lines_, step_count)) {}

  [[gnu::always_inline]] void step() {
    if (remaining_lines_ == 0) return;
    std::size_t line_count = min(lines_per_step_, remaining_lines_);
    remaining_lines_ -= line_count;
    for (; line_count > 0; --line_count) {
#pragma GCC unroll 8
      for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(address_ + stream * stream_stride_), 0, 2);
      }
      address_ += kCacheLineBytes;
      if (address_ == run_end_) {
        run_end_ += stride_;
        address_ = run_end_ - run_bytes_;
      }
    }
  }

 private:
  static constexpr std::size_t kStreamCount = 4;  // One stream does not saturate memory bandwidth.

  std::uintptr_t address_ = 0;  // Not a pointer: it may pass the end of the matrix, which is valid for a prefetch.
  std::size_t run_bytes_ = 0;
  std::uintptr_t run_end_ = 0;
  std::size_t stride_ = 0;
  std::size_t stream_stride_ = 0;
  std::size_t remaining_lines_ = 0;  // Per stream.
  std::size_t lines_per_step_ = 0;
};

/// Returns the submatrix at [k, column] of at most [depth, column_count].
inline GemmWeights slice_weights(const GemmWeights& matrix, std::size_t k, std::size_t column, std::size_t depth,
                                 std::size_t column_count) {
  const std::size_t offset = matrix.layout == Layout::column_major
                                 ? column * matrix.stride + k / kLanes * matrix.depth_stride
                                 : k * matrix.stride + column * sizeof(float);
  return {matrix.data + offset,
          matrix.stride,
          min(depth, matrix.depth - k),
          min(column_count, matrix.column_count - column),
          matrix.layout,
          matrix.depth_stride};
}

/// Copies the weight at [k, column] to `block[k * row_stride + column / kLanes * panel_stride + column % kLanes]`.
inline void copy_with_prefetch(const GemmWeights& source, float* block, std::size_t row_stride,
                               std::size_t panel_stride, BlockPrefetcher& block_prefetcher) {
  if (source.layout == Layout::row_major) {
    for (std::size_t k = 0; k < source.depth; ++k) {
      for (std::size_t column = 0; column < source.column_count; column += kLanes) {
        store(block + k * row_stride + column / kLanes * panel_stride,
              load(source.data + k * source.stride + column * sizeof(float)));
      }
    }
    return;
  }
  for (std::size_t column = 0; column < source.column_count; column += kLanes) {
    const unsigned char* rows[kLanes];  // Lanes past the last column repeat it.
    for (std::size_t i = 0; i < kLanes; ++i)
      rows[i] = source.data + min(column + i, source.column_count - 1) * source.stride;
    for (std::size_t k = 0; k < source.depth; k += kLanes) {
      block_prefetcher.step();
      transpose_16x16(rows, k / kLanes * source.depth_stride, block + k * row_stride + column / kLanes * panel_stride,
                      row_stride);
    }
  }
}

inline void copy_block(const GemmWeights& source, float* block) {
  BlockPrefetcher disabled;
  copy_with_prefetch(source, block, kBlockColumns, kLanes, disabled);
}

enum class Prefetch { none, next_block, next_column_block };

/// Cache blocking: the weights are split into blocks of [depth, column_count], and those into K blocks.
struct Blocking {
  std::size_t depth;
  std::size_t column_count;
  std::size_t k_block_depth;
  bool should_copy;  // Whether to copy each K block to a contiguous, aligned buffer first.
  Prefetch prefetch = Prefetch::next_block;
};

constexpr std::size_t kMaxSmallBatchRows = 6 * kTileRows;
/// The part of a copied K block that one tile reads (24 or 32 kB) fits the L1 cache.
constexpr std::size_t kMaxKBlockDepth = kHasNarrowTiles ? 384 : 128;
constexpr std::size_t kMaxBlockColumns = 12 * kBlockColumns;

inline Blocking choose_blocking(const GemmArgs& args) {
  const GemmWeights& weights = args.weights;
  if (weights.layout == Layout::column_major) {
    const std::size_t k_block_depth =
        args.row_count <= kTileRows ? 32 : (args.row_count <= kMaxSmallBatchRows ? 64 : kMaxKBlockDepth);
    return {weights.depth, kBlockColumns, k_block_depth, true};
  }
  // Small batches are memory-bandwidth-bound and need long sequential reads, so use shallow, wide blocks.
  if (kHasNarrowTiles && args.row_count <= 3 * kTileRows) {
    // A narrow tile, as on AVX2, reads one cache line per weight row. The L1 cache is 8-way set-associative, so a
    // stride that is a multiple of 4 kB allows a depth of only 8.
    const std::size_t depth = weights.stride % 4096 == 0 ? 8 : 16;
    return {depth, kMaxBlockColumns, depth, false, Prefetch::next_column_block};
  }
  // For one or two rows, the hardware prefetcher is faster than software prefetching.
  if (args.row_count <= 2) return {32, kMaxBlockColumns, 32, false, Prefetch::none};
  if (args.row_count <= kMaxSmallBatchRows) return {64, kMaxBlockColumns, 64, args.row_count > 3 * kTileRows};
  return {kMaxKBlockDepth, kBlockColumns, kMaxKBlockDepth, true};
}

inline BlockPrefetcher make_prefetcher(const GemmWeights& next, std::size_t step_count) {
  if (next.depth_stride != kCacheLineBytes)
    return {next.data, ceil_div(next.depth, kLanes), next.column_count * kCacheLineBytes, next.depth_stride,
            step_count};
  if (next.layout == Layout::column_major)
    return {next.data, next.column_count, next.depth * sizeof(float), next.stride, step_count};
  return {next.data, next.depth, next.column_count * sizeof(float), next.stride, step_count};
}

inline void gemm_unpacked(const GemmArgs& args) {
  const GemmWeights& matrix = args.weights;
  const Blocking blocking = choose_blocking(args);
  const Tiling<kTileRows, kTileVectors> tiling(args.row_count);
  alignas(kCacheLineBytes) float buffer[kMaxKBlockDepth * kBlockColumns];
  // Partial sums stay here if they fit. In the output, adjacent-line prefetching would cause false sharing with other
  // cores.
  alignas(kCacheLineBytes) float partial_sums[kMaxSmallBatchRows * (kMaxBlockColumns + kLanes)];
  const bool use_partial_sums =
      args.row_count * (blocking.column_count + kLanes) <= sizeof partial_sums / sizeof(float);

  const auto multiply_k_block = [&](std::size_t k, std::size_t column, BlockPrefetcher& block_prefetcher) {
    const GemmWeights weights = slice_weights(matrix, k, column, blocking.k_block_depth, kBlockColumns);
    float* sums = use_partial_sums ? partial_sums + column % blocking.column_count : args.out + column;
    const std::size_t stride = use_partial_sums ? blocking.column_count + kLanes : args.out_stride;
    KBlock k_block{args.in + k,   args.in_stride, weights.data, weights.stride, kCacheLineBytes,
                   weights.depth, sums,           stride,       sums,           stride};
    if (k + weights.depth == matrix.depth) {
      k_block.out = args.out + column;
      k_block.out_stride = args.out_stride;
    }
    if (k == 0) {
      k_block.initial = args.bias != nullptr ? args.bias + column : nullptr;
      k_block.initial_stride = args.accumulate ? args.out_stride : 0;
      if (args.accumulate) k_block.initial = args.out + column;
    }
    if (blocking.should_copy) {
      // A tile reads its panels' weights contiguously.
      const std::size_t row_stride = tiling.tile_panels() == 1 ? kLanes : kBlockColumns;
      const std::size_t panel_stride = tiling.tile_panels() == 1 ? kMaxKBlockDepth * kLanes : kLanes;
      copy_with_prefetch(weights, buffer, row_stride, panel_stride, block_prefetcher);
      k_block.weights = reinterpret_cast<const unsigned char*>(buffer);
      k_block.weight_stride = row_stride * sizeof(float);
      k_block.panel_stride = panel_stride * sizeof(float);
    }
    // The last column block is followed by the first column block of the next K range.
    const bool is_last_in_block =
        (column + kBlockColumns) % blocking.column_count == 0 || column + kBlockColumns >= matrix.column_count;
    const std::uintptr_t next_column_block =
        reinterpret_cast<std::uintptr_t>(weights.data) +
        (is_last_in_block ? weights.depth * matrix.stride - column % blocking.column_count * sizeof(float)
                          : kBlockColumns * sizeof(float));
    tiling.for_each(ceil_div(weights.column_count, kLanes),
                    [&]<std::size_t Rows, std::size_t Panels>(std::size_t row, std::size_t panel) {
                      if (blocking.prefetch != Prefetch::next_column_block)
                        return multiply_tile<Rows, Panels>(k_block, row, panel, block_prefetcher);
                      LinearPrefetcher prefetcher{next_column_block + panel * kCacheLineBytes, matrix.stride};
                      multiply_tile<Rows, Panels>(k_block, row, panel, prefetcher);
                    });
  };

  for (std::size_t column = 0; column < matrix.column_count; column += blocking.column_count) {
    for (std::size_t k = 0; k < matrix.depth; k += blocking.depth) {
      const GemmWeights block = slice_weights(matrix, k, column, blocking.depth, blocking.column_count);
      const std::size_t steps_per_column_block = (tiling.row_tile_count() * kBlockPanels / tiling.tile_panels() +
                                                  (matrix.layout == Layout::column_major ? 2 : 0)) *
                                                 ceil_div(block.depth, kDepthPerStep);
      const std::size_t step_count = steps_per_column_block * ceil_div(block.column_count, kBlockColumns);
      BlockPrefetcher block_prefetcher;
      if (blocking.prefetch == Prefetch::next_block && k + block.depth < matrix.depth) {
        block_prefetcher = make_prefetcher(
            slice_weights(matrix, k + block.depth, column, blocking.depth, blocking.column_count), step_count);
      } else if (blocking.prefetch == Prefetch::next_block && column + block.column_count < matrix.column_count) {
        block_prefetcher = make_prefetcher(
            slice_weights(matrix, 0, column + block.column_count, blocking.depth, blocking.column_count), step_count);
      }
      for (std::size_t column_offset = 0; column_offset < block.column_count; column_offset += kBlockColumns) {
        for (std::size_t k_offset = 0; k_offset < block.depth; k_offset += blocking.k_block_depth) {
          multiply_k_block(k + k_offset, column + column_offset, block_prefetcher);
        }
      }
    }
  }
}
