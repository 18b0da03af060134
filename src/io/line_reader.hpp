#pragma once

#include <memory>
#include <optional>

#include "io/file.hpp"

namespace gpt2 {

class GzipReader;

/// A streaming line reader for a file (optionally gzipped), a pipe or a string.
class LineReader {
 public:
  LineReader(File file, std::size_t max_line_bytes);
  LineReader(const Path& path, std::size_t max_line_bytes);
  LineReader(std::string text, std::string name);

  /// Returns the next line without its "\n", valid until the next call. Throws if it exceeds `max_line_bytes`.
  std::optional<std::string_view> read_line();
  /// Whether `read_line` would return without blocking on a pipe.
  bool is_ready();

  /// Returns the unconsumed buffer, after reading `min_bytes` or to the end of the input. With `stop_at_line`, it does
  /// not block on a pipe once the buffer has a complete line.
  std::string_view peek(std::size_t min_bytes, bool stop_at_line = false);
  /// Consumes `bytes` of the buffer.
  void skip(std::size_t bytes);

  /// Whether `peek` returns all of the remaining input.
  [[nodiscard]] bool is_at_eof() const { return is_at_eof_; }
  /// Returns a location for error messages, such as "corpus.txt, line 7".
  [[nodiscard]] std::string format_location(std::size_t line) const { return name_ + ", line " + std::to_string(line); }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// The one-based number and the byte offset of the line that was read last.
  [[nodiscard]] std::size_t line_number() const { return line_number_; }
  [[nodiscard]] std::size_t line_offset() const { return line_offset_; }
  /// The offset of the first unconsumed byte.
  [[nodiscard]] std::size_t position() const { return buffer_offset_ + begin_; }
  /// The fraction of a file that has been read, or a negative value for a pipe.
  [[nodiscard]] double get_progress() const;

  /// Whether the input can be read again, which is false only for a pipe.
  [[nodiscard]] bool can_rewind() const { return file_.descriptor() < 0 || start_offset_ >= 0; }
  void rewind();

 private:
  bool has_line();
  void fill_buffer();

  std::string name_;
  File file_;
  std::shared_ptr<GzipReader> gzip_;
  std::int64_t start_offset_ = -1;  // The initial file offset, or -1 if the file is not seekable.
  std::size_t file_size_ = 0;
  std::size_t max_line_bytes_ = SIZE_MAX;
  std::string buffer_;
  std::size_t begin_ = 0;          // The index of the next line in `buffer_`.
  std::size_t scan_offset_ = 0;    // `buffer_` has no newline in [begin_, scan_offset_).
  std::size_t buffer_offset_ = 0;  // The input offset of `buffer_[0]`.
  std::size_t line_number_ = 0;
  std::size_t line_offset_ = 0;
  bool is_at_eof_ = false;
};

}  // namespace gpt2
