#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "gpt2/array.hpp"
#include "util/fork_safety.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {

/// A thread-safe bump allocator of zero-initialized memory. Adjacent allocations share huge pages.
class Arena {
 public:
  template <class T>
  T* allocate(std::size_t count) {
    constexpr std::size_t kMinBlockBytes = std::size_t{64} << 20;
    const std::size_t bytes = round_up(count * sizeof(T), 64);
    const std::lock_guard lock(mutex_);
    if (blocks_.empty() || blocks_.back().used_bytes + bytes > blocks_.back().buffer.size()) {
      blocks_.push_back({AlignedBuffer(std::max(bytes, kMinBlockBytes))});
    }
    Block& block = blocks_.back();
    block.used_bytes += bytes;
    return reinterpret_cast<T*>(block.buffer.as<char>() + block.used_bytes - bytes);
  }

  /// Faults in the memory before `end`, which is in an allocation, one huge page per task. Threads that fault on the
  /// same page would each zero a copy of it. So that every thread has a page, it may continue into unallocated memory.
  void prefault(const void* end, ThreadPool& pool);

  [[nodiscard]] std::vector<std::string_view> get_allocated_ranges() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::string_view> ranges(blocks_.size());
    std::ranges::transform(blocks_, ranges.begin(), [](const Block& block) {
      return std::string_view(block.buffer.as<char>(), block.used_bytes);
    });
    return ranges;
  }

 private:
  struct Block {
    AlignedBuffer buffer;
    std::size_t used_bytes = 0;
    std::size_t prefaulted_page_count = 0;
  };

  mutable ForkSafeMutex mutex_;
  std::vector<Block> blocks_;
};

}  // namespace gpt2
