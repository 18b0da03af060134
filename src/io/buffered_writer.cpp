#include "io/buffered_writer.hpp"

#include <utility>

namespace gpt2 {
namespace {

constexpr std::size_t kMinUnbufferedBytes = std::size_t{64} << 10;
constexpr std::size_t kMaxBufferedBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxQueuedBytes = std::size_t{96} << 20;  // About the JSON of one forward pass.

}  // namespace

BufferedWriter::~BufferedWriter() {
  for (const QueuedWrite& write : queue_) write.result.wait();
}

void BufferedWriter::write(std::string_view bytes) {
  size_ += bytes.size();
  if (bytes.size() < kMinUnbufferedBytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kMaxBufferedBytes) flush();
    return;
  }
  flush();
  file_.write(bytes);
}

void BufferedWriter::write_in_background(ThreadPool& pool, AlignedBuffer block, std::size_t size) {
  if (size < kMinUnbufferedBytes || file_.is_terminal()) return write({block.as<char>(), size});
  wait_for_queue(kMaxQueuedBytes);
  const std::size_t block_bytes = block.size();
  std::packaged_task<void()> task(
      [this, size, prefix = std::exchange(buffer_, {}), block = std::move(block)]() mutable {
        const AlignedBuffer owned = std::move(block);  // The future keeps the captures alive.
        file_.write(prefix);
        file_.write({owned.as<char>(), size});
      });
  queue_.push_back({pool.enqueue(std::move(task)), block_bytes});
  queued_bytes_ += block_bytes;
  size_ += size;
}

void BufferedWriter::flush() {
  wait_for_queue(0);
  file_.write(buffer_);
  buffer_.clear();
}

void BufferedWriter::wait_for_queue(std::size_t max_queued_bytes) {
  while (queued_bytes_ > max_queued_bytes) {
    // A failed write stays in the queue, so that no later flush can succeed.
    queue_.front().result.get();
    queued_bytes_ -= queue_.front().block_bytes;
    queue_.pop_front();
  }
}

}  // namespace gpt2
