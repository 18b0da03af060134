#include "io/line_reader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "io/gzip_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {

LineReader::LineReader(File file, std::size_t max_line_bytes)
    : name_(file.name()), file_(std::move(file)), max_line_bytes_(max_line_bytes) {
  if (!file_.is_regular()) return;
  file_size_ = file_.size();
  start_offset_ = lseek(file_.descriptor(), 0, SEEK_CUR);
  std::string magic(2, '\0');
  if (pread(file_.descriptor(), magic.data(), magic.size(), start_offset_) == 2 && magic == "\x1F\x8B")
    gzip_ = std::make_shared<GzipReader>();
}

LineReader::LineReader(const Path& path, std::size_t max_line_bytes)
    : LineReader(File(path, O_RDONLY), max_line_bytes) {}

LineReader::LineReader(std::string text, std::string name)
    : name_(std::move(name)), buffer_(std::move(text)), is_at_eof_(true) {}

bool LineReader::has_line() {
  scan_offset_ = std::min(buffer_.find('\n', scan_offset_), buffer_.size());
  return scan_offset_ < buffer_.size() || is_at_eof_ || scan_offset_ - begin_ > max_line_bytes_;
}

void LineReader::fill_buffer() {
  constexpr std::size_t kChunkBytes = 1 << 16;
  buffer_.erase(0, begin_);
  buffer_offset_ += begin_;
  scan_offset_ -= begin_;
  begin_ = 0;
  const std::size_t old_size = buffer_.size();
  buffer_.resize(old_size + kChunkBytes);
  const std::span<char> chunk(buffer_.data() + old_size, kChunkBytes);
  const std::size_t byte_count = gzip_ ? gzip_->read_some(file_, chunk) : file_.read_some(chunk);
  buffer_.resize(old_size + byte_count);
  is_at_eof_ = byte_count == 0;
}

bool LineReader::is_ready() {
  // A JSON array may be a single line of any length, so the lookahead is bounded.
  constexpr std::size_t kMaxLookaheadBytes = std::size_t{1} << 20;
  const auto has_enough_input = [&] { return has_line() || buffer_.size() - begin_ >= kMaxLookaheadBytes; };
  while (!has_enough_input() && file_.is_readable()) fill_buffer();
  return has_enough_input();
}

std::optional<std::string_view> LineReader::read_line() {
  while (!has_line()) fill_buffer();
  if (begin_ == buffer_.size()) return std::nullopt;
  ++line_number_;
  if (scan_offset_ - begin_ > max_line_bytes_) {
    fail("{}, line {}: the line is longer than the limit of {} MiB", name_, line_number_, max_line_bytes_ >> 20);
  }
  const std::string_view line = std::string_view(buffer_).substr(begin_, scan_offset_ - begin_);
  line_offset_ = position();
  begin_ = scan_offset_ = std::min(scan_offset_ + 1, buffer_.size());
  return line;
}

std::string_view LineReader::peek(std::size_t min_bytes, bool stop_at_line) {
  while (!is_at_eof_ && buffer_.size() - begin_ < min_bytes && !(stop_at_line && has_line() && !file_.is_readable()))
    fill_buffer();
  return std::string_view(buffer_).substr(begin_);
}

void LineReader::skip(std::size_t bytes) {
  begin_ += bytes;
  scan_offset_ = std::max(scan_offset_, begin_);
}

double LineReader::get_progress() const {
  if (file_size_ == 0) return -1;
  const std::size_t consumed_bytes = gzip_ ? lseek(file_.descriptor(), 0, SEEK_CUR) : position();
  return static_cast<double>(consumed_bytes) / static_cast<double>(file_size_);
}

void LineReader::rewind() {
  if (start_offset_ >= 0) {
    if (lseek(file_.descriptor(), start_offset_, SEEK_SET) < 0) fail_with_errno("cannot rewind {}", name_);
    if (gzip_) gzip_ = std::make_shared<GzipReader>();
    buffer_.clear();
    is_at_eof_ = false;
  }
  begin_ = scan_offset_ = buffer_offset_ = line_number_ = line_offset_ = 0;
}

}  // namespace gpt2
