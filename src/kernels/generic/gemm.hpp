#pragma once

// The fp32 GEMM. Both paths use the microkernel in gemm_tile.hpp.

#include "kernels/generic/gemm_packed.hpp"
#include "kernels/generic/gemm_unpacked.hpp"

inline void gemm(const GemmArgs& args) {
  const GemmWeights& weights = args.weights;
  if (weights.layout == Layout::packed) return gemm_packed(args, kCacheLineBytes, weights.stride);
  // A row-major matrix of at most kBlockColumns, such as a head's values, is already contiguous.
  if (weights.layout == Layout::row_major && weights.stride <= kBlockPanels * kCacheLineBytes) {
    return gemm_packed(args, weights.stride, kCacheLineBytes);
  }
  gemm_unpacked(args);
}
