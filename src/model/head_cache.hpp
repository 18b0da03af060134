#pragma once

#include "gpt2/kv_cache.hpp"
#include "weights/compute_context.hpp"

namespace gpt2 {

/// KV storage for `capacity` tokens. Each head of each layer stores its keys and then its values, in GEMM layout: keys
/// as [panels][head_size][kLanes tokens], and values as [tokens][padded head_size].
struct KvCache::Block {
  struct Shape {
    std::size_t layer_count;
    std::size_t head_count;
    std::size_t head_size;
    bool operator==(const Shape&) const = default;
  };

  Block(Shape block_shape, std::size_t token_capacity);

  [[nodiscard]] float* keys(std::size_t head_index) const;
  [[nodiscard]] float* values(std::size_t head_index) const;

  Shape shape;
  std::size_t capacity;
  AlignedBuffer memory;
  std::size_t shared_count = 0;  ///< The leading tokens that forked caches may read.
};

/// A view of one sequence's KV cache for one head of one layer.
class HeadCache {
 public:
  HeadCache(const KvCache& cache, std::size_t layer, std::size_t head);

  /// These write the channels from `first_channel` on, for the token at `index`.
  void store_key(std::size_t index, std::span<const float> key, std::size_t first_channel = 0) const;
  void store_value(std::size_t index, std::span<const float> value, std::size_t first_channel = 0) const;
  void read(std::size_t index, float* key, float* value) const;

  /// scores = queries @ keys^T for the first `scores.column_count` tokens. Each row needs kLanes floats of padding.
  void multiply_by_keys(const Kernels& kernels, MatrixView queries, MatrixView scores) const;
  /// out = weights @ values for the first `weights.column_count` tokens.
  void multiply_by_values(const Kernels& kernels, MatrixView weights, MatrixView out) const;

  /// Prefetches the keys of `next`, this thread's next task, at the end of `multiply_by_values`.
  void set_prefetch_target(const HeadCache& next) { prefetch_target_ = next.get_key_data(0); }

 private:
  [[nodiscard]] std::size_t get_block_end(std::size_t block_index, std::size_t token_count) const;
  [[nodiscard]] const unsigned char* get_key_data(std::size_t block_index) const;
  [[nodiscard]] const unsigned char* get_value_data(std::size_t block_index) const;

  std::span<const KvCache::BlockRef> blocks_;
  std::size_t head_index_;
  std::size_t head_size_;
  const unsigned char* prefetch_target_ = nullptr;
};

}  // namespace gpt2
