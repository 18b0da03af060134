#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "gpt2/hooks.hpp"

namespace gpt2 {

/// The attention keys and values of one sequence.
class KvCache {
 public:
  KvCache() = default;
  KvCache(const Config& config, std::size_t capacity) { reset(config, capacity); }
  KvCache(KvCache&&) noexcept = default;
  KvCache& operator=(KvCache&&) noexcept = default;

  /// Clears the cache and allocates space for `capacity` tokens.
  void reset(const Config& config, std::size_t capacity);
  static std::size_t compute_size_bytes(const Config& config, std::size_t capacity);

  /// Returns a copy-on-write cache that shares this one's first `size` tokens. Any of those that are not computed yet
  /// must be computed before the new cache's tokens, or in the same pass.
  [[nodiscard]] KvCache fork(std::size_t size, std::size_t capacity) const;

  [[nodiscard]] bool is_compatible(const Config& config) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  /// Excludes blocks shared with the parent cache.
  [[nodiscard]] std::size_t size_bytes() const;

  /// Truncates to `size` tokens, or reserves the slots that a forward pass fills.
  void resize(std::size_t size);
  /// Copies the first `size` tokens of `other`, skipping the first `common_count`, which this cache already holds.
  void copy_from(const KvCache& other, std::size_t size, std::size_t common_count = 0);

 private:
  friend class HeadCache;
  friend class PrefixCache;
  struct Block;
  /// The block that holds the tokens from index `first` up to the next BlockRef.
  struct BlockRef {
    std::shared_ptr<Block> block;
    std::size_t first;
  };

  std::vector<BlockRef> blocks_;  // Only the last block is writable; the others are shared with ancestors.
  std::size_t capacity_ = 0;
  std::size_t size_ = 0;
};

/// One sequence's input to a forward pass: a prompt chunk for prefill, or one token for decode.
struct SequenceInput {
  KvCache* cache = nullptr;  ///< Holds the preceding tokens. The pass appends to it.
  std::span<const Token> tokens;
  std::size_t output_count = 1;        ///< The number of trailing tokens that need a hidden state.
  std::size_t position_offset = 0;     ///< For hooks: the document position of the cache's first token.
  PositionContext position_context{};  ///< For hooks. By default, "last" is the last of `tokens`.
};

}  // namespace gpt2
