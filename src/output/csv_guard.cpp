// Detects the CSV cells that a spreadsheet would evaluate.

#include <utf8proc.h>

#include <algorithm>
#include <string>

#include "output/table_writer.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Maps each character to its class: '0' for a digit, '.' for a decimal separator, ' ' for a space, '\'' for an
/// apostrophe, '%' for a currency or percent sign, 'e' for an exponent marker, '-' for a sign, and otherwise '?'.
std::string classify_characters(std::string_view text) {
  std::string classes;
  while (!text.empty()) {
    const auto [code, byte_count] = decode_first_character(text);
    text.remove_prefix(byte_count);
    const auto category = utf8proc_category(code);
    const auto is_one_of = [code = code](std::u32string_view set) {
      return set.find(static_cast<char32_t>(code)) != std::u32string_view::npos;
    };
    char character_class = '?';
    if (category == UTF8PROC_CATEGORY_ND) character_class = '0';
    if (category == UTF8PROC_CATEGORY_ZS) character_class = ' ';
    if (category == UTF8PROC_CATEGORY_SC || is_one_of(U"%\u2030\u066A")) character_class = '%';
    if (is_one_of(U".,\u066B\u066C")) character_class = '.';
    if (is_one_of(U"'\u2019")) character_class = '\'';
    if (is_one_of(U"eE")) character_class = 'e';
    if (is_one_of(U"+-")) character_class = '-';
    classes += character_class;
  }
  return classes;
}

/// Matches a sign, digits with decimal and thousands separators, an exponent, and a currency or percent sign.
bool is_signed_number(std::string_view text) {
  const std::string classes = classify_characters(text);
  std::string_view rest = classes;
  const auto consume_prefix = [&](std::string_view prefix) {
    const bool matches = rest.starts_with(prefix);
    if (matches) rest.remove_prefix(prefix.size());
    return matches;
  };
  const auto consume_any = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, consume_prefix);
  };
  if (!consume_prefix("-")) return false;
  consume_any({"% ", "%"});
  if (!consume_any({"0", ".0"})) return false;
  while (consume_any({"0", ".0", " 000", "'000"})) {
  }
  consume_prefix(".");
  if (consume_any({"e0", "e-0"})) {
    while (consume_prefix("0")) {
    }
  }
  consume_any({" %", "%"});
  return rest.empty();
}

}  // namespace

bool is_spreadsheet_formula(std::string_view text) {
  text = trim(text);
  return text.find_first_of("=+-@") == 0 && text != "-" && to_lower_ascii(text) != "-inf" && !is_signed_number(text);
}

}  // namespace gpt2
