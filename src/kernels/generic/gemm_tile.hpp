#pragma once

// The fp32 GEMM microkernel. Each output is one FMA chain, bias + in[0] * w[0] + in[1] * w[1] + ..., in one lane, so
// results are bit-exact for every layout, blocking and tiling.

#include "kernels/generic/tiles.hpp"

constexpr std::size_t kDepthPerStep = 8;  // Unroll factor of the K loop.
/// Whether a full tile is one panel wide, as on AVX2 and NEON.
constexpr bool kHasNarrowTiles = kTileVectors < 2 * kTileRows;

/// out[rows, up to kBlockColumns] = initial + in[rows, depth] @ weights
struct KBlock {
  const float* in;
  std::size_t in_stride;
  const unsigned char* weights;
  std::size_t weight_stride;  // Bytes between the weights of consecutive inputs.
  std::size_t panel_stride;
  std::size_t depth;
  const float* initial;  // The bias (with a stride of 0), partial sums, or null.
  std::size_t initial_stride;
  float* out;
  std::size_t out_stride;
};

/// `Prefetcher` is LinearPrefetcher, called per input, InterleavedPrefetcher, called per kBlockPanels loads, or
/// BlockPrefetcher, called per kDepthPerStep inputs.
template <std::size_t Rows, std::size_t Panels, class Prefetcher>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const KBlock& k_block, std::size_t row, std::size_t panel,
                                                   Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;  // A local copy stays in registers.
  constexpr bool kIsPacked = __is_base_of(LinearPrefetcher, Prefetcher);
  const std::size_t in_stride = k_block.in_stride;
  const std::size_t weight_stride = k_block.weight_stride;
  const std::size_t panel_stride = kIsPacked ? k_block.panel_stride : kCacheLineBytes;

  Vec sums[Rows * Panels];
  unroll_loop<Rows * Panels>([&](std::size_t i) { sums[i] = zero(); });
  if (k_block.initial != nullptr) {
    const float* initial = k_block.initial + row * k_block.initial_stride + panel * kLanes;
    unroll_loop<Rows * Panels>(
        [&](std::size_t i) { sums[i] = load(initial + i / Panels * k_block.initial_stride + i % Panels * kLanes); });
  }

  const float* in = k_block.in + row * in_stride;
  const unsigned char* weights = k_block.weights + panel * k_block.panel_stride;
  const auto add_product = [&] {
    if constexpr (__is_same(Prefetcher, LinearPrefetcher)) prefetcher.template prefetch<Panels>(panel_stride);
    Vec weight[Panels];
    unroll_loop<Panels>([&](std::size_t p) { weight[p] = load(weights + p * panel_stride); });
    unroll_loop<Rows>([&](std::size_t r) {
      const Vec input = splat(in[r * in_stride]);
      unroll_loop<Panels>([&](std::size_t p) {
        // A single row loads each weight at its use: on Arm, loading all panels first would spill registers.
        Vec& sum = sums[r * Panels + p];
        sum = fma(input, Rows == 1 ? load(weights + p * panel_stride) : weight[p], sum);
      });
    });
    ++in;
    weights += weight_stride;
  };
  std::size_t remaining = k_block.depth;
  if constexpr (!kIsPacked) {
    for (; remaining >= kDepthPerStep; remaining -= kDepthPerStep) {
      prefetcher.step();
      unroll_loop<kDepthPerStep>([&](std::size_t) { add_product(); });
    }
  } else if constexpr (__is_same(Prefetcher, InterleavedPrefetcher)) {
    for (; remaining >= kBlockPanels / Panels; remaining -= kBlockPanels / Panels) {
      prefetcher.template prefetch<kBlockPanels>(panel_stride);
      unroll_loop<kBlockPanels / Panels>([&](std::size_t) { add_product(); });
    }
  }
#pragma GCC unroll 2
  for (; remaining > 0; --remaining) add_product();

  shared_prefetcher = prefetcher;

  float* out = k_block.out + row * k_block.out_stride + panel * kLanes;
  const std::size_t out_stride = k_block.out_stride;
  unroll_loop<Rows * Panels>(
      [&](std::size_t i) { store(out + i / Panels * out_stride + i % Panels * kLanes, sums[i]); });
}
