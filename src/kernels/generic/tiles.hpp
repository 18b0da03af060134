#pragma once

// Register tiling and prefetching for the fp32 and quantized GEMMs.

#include "kernels/generic/vector_math.hpp"

constexpr std::size_t kBlockPanels = kBlockColumns / kLanes;

/// Calls `body(0)` to `body(Count - 1)` fully unrolled, so that arrays indexed by the argument stay in registers.
template <std::size_t Count, class Body>
[[gnu::always_inline]] inline void unroll_loop(const Body& body) {
#pragma GCC unroll 32
  for (std::size_t index = 0; index < Count; ++index) body(index);
}

/// Issues one branch-free prefetch per weight load. The tiles of a column split the prefetches, which overlaps memory
/// access with arithmetic.
struct LinearPrefetcher {
  std::uintptr_t address;  // Not a pointer: it may pass the end of the matrix, which is valid for a prefetch.
  std::size_t step;

  template <std::size_t Panels>
  [[gnu::always_inline]] void prefetch(std::size_t panel_stride) {
    unroll_loop<Panels>([&](std::size_t p) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(address + p * panel_stride));
    });
    address += step;
  }
};

/// For tiles of fewer than kBlockPanels panels in a memory-bandwidth-bound GEMM: one stream does not saturate memory
/// bandwidth, so they prefetch kBlockPanels panels in turn.
struct InterleavedPrefetcher : LinearPrefetcher {};

/// The number of panels that one call of `prefetch` covers, for tiles of `tile_panels`.
template <class Prefetcher>
constexpr std::size_t count_streams(std::size_t tile_panels) {
  return __is_same(Prefetcher, InterleavedPrefetcher) ? kBlockPanels : tile_panels;
}

/// Splits [row_count, kBlockColumns] into tiles of at most MaxRows rows and MaxVectors accumulators.
template <std::size_t MaxRows, std::size_t MaxVectors>
class Tiling {
 public:
  explicit Tiling(std::size_t row_count)
      : row_count_(row_count),
        row_tile_count_(ceil_div(row_count, MaxRows)),
        tile_panels_(get_max_panels(ceil_div(row_count, row_tile_count_))) {}

  [[nodiscard]] std::size_t row_tile_count() const { return row_tile_count_; }
  [[nodiscard]] std::size_t tile_panels() const { return tile_panels_; }

  /// Calls `tile.operator()<Rows, Panels>(row, panel)` for each tile. Rows are split evenly: 13 is 5 + 4 + 4.
  template <class Tile>
  void for_each(std::size_t panel_count, const Tile& tile) const {
    const std::size_t min_tile_rows = row_count_ / row_tile_count_;
    const std::size_t remainder = row_count_ % row_tile_count_;
    for (std::size_t panel = 0; panel < panel_count; panel += tile_panels_) {
      for (std::size_t index = 0, row = 0; row < row_count_; ++index) {
        const std::size_t row_count = min_tile_rows + (index < remainder ? 1 : 0);
        dispatch_tile<MaxRows, get_max_panels(MaxRows)>(row_count, min(tile_panels_, panel_count - panel), row, panel,
                                                        tile);
        row += row_count;
      }
    }
  }

 private:
  static constexpr std::size_t get_max_panels(std::size_t row_count) {
    const std::size_t max_panels = MaxVectors / row_count;
    return max_panels >= 4 ? 4 : (max_panels >= 2 ? 2 : 1);
  }

  /// Converts the run-time tile size to template arguments.
  template <std::size_t Rows, std::size_t Panels, class Tile>
  static void dispatch_tile(std::size_t row_count, std::size_t panel_count, std::size_t row, std::size_t panel,
                            const Tile& tile) {
    if constexpr (Rows > 1) {
      if (row_count < Rows)
        return dispatch_tile<Rows - 1, get_max_panels(Rows - 1)>(row_count, panel_count, row, panel, tile);
    }
    if constexpr (Panels > 1) {
      if (panel_count < Panels) return dispatch_tile<Rows, Panels - 1>(row_count, panel_count, row, panel, tile);
    }
    tile.template operator()<Rows, Panels>(row, panel);
  }

  std::size_t row_count_;
  std::size_t row_tile_count_;
  std::size_t tile_panels_;
};
