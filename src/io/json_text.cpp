#include "io/json_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "util/utf8.hpp"

namespace gpt2 {

std::size_t find_json_string_end(std::string_view text, std::size_t offset) {
  for (++offset; offset < text.size() && text[offset] != '"'; ++offset) offset += text[offset] == '\\' ? 1 : 0;
  return std::min(offset + 1, text.size());
}

std::string replace_non_finite_with_null(std::string_view json) {
  if (json.find("NaN") == std::string_view::npos && json.find("Infinity") == std::string_view::npos)
    return std::string(json);
  std::string strict;
  for (std::size_t offset = 0, length = 0; offset < json.size(); offset += length) {
    length = json[offset] == '"' ? find_json_string_end(json, offset) - offset : 1;
    std::string_view token = json.substr(offset, length);
    for (const std::string_view literal : {"NaN", "Infinity", "-Infinity"}) {
      if (json[offset] != literal[0] || !json.substr(offset).starts_with(literal)) continue;
      token = "null";
      length = literal.size();
    }
    strict += token;
  }
  return strict;
}

std::string escape_non_ascii(std::string_view json) {
  std::string ascii;
  while (!json.empty()) {
    const auto [code, bytes] = decode_first_character(json);
    if (code >= 0x10000) {  // A UTF-16 surrogate pair.
      ascii += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    } else if (code >= 0x7F) {
      ascii += fmt::format("\\u{:04x}", code);
    } else {
      ascii += json[0];
    }
    json.remove_prefix(bytes);
  }
  return ascii;
}

}  // namespace gpt2
