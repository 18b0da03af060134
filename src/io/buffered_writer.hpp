#pragma once

#include <deque>
#include <future>

#include "gpt2/array.hpp"
#include "io/file.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {

/// Appends to a file in order, with a buffer for small writes and a queue for large ones. An error of a background
/// write is thrown by a later call, at the latest by `flush`.
class BufferedWriter {
 public:
  /// `file` must outlive the writer, and has `size` bytes already.
  explicit BufferedWriter(const File& file, std::size_t size = 0) : file_(file), size_(size) {}
  BufferedWriter(const BufferedWriter&) = delete;
  BufferedWriter& operator=(const BufferedWriter&) = delete;
  /// Waits for the background writes, and discards the buffer.
  ~BufferedWriter();

  void write(std::string_view bytes);
  /// Writes the first `size` bytes of `block` on a worker of `pool`, while the caller continues.
  void write_in_background(ThreadPool& pool, AlignedBuffer block, std::size_t size);
  void flush();
  /// Replaces bytes that were already written.
  void overwrite(std::size_t offset, std::string_view bytes) {
    flush();
    file_.write_at(offset, bytes);
  }

  /// Includes the bytes that are not written yet.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool has_buffered_bytes() const { return !buffer_.empty(); }

 private:
  struct QueuedWrite {
    std::shared_future<void> result;
    std::size_t block_bytes;
  };
  void wait_for_queue(std::size_t max_queued_bytes);

  const File& file_;
  std::size_t size_;
  std::string buffer_;
  std::deque<QueuedWrite> queue_;
  std::size_t queued_bytes_ = 0;
};

}  // namespace gpt2
