// Splits JSON into records and fields. Passthrough fields keep their spelling (1.50, NaN, escapes), which neither
// nlohmann/json's tree nor its SAX events preserve. So this file finds each value's end, and nlohmann/json validates
// it.

#include <tuple>
#include <utility>

#include "dataset/records.hpp"
#include "io/json_reader.hpp"
#include "io/json_text.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Splits an object or array at its top-level commas and colons, and removes the whitespace between tokens.
std::vector<std::string> split_top_level(std::string_view json) {
  std::vector<std::string> parts(1);
  for (std::size_t offset = 1, depth = 0; offset + 1 < json.size(); ++offset) {
    const char character = json[offset];
    if (character == '"') {
      const std::size_t end = find_json_string_end(json, offset);
      parts.back() += json.substr(offset, end - offset);
      offset = end - 1;
    } else if (depth == 0 && (character == ',' || character == ':')) {
      parts.emplace_back();
    } else if (character != ' ' && character != '\n' && character != '\r' && character != '\t') {
      depth += (character == '[' || character == '{' ? 1 : 0) - (character == ']' || character == '}' ? 1 : 0);
      parts.back() += character;
    }
  }
  return parts;
}

std::string decode_string(std::string quoted) {
  if (quoted.find('\\') != std::string::npos) return Json::parse(quoted).get<std::string>();
  quoted.pop_back();
  return quoted.erase(0, 1);
}

/// Returns the size of the object at the start of `text`, or nullopt if it is not closed. Checks the nesting limit.
std::optional<std::size_t> find_object_end(std::string_view text, const std::string& location) {
  for (std::size_t offset = 0, depth = 0; offset < text.size(); ++offset) {
    if (text[offset] == '"') {
      offset = find_json_string_end(text, offset) - 1;
    } else if (text[offset] == '{' || text[offset] == '[') {
      if (++depth > kMaxJsonDepth) fail("{} nests deeper than the limit of {} levels", location, kMaxJsonDepth);
    } else if ((text[offset] == '}' || text[offset] == ']') && --depth == 0) {
      return offset + 1;
    }
  }
  return std::nullopt;
}

Fields parse_record(std::string_view text, const std::string& location) try {
  text = trim(text);
  find_object_end(text, location);
  // Only `parse` reports the cause, and only `accept` builds no tree.
  if (const std::string strict = replace_non_finite_with_null(text); !Json::accept(strict))
    std::ignore = Json::parse(strict);
  if (!text.starts_with('{')) fail("{} is not a JSON object, so it has no fields", location);
  return split_json_container(text);
} catch (const Json::exception& error) {
  fail_json(location, error);
}

std::optional<Record> read_json_line(LineReader& reader) {
  while (const auto raw_line = reader.read_line()) {
    std::string_view line = *raw_line;
    const std::string location = reader.format_location(reader.line_number());
    check_encoding(line, reader.line_offset(), location);
    line = strip_byte_order_mark(line);  // In concatenated files, any line may start with one.
    if (!trim(line).empty()) return Record{reader.line_number(), parse_record(line, location)};
  }
  return std::nullopt;
}

/// Reads objects that may span lines or share one.
class ObjectStream {
 public:
  explicit ObjectStream(LineReader& reader) : reader_(reader) {}

  std::optional<Record> operator()() {
    for (std::string_view remaining = reader_.peek(3); !remaining.starts_with('{'); remaining = reader_.peek(3)) {
      if (remaining.empty() && is_in_array_)
        fail("{} ends inside its array, after record {}; it may be truncated", reader_.name(), record_count_);
      if (remaining.empty()) return std::nullopt;
      const bool is_byte_order_mark = remaining.starts_with(kByteOrderMark);
      if (remaining[0] == (is_in_array_ ? ']' : '[')) {
        is_in_array_ = !is_in_array_;
      } else if (!is_byte_order_mark && !trim(remaining.substr(0, 1)).empty() &&
                 !(is_in_array_ && remaining[0] == ',')) {
        check_encoding(remaining.substr(0, remaining.size() - count_incomplete_utf8_bytes(remaining)),
                       reader_.position(), reader_.name());
        fail("{}, record {} is not a JSON object, so it has no fields", reader_.name(), record_count_ + 1);
      }
      line_ += remaining[0] == '\n' ? 1 : 0;
      reader_.skip(is_byte_order_mark ? kByteOrderMark.size() : 1);
    }
    const std::string location = fmt::format("{}, record {}", reader_.name(), ++record_count_);
    const std::string_view text = peek_object(location);
    check_encoding(text, reader_.position(), location);
    reader_.skip(text.size());
    const std::size_t line = std::exchange(line_, line_ + std::ranges::count(text, '\n'));
    // Each record needs a unique line number, even where several share a line.
    last_record_line_ = is_in_array_ ? record_count_ : std::max(line, last_record_line_ + 1);
    return Record{last_record_line_, parse_record(text, location)};
  }

 private:
  std::string_view peek_object(const std::string& location) {
    for (std::size_t size = 1;;) {
      const std::string_view text = reader_.peek(size);
      if (const auto end = find_object_end(text, location)) return text.substr(0, *end);
      if (text.size() < size) return text;  // Truncated: the parser reports the error.
      if (text.size() > kMaxRecordBytes) fail("{} is longer than the limit of {} MiB", location, kMaxRecordBytes >> 20);
      size = 2 * text.size();
    }
  }

  LineReader& reader_;
  bool is_in_array_ = false;
  std::size_t record_count_ = 0;
  std::size_t line_ = 1;
  std::size_t last_record_line_ = 0;
};

}  // namespace

Fields split_json_container(std::string_view json) {
  std::vector<std::string> parts = split_top_level(json);
  const std::size_t stride = json[0] == '{' ? 2 : 1;
  Fields fields;
  for (std::size_t i = stride - 1; i < parts.size() && !parts[i].empty(); i += stride) {
    const bool is_text = parts[i][0] == '"';
    fields.push_back({stride == 2 ? decode_string(std::move(parts[i - 1])) : "",
                      is_text ? decode_string(std::move(parts[i])) : std::move(parts[i]), is_text});
  }
  return fields;
}

RecordReader open_json_records(LineReader& reader, bool is_json_lines) {
  const std::string_view sample = trim(strip_byte_order_mark(reader.peek(64, true)));
  const bool is_multiline = sample.starts_with('[') || trim(sample.substr(0, sample.find('\n'))) == "{";
  if (is_json_lines && !is_multiline) return [&reader] { return read_json_line(reader); };
  return ObjectStream(reader);
}

}  // namespace gpt2
