#include "util/arena.hpp"

#include "util/system.hpp"

namespace gpt2 {

void Arena::prefault(const void* end, ThreadPool& pool) {
  std::unique_lock lock(mutex_);
  const auto get_offset = [end](const Block& block) {
    return reinterpret_cast<std::uintptr_t>(end) - reinterpret_cast<std::uintptr_t>(block.buffer.as<char>());
  };
  Block& block =
      *std::ranges::find_if(blocks_, [&](const Block& other) { return get_offset(other) - 1 < other.used_bytes; });
  const std::size_t first_page = block.prefaulted_page_count;
  const std::size_t end_page = ceil_div(get_offset(block), kHugePageBytes);
  if (end_page <= std::max<std::size_t>(first_page, 1)) return;  // A small model needs no more than its first page.
  const std::size_t page_count =
      std::min(round_up(end_page - first_page, pool.size()), block.buffer.size() / kHugePageBytes - first_page);
  block.prefaulted_page_count += page_count;
  char* start = block.buffer.as<char>() + first_page * kHugePageBytes;
  lock.unlock();
  pool.parallel_for(page_count, [start](std::size_t page, std::size_t /*thread*/) {
    populate_pages(start + page * kHugePageBytes, kHugePageBytes);
  });
}

}  // namespace gpt2
