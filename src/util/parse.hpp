#pragma once

#include <cctype>
#include <charconv>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2 {

/// Parses all of `text` as a decimal number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  if constexpr (std::is_integral_v<Number>) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
  } else {  // Apple's libc++ has no floating-point from_chars.
    std::istringstream stream{std::string(text)};
    stream.imbue(std::locale::classic());
    return stream >> std::noskipws >> value && stream.eof() ? std::optional(value) : std::nullopt;
  }
}

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kWhitespace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kWhitespace);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kWhitespace) - first + 1);
}

inline std::string to_lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& character : lower) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return lower;
}

/// Keeps empty fields.
inline std::vector<std::string_view> split(std::string_view text, char delimiter) {
  std::vector<std::string_view> fields;
  for (std::size_t end = text.find(delimiter); end != std::string_view::npos; end = text.find(delimiter)) {
    fields.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  fields.push_back(text);
  return fields;
}

}  // namespace gpt2
