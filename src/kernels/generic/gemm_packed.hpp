#pragma once

// The fp32 GEMM on contiguous panels: packed weights and the KV cache.

#include "kernels/generic/gemm_tile.hpp"

/// Iterates over the K blocks of each group of panels. All rows use one K block while the next is prefetched.
template <class Prefetcher>
void multiply_panel_groups(const GemmArgs& args, std::size_t weight_stride, std::size_t panel_stride) {
  const GemmWeights& matrix = args.weights;
  const Tiling<kTileRows, kTileVectors> tiling(args.row_count);
  // For up to 18 rows, a K block of 128 stays in the L1 or L2 cache. For more rows, a K
  // block of 768 avoids storing and reloading the accumulators.
  const std::size_t k_block_depth = args.row_count <= 18 ? 128 : 768;
  const std::size_t group_panels = count_streams<Prefetcher>(tiling.tile_panels());
  const std::size_t panel_count = ceil_div(matrix.column_count, kLanes);

  for (std::size_t first_panel = 0; first_panel < panel_count; first_panel += group_panels) {
    const unsigned char* panel_data = matrix.data + first_panel * panel_stride;
    float* out = args.out + first_panel * kLanes;
    for (std::size_t k = 0; k < matrix.depth; k += k_block_depth) {
      const std::size_t depth = min(k_block_depth, matrix.depth - k);
      KBlock k_block{args.in + k,
                     args.in_stride,
                     panel_data + k * weight_stride,
                     weight_stride,
                     panel_stride,
                     depth,
                     out,
                     args.out_stride,
                     out,
                     args.out_stride};
      if (k == 0 && !args.accumulate) {
        k_block.initial = args.bias != nullptr ? args.bias + first_panel * kLanes : nullptr;
        k_block.initial_stride = 0;
      }
      auto next = reinterpret_cast<std::uintptr_t>(panel_data);
      next += k + depth < matrix.depth ? (k + depth) * weight_stride : group_panels * panel_stride;
      const bool is_last = k + depth == matrix.depth && first_panel + group_panels >= panel_count;
      if (is_last && args.prefetch_target != nullptr) next = reinterpret_cast<std::uintptr_t>(args.prefetch_target);
      Prefetcher prefetcher{LinearPrefetcher{next, ceil_div(weight_stride, tiling.row_tile_count())}};
      tiling.for_each(min(group_panels, panel_count - first_panel),
                      [&]<std::size_t Rows, std::size_t Panels>(std::size_t row, std::size_t panel) {
                        multiply_tile<Rows, Panels>(k_block, row, panel, prefetcher);
                      });
    }
  }
}

inline void gemm_packed(const GemmArgs& args, std::size_t weight_stride, std::size_t panel_stride) {
  if constexpr (kHasNarrowTiles) {
    if (args.row_count != 1 && args.row_count <= kMaxMemoryBoundRows)
      return multiply_panel_groups<InterleavedPrefetcher>(args, weight_stride, panel_stride);
  }
  multiply_panel_groups<LinearPrefetcher>(args, weight_stride, panel_stride);
}
