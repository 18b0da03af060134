#include "io/json_writer.hpp"

#include <fmt/format.h>

#include "util/utf8.hpp"

namespace gpt2 {

JsonWriter& JsonWriter::raw(std::string_view json) {
  if (json.empty()) return *this;
  if (needs_comma_) out_ += ',';
  out_ += json;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::begin_scope(char bracket) {
  raw({&bracket, 1});
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::end_scope(char bracket) {
  out_ += bracket;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  check_finite_result(number);
  return raw(fmt::format("{}", number));
}

JsonWriter& JsonWriter::value(std::string_view text) {
  begin_scope('"');
  while (!text.empty()) {
    const auto [code, byte_count] = decode_first_character(text);
    if (code == '"' || code == '\\') {
      out_ += {'\\', text[0]};
    } else if (code == '\n') {
      out_ += "\\n";
    } else if (code < 0) {
      out_ += "\xEF\xBF\xBD";
    } else if (code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029) {
      out_ += fmt::format("\\u{:04x}", code);  // Terminal controls and line separators.
    } else {
      out_ += text.substr(0, byte_count);
    }
    text.remove_prefix(byte_count);
  }
  return end_scope('"');
}

}  // namespace gpt2
