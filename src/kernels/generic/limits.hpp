#pragma once

// Peak memory bandwidth and FLOP/s microbenchmarks for `gpt2 bench`.

#include "kernels/generic/vector_math.hpp"

inline float read_memory(const unsigned char* data, std::size_t bytes) {
  constexpr std::size_t kStreamCount = 4;  // One stream does not saturate memory bandwidth on every CPU.
  const std::size_t stream_bytes = bytes / kStreamCount / kCacheLineBytes * kCacheLineBytes;
  IntVec checksum = splat_ints(0);
  for (std::size_t i = 0; i < stream_bytes; i += kCacheLineBytes) {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
      __builtin_prefetch(data + stream * stream_bytes + i + 1024, 0, 2);
      checksum = checksum | as_ints(load(data + stream * stream_bytes + i));
    }
  }
  return reduce_sum(as_floats(checksum));
}

inline double run_peak_flops(std::size_t iteration_count) {
  const Vec factor = splat(1 / static_cast<float>(iteration_count + 1));
  Vec sums[kTileVectors];
  float initial_values[kTileVectors * kLanes];  // Distinct, so that the compiler cannot merge the accumulators.
  for (std::size_t i = 0; i < kTileVectors * kLanes; ++i) initial_values[i] = static_cast<float>(i + iteration_count);
#pragma GCC unroll 24
  for (std::size_t i = 0; i < kTileVectors; ++i) sums[i] = load(initial_values + i * kLanes);
  for (std::size_t iteration = 0; iteration < iteration_count; ++iteration) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = fma(sum, factor, factor);
  }
  Vec total = zero();
#pragma GCC unroll 24
  for (const Vec& sum : sums) total = total + sum;
  return reduce_sum(total) >= 0 ? 2.0 * kLanes * kTileVectors * static_cast<double>(iteration_count) : 0;
}
