#include "model/head_cache.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

std::size_t count_key_floats(std::size_t head_size, std::size_t token_count) {
  return head_size * round_up(token_count, kLanes);
}
std::size_t count_value_floats(std::size_t head_size, std::size_t token_count) {
  return token_count * round_up(head_size, kLanes);
}
std::size_t count_head_floats(std::size_t head_size, std::size_t token_count) {
  return count_key_floats(head_size, token_count) + count_value_floats(head_size, token_count);
}

/// Returns the offset of a token's first key element. Its elements are kLanes floats apart.
std::size_t get_key_offset(std::size_t head_size, std::size_t token) {
  return token / kLanes * kLanes * head_size + token % kLanes;
}

}  // namespace

KvCache::Block::Block(Shape block_shape, std::size_t token_capacity)
    : shape(block_shape),
      capacity(token_capacity),
      memory(AlignedBuffer::allocate_pooled(shape.layer_count * shape.head_count *
                                                count_head_floats(shape.head_size, capacity) * sizeof(float) +
                                            kCacheLineBytes)) {}

float* KvCache::Block::keys(std::size_t head_index) const {
  return memory.as<float>() + head_index * count_head_floats(shape.head_size, capacity);
}

float* KvCache::Block::values(std::size_t head_index) const {
  return keys(head_index) + count_key_floats(shape.head_size, capacity);
}

std::size_t KvCache::compute_size_bytes(const Config& config, std::size_t capacity) {
  return config.layer_count * config.head_count * count_head_floats(config.head_size(), capacity) * sizeof(float);
}

std::size_t KvCache::size_bytes() const { return blocks_.empty() ? 0 : blocks_.back().block->memory.size(); }

void KvCache::reset(const Config& config, std::size_t capacity) {
  if (capacity > config.context_length)
    fail<UsageError>("KV cache capacity {} exceeds the context of {} tokens", capacity, config.context_length);
  *this = KvCache();  // Release first, so that the new block can reuse the buffer.
  blocks_.push_back(
      {std::make_shared<Block>(Block::Shape{config.layer_count, config.head_count, config.head_size()}, capacity), 0});
  capacity_ = capacity;
}

KvCache KvCache::fork(std::size_t size, std::size_t capacity) const {
  if (blocks_.empty() || size > std::min(capacity_, capacity))
    fail<UsageError>("cannot fork a KV cache at {} tokens: both capacities must be at least that", size);
  KvCache child;
  for (const BlockRef& ref : blocks_) {
    if (ref.first >= size) break;
    ref.block->shared_count = std::max(ref.block->shared_count, size - ref.first);
    child.blocks_.push_back(ref);
  }
  child.blocks_.push_back({std::make_shared<Block>(blocks_[0].block->shape, capacity - size), size});
  child.capacity_ = capacity;
  child.size_ = size;
  return child;
}

bool KvCache::is_compatible(const Config& config) const {
  return !blocks_.empty() && capacity_ <= config.context_length &&
         blocks_[0].block->shape == Block::Shape{config.layer_count, config.head_count, config.head_size()};
}

void KvCache::resize(std::size_t size) {
  if (size > capacity_) fail<UsageError>("{} tokens do not fit in a KV cache of capacity {}", size, capacity_);
  if (size < size_) {
    // Copy-on-write: the truncated slots will be overwritten, so use a new block if another cache reads them.
    const BlockRef& writable = blocks_.back();
    if (size < writable.first + (writable.block.use_count() > 1 ? writable.block->shared_count : 0))
      *this = fork(size, capacity_);
  }
  size_ = size;
}

void KvCache::copy_from(const KvCache& other, std::size_t size, std::size_t common_count) {
  if (size > other.size_ || blocks_.empty() || other.blocks_.empty() ||
      blocks_[0].block->shape != other.blocks_[0].block->shape)
    fail<UsageError>("a KV cache can only copy tokens that a cache of the same model holds");
  resize(common_count = std::min({common_count, size, size_}));
  resize(size);
  const auto [layer_count, head_count, head_size] = blocks_[0].block->shape;
  std::vector<float> key(head_size);
  std::vector<float> value(head_size);
  for (std::size_t head_index = 0; head_index < layer_count * head_count; ++head_index) {
    const HeadCache source(other, head_index / head_count, head_index % head_count);
    const HeadCache target(*this, head_index / head_count, head_index % head_count);
    for (std::size_t index = common_count; index < size; ++index) {
      source.read(index, key.data(), value.data());
      target.store_key(index, key);
      target.store_value(index, value);
    }
  }
}

HeadCache::HeadCache(const KvCache& cache, std::size_t layer, std::size_t head)
    : blocks_(cache.blocks_),
      head_index_(layer * blocks_[0].block->shape.head_count + head),
      head_size_(blocks_[0].block->shape.head_size) {}

void HeadCache::store_key(std::size_t index, std::span<const float> key, std::size_t first_channel) const {
  const auto& [block, first] = blocks_.back();
  float* lane = block->keys(head_index_) + get_key_offset(head_size_, index - first) + first_channel * kLanes;
  for (std::size_t k = 0; k < key.size(); ++k) lane[k * kLanes] = key[k];
}

void HeadCache::store_value(std::size_t index, std::span<const float> value, std::size_t first_channel) const {
  const auto& [block, first] = blocks_.back();
  std::ranges::copy(value, block->values(head_index_) + count_value_floats(head_size_, index - first) + first_channel);
}

void HeadCache::read(std::size_t index, float* key, float* value) const {
  const auto& [block, first] = *(std::ranges::upper_bound(blocks_, index, {}, &KvCache::BlockRef::first) - 1);
  const float* lane = block->keys(head_index_) + get_key_offset(head_size_, index - first);
  for (std::size_t k = 0; k < head_size_; ++k) key[k] = lane[k * kLanes];
  std::copy_n(block->values(head_index_) + count_value_floats(head_size_, index - first), head_size_, value);
}

std::size_t HeadCache::get_block_end(std::size_t block_index, std::size_t token_count) const {
  return block_index + 1 < blocks_.size() ? std::min(token_count, blocks_[block_index + 1].first) : token_count;
}

const unsigned char* HeadCache::get_key_data(std::size_t block_index) const {
  return reinterpret_cast<const unsigned char*>(blocks_[block_index].block->keys(head_index_));
}

const unsigned char* HeadCache::get_value_data(std::size_t block_index) const {
  return reinterpret_cast<const unsigned char*>(blocks_[block_index].block->values(head_index_));
}

void HeadCache::multiply_by_keys(const Kernels& kernels, MatrixView queries, MatrixView scores) const {
  // The kernel writes whole vectors, past the end of a block. The next block overwrites that excess.
  for (std::size_t i = 0; i < blocks_.size() && blocks_[i].first < scores.column_count; ++i) {
    const std::size_t first = blocks_[i].first;
    const std::size_t count = get_block_end(i, scores.column_count) - first;
    const GemmWeights keys{get_key_data(i), head_size_ * kCacheLineBytes, head_size_, count, Layout::packed};
    GemmArgs args = make_gemm_args(queries, keys, scores.slice_columns(first, count));
    args.prefetch_target = first + count < scores.column_count ? get_key_data(i + 1) : get_value_data(0);
    kernels.gemm(args);
  }
}

void HeadCache::multiply_by_values(const Kernels& kernels, MatrixView weights, MatrixView out) const {
  // Accumulating across blocks is bit-exact with one contiguous block.
  for (std::size_t i = 0; i < blocks_.size() && blocks_[i].first < weights.column_count; ++i) {
    const std::size_t first = blocks_[i].first;
    const std::size_t count = get_block_end(i, weights.column_count) - first;
    const GemmWeights values{get_value_data(i), count_value_floats(head_size_, 1) * sizeof(float), count, head_size_,
                             Layout::row_major};
    GemmArgs args = make_gemm_args(weights.slice_columns(first, count), values, out);
    args.prefetch_target = first + count < weights.column_count ? get_value_data(i + 1) : prefetch_target_;
    args.accumulate = i > 0;
    kernels.gemm(args);
  }
}

}  // namespace gpt2
