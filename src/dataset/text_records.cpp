#include <utility>

#include "dataset/records.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {

RecordReader open_whole_text(LineReader& reader, bool normalize, bool allow_empty) {
  return [&reader, normalize, allow_empty, is_done = false]() mutable -> std::optional<Record> {
    if (std::exchange(is_done, true)) return std::nullopt;
    std::string text(reader.peek(kMaxDocumentBytes + 1));
    if (text.size() > kMaxDocumentBytes)
      fail("{} is larger than the limit of {} MiB", reader.name(), kMaxDocumentBytes >> 20);
    check_encoding(text, 0, reader.name(), !normalize);
    if (normalize) {
      std::size_t size = 0;
      for (std::size_t i = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < text.size(); ++i) {
        if (text[i] != '\r' || text[i + 1] != '\n') text[size++] = text[i];
      }
      text.resize(size);
      if (text.ends_with('\n')) text.pop_back();
    }
    if (text.empty() && !allow_empty) return std::nullopt;
    return Record{1, {{"", std::move(text)}}};
  };
}

RecordReader open_text_lines(LineReader& reader, bool is_raw) {
  return [&reader, is_raw]() -> std::optional<Record> {
    while (const auto raw_line = reader.read_line()) {
      // In concatenated files, any line may start with a byte-order mark.
      std::string_view line = is_raw ? *raw_line : strip_byte_order_mark(*raw_line);
      if (!is_raw && line.ends_with('\r')) line.remove_suffix(1);
      if ((is_raw ? line : trim(line)).empty()) continue;
      const std::string location = reader.format_location(reader.line_number());
      check_encoding(*raw_line, reader.line_offset(), location, is_raw);
      if (!is_raw && line.find('\r') != std::string_view::npos)
        fail("{} has a lone carriage return; use LF or CRLF line endings, or set the raw option", location);
      return Record{reader.line_number(), {{"", std::string(line)}}};
    }
    return std::nullopt;
  };
}

}  // namespace gpt2
