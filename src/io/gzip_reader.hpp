#pragma once

#include <zlib.h>

#include <array>

#include "io/file.hpp"
#include "util/fail.hpp"

namespace gpt2 {

/// Decompresses every member of a gzip file. gzread would silently stop at the first bytes that are not a member.
class GzipReader {
 public:
  GzipReader() {
    constexpr int kGzipWindowBits = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }

  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader() { inflateEnd(&stream_); }

  /// Returns the number of bytes written to `output`, which is 0 at the end. Throws for a corrupt or truncated file.
  std::size_t read_some(const File& file, std::span<char> output) {
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    while (stream_.avail_out == output.size()) {
      if (stream_.avail_in == 0) {
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = file.read_some(input_);
        if (stream_.avail_in == 0 && !is_inside_member_) break;
      }
      if (!is_inside_member_ && *stream_.next_in == 0) {  // Padding between members, which Python's gzip skips too.
        ++stream_.next_in;
        --stream_.avail_in;
        continue;
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) fail("{} is a corrupt or truncated gzip file", file.name());
      is_inside_member_ = status == Z_OK;
      if (!is_inside_member_) inflateReset(&stream_);
    }
    return output.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
  std::array<char, 1 << 16> input_{};
  bool is_inside_member_ = false;
};

}  // namespace gpt2
