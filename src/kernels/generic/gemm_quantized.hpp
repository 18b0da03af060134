#pragma once

// The int16, int8 and int4 GEMM. Sums within a group are exact integers, and so identical on every instruction set. The
// groups are then scaled and added in fp32.

#include "kernels/generic/tiles.hpp"

inline IntVec splat_i8x4(const unsigned char* bytes) {
  std::int32_t bits = 0;
  __builtin_memcpy(&bits, bytes, sizeof bits);
  return splat_ints(bits);
}

/// Converts unsigned bytes with a zero point of 128 to signed bytes.
inline IntVec remove_zero_point(IntVec line) { return line ^ splat_ints(static_cast<std::int32_t>(0x80808080)); }

/// Computes the integer sums of one group. `weights` points to its first quantized line in the first panel. `next_in`
/// is prefetched.
template <std::size_t Bits, std::size_t Rows, std::size_t Panels, class Prefetcher>
void accumulate_group(const QuantizedGroup* in, const QuantizedGroup* next_in, std::size_t depth,
                      const unsigned char* weights, std::size_t panel_bytes, Prefetcher& prefetcher,
                      IntVec (&sums)[Rows * Panels]) {
  unroll_loop<Rows>([&](std::size_t r) {
    // Start from minus the contribution of the weights' zero point.
    const std::int32_t zero_point_sum =
        Bits == 4 ? in[r].sum * 15 / 2 : (Bits == 8 && !kHasSignedDotI8 ? in[r].sum * 128 : 0);
    unroll_loop<Panels>([&](std::size_t p) { sums[r * Panels + p] = splat_ints(-zero_point_sum); });
  });
  // Multiplies the weights that `unpack` takes from each panel's line by four bytes of each row's inputs.
  const auto add_products = [&](std::size_t byte, const auto& unpack) {
    IntVec weight[Panels];
    unroll_loop<Panels>([&](std::size_t p) { weight[p] = unpack(as_ints(load(weights + p * panel_bytes))); });
    unroll_loop<Rows>([&](std::size_t r) {
      const IntVec input = splat_i8x4(in[r].bytes + byte);
      unroll_loop<Panels>([&](std::size_t p) {
        IntVec& sum = sums[r * Panels + p];
        if constexpr (Bits == 16) {
          sum = dot_i16(sum, weight[p], input);
        } else if constexpr (kHasDotI8) {
          sum = dot_i8(sum, weight[p], input);
        } else {
          sum = dot_i8_pairs(sum, weight[p], input, splat_i8x4(in[r].bytes + kQuantGroupSize + byte));
        }
      });
    });
  };
  constexpr std::size_t kBytesPerLine = Bits == 4 ? 8 : 4;  // Of a row's inputs.
  const std::size_t end = Bits == 16 ? 2 * depth : depth;
  const auto add_line = [&](std::size_t byte) {
    // A tile of one panel and many rows consumes inputs faster than the hardware prefetcher loads them.
    if (Panels == 1 && Rows >= 4)
      __builtin_prefetch(reinterpret_cast<const unsigned char*>(next_in) + byte * (Bits == 16 ? Rows : 2 * Rows));
    if constexpr (Bits == 4) {  // The low and high nibbles hold consecutive sets of four inputs.
      add_products(byte, [](IntVec line) { return line & splat_ints(0x0F0F0F0F); });
      add_products(byte + 4, [](IntVec line) { return line >> 4 & splat_ints(0x0F0F0F0F); });
    } else {
      add_products(byte, [](IntVec line) { return Bits == 8 && kHasSignedDotI8 ? remove_zero_point(line) : line; });
    }
    weights += kCacheLineBytes;
  };
  constexpr std::size_t kStreamCount = count_streams<Prefetcher>(Panels);
#pragma GCC unroll 1
  for (std::size_t byte = 0; byte < end; byte += kStreamCount / Panels * kBytesPerLine) {
    prefetcher.template prefetch<kStreamCount>(panel_bytes);
    unroll_loop<kStreamCount / Panels>([&](std::size_t line) { add_line(byte + line * kBytesPerLine); });
  }
}

template <std::size_t Bits, std::size_t Rows, std::size_t Panels, class Prefetcher>
[[gnu::noinline, gnu::flatten]] void multiply_quantized_tile(const QuantizedGemmArgs& shared_args, std::size_t row,
                                                             std::size_t panel, Prefetcher& shared_prefetcher) {
  const QuantizedGemmArgs args = shared_args;  // Local copies cannot alias the output.
  Prefetcher prefetcher = shared_prefetcher;
  const unsigned char* weights = args.weights + panel * args.panel_bytes;
  const auto load_line = [&](std::size_t i) { return load(weights + i % Panels * args.panel_bytes); };
  // For a line of outliers or scales. Interleaved tiles share one call.
  const auto prefetch_line = [&] {
    constexpr std::size_t kStreamCount = count_streams<Prefetcher>(Panels);
    if (kStreamCount == Panels || panel % kStreamCount == 0)
      prefetcher.template prefetch<kStreamCount>(args.panel_bytes);
  };
  const auto get_output = [&](std::size_t i) {
    return args.out + (row + i / Panels) * args.out_stride + (panel + i % Panels) * kLanes;
  };

  Vec outlier_sums[Rows * Panels];
  unroll_loop<Rows * Panels>([&](std::size_t i) { outlier_sums[i] = zero(); });
  for (std::size_t k = 0; k < args.outlier_count; ++k, weights += kCacheLineBytes) {
    prefetch_line();
    const float* in = args.outliers + row * kMaxOutliers + k;
    unroll_loop<Rows * Panels>([&](std::size_t i) {
      outlier_sums[i] = fma(splat(in[i / Panels * kMaxOutliers]), load_line(i), outlier_sums[i]);
    });
  }
  unroll_loop<Rows * Panels>([&](std::size_t i) { store(get_output(i), outlier_sums[i]); });

  const QuantizedGroup* in = args.in + row;
  for (std::size_t k = 0; k < args.depth; k += kQuantGroupSize, in += args.in_row_count) {
    const std::size_t depth = min(kQuantGroupSize, args.depth - k);
    prefetch_line();
    IntVec sums[Rows * Panels];
    const QuantizedGroup* next_in = k + kQuantGroupSize < args.depth ? in + args.in_row_count : args.in + row + Rows;
    accumulate_group<Bits, Rows, Panels>(in, next_in, depth, weights + kCacheLineBytes, args.panel_bytes, prefetcher,
                                         sums);
    unroll_loop<Rows * Panels>([&](std::size_t i) {
      store(get_output(i), fma(to_floats(sums[i]) * splat(in[i / Panels].scale), load_line(i), load(get_output(i))));
    });
    weights += (1 + depth * Bits / 32) * kCacheLineBytes;
  }
  shared_prefetcher = prefetcher;
}

template <std::size_t Bits, std::size_t MaxRows, class Prefetcher>
void multiply_quantized_panels(const QuantizedGemmArgs& args) {
  const Tiling<MaxRows, kQuantizedTileVectors> tiling(args.row_count);
  const std::size_t group_panels = count_streams<Prefetcher>(tiling.tile_panels());
  // Several tiles prefetch the next group of panels. A single tile prefetches 32 lines ahead.
  const bool is_single_tile = tiling.row_tile_count() == 1 && tiling.tile_panels() == group_panels;
  const std::size_t prefetch_distance = is_single_tile ? 32 * kCacheLineBytes : group_panels * args.panel_bytes;
  for (std::size_t first_panel = 0; first_panel < args.panel_count; first_panel += group_panels) {
    Prefetcher prefetcher{LinearPrefetcher{
        reinterpret_cast<std::uintptr_t>(args.weights) + first_panel * args.panel_bytes + prefetch_distance,
        ceil_div(kCacheLineBytes, tiling.row_tile_count())}};
    tiling.for_each(min(group_panels, args.panel_count - first_panel),
                    [&]<std::size_t Rows, std::size_t Panels>(std::size_t row, std::size_t panel) {
                      multiply_quantized_tile<Bits, Rows, Panels>(args, row, first_panel + panel, prefetcher);
                    });
  }
}

template <std::size_t Bits>
void gemm_quantized(const QuantizedGemmArgs& args) {
  // int4 is compute-bound from two rows on.
  if constexpr (Bits > 4 && kQuantizedTileVectors < kQuantizedTileRows * kBlockPanels) {
    constexpr std::size_t kMaxInterleavedRows = min(4, kQuantizedTileRows);
    if (args.row_count > 1 && args.row_count <= kMaxInterleavedRows)
      return multiply_quantized_panels<Bits, kMaxInterleavedRows, InterleavedPrefetcher>(args);
  }
  multiply_quantized_panels<Bits, kQuantizedTileRows, LinearPrefetcher>(args);
}
