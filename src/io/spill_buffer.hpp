#pragma once

#include <algorithm>

#include "io/file.hpp"

namespace gpt2 {

/// An append-only byte buffer that moves to a temporary file as it grows, so that its memory is bounded.
class SpillBuffer {
 public:
  static constexpr std::size_t kMaxMemoryBytes = std::size_t{4} << 20;

  void append(std::string_view bytes) {
    if (tail_.size() + bytes.size() <= kMaxMemoryBytes) {
      tail_ += bytes;
      return;
    }
    if (!file_) file_ = File::create_temporary();
    for (const std::string_view part : {std::string_view(tail_), bytes}) {
      file_->write(part);
      file_bytes_ += part.size();
    }
    tail_.clear();
  }

  void read_at(std::size_t offset, std::span<char> out) const {
    const std::size_t file_count = std::min(out.size(), file_bytes_ - std::min(offset, file_bytes_));
    if (file_count > 0) file_->read_at(offset, out.first(file_count));
    if (file_count < out.size())
      tail_.copy(&out[file_count], out.size() - file_count, offset + file_count - file_bytes_);
  }

  [[nodiscard]] std::size_t size() const { return file_bytes_ + tail_.size(); }

 private:
  std::optional<File> file_;
  std::size_t file_bytes_ = 0;
  std::string tail_;
};

}  // namespace gpt2
