#include "gpt2/array.hpp"

#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <new>

#include "util/fork_safety.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

constexpr std::align_val_t kAlignment{64};

bool is_large(std::size_t bytes) { return bytes >= kHugePageBytes / 2; }
std::size_t get_allocation_size(std::size_t bytes) { return is_large(bytes) ? round_up(bytes, kHugePageBytes) : bytes; }

void* allocate(std::size_t bytes) {
  if (!is_large(bytes)) return std::memset(operator new(bytes, kAlignment), 0, bytes);
  char* block = map_huge_page_aligned(bytes, PROT_READ | PROT_WRITE);
  if (block == nullptr) throw std::bad_alloc();
  advise_huge_pages(block, bytes);
  return block;
}

void deallocate(void* block, std::size_t bytes) {
  if (is_large(bytes)) {
    munmap(block, bytes);
  } else {
    operator delete(block, kAlignment);
  }
}

/// Freed blocks that are kept for reuse, oldest first.
class BufferPool {
 public:
  static BufferPool& get_instance() {
    static constinit ForkSafeOnce once;
    static BufferPool* pool = nullptr;  // Never destroyed: a buffer may be returned during process exit.
    once.call([] { pool = new BufferPool; });
    return *pool;
  }

  /// Returns the smallest block of `bytes` to 1.5 * `bytes`, and its size, or null.
  std::pair<void*, std::size_t> acquire(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto best = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      const bool fits = block->second >= bytes && block->second <= bytes + bytes / 2;
      if (fits && (best == blocks_.end() || block->second <= best->second)) best = block;
    }
    if (best == blocks_.end()) return {nullptr, 0};
    const auto found = *best;
    blocks_.erase(best);
    bytes_ -= found.second;
    return found;
  }

  void recycle(void* block, std::size_t bytes) {
    constexpr std::size_t kMaxBytes = std::size_t{192} << 20;
    const std::lock_guard lock(mutex_);
    blocks_.emplace_back(block, bytes);
    bytes_ += bytes;
    while (blocks_.size() > kMaxBlocks || (blocks_.size() > 1 && bytes_ > kMaxBytes)) evict_oldest();
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) evict_oldest();
  }

 private:
  static constexpr std::size_t kMaxBlocks = 640;

  void evict_oldest() {
    deallocate(blocks_.front().first, blocks_.front().second);
    bytes_ -= blocks_.front().second;
    blocks_.pop_front();
  }

  ForkSafeMutex mutex_;
  std::deque<std::pair<void*, std::size_t>> blocks_;
  std::size_t bytes_ = 0;
};

}  // namespace

AlignedBuffer::AlignedBuffer(std::size_t bytes)
    : data_(allocate(get_allocation_size(bytes)), Deleter{get_allocation_size(bytes), false}) {}

AlignedBuffer AlignedBuffer::allocate_pooled(std::size_t bytes) {
  bytes = get_allocation_size(bytes);
  const auto [pooled, size] = BufferPool::get_instance().acquire(bytes);
  AlignedBuffer buffer;
  buffer.data_ = {pooled != nullptr ? pooled : allocate(bytes), Deleter{pooled != nullptr ? size : bytes, true}};
  return buffer;
}

void AlignedBuffer::clear_pool() { BufferPool::get_instance().clear(); }

void AlignedBuffer::Deleter::operator()(void* block) const {
  is_pooled ? BufferPool::get_instance().recycle(block, bytes) : deallocate(block, bytes);
}

}  // namespace gpt2
