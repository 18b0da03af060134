#pragma once

#include <algorithm>
#include <numeric>

#include "engine/engine_context.hpp"

namespace gpt2 {

/// Chooses the number of prompt tokens that one step prefills while a stream waits, from the times of earlier passes.
class ChunkSizer {
 public:
  [[nodiscard]] std::size_t get_token_count() const {
    constexpr double kChunkSeconds = 0.08;
    constexpr double kMinChunkTokens = 16;
    return static_cast<std::size_t>(
        std::clamp<double>(kChunkSeconds / seconds_per_token_, kMinChunkTokens, kMaxBatchedTokens));
  }

  /// A pass smaller than a chunk is memory-bound, so it is not counted.
  void record_pass(std::size_t token_count, double seconds) {
    if (token_count >= get_token_count())
      seconds_per_token_ = std::midpoint(seconds_per_token_, seconds / static_cast<double>(token_count));
  }

 private:
  double seconds_per_token_ = 0.001;  // A moving average.
};

}  // namespace gpt2
