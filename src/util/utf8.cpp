#include "util/utf8.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>

namespace gpt2 {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

utf8proc_ssize_t decode_utf8(std::string_view text, std::int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                          static_cast<utf8proc_ssize_t>(text.size()), &code);
}

/// Whether `bytes` is a proper prefix of a valid UTF-8 sequence.
bool is_incomplete(std::string_view bytes) {
  // Every valid prefix is completed by the lowest or the highest continuation byte.
  return std::ranges::any_of(std::string_view("\x80\xBF"), [&](char continuation) {
    std::int32_t code = 0;
    return decode_utf8(std::string(bytes) + std::string(3, continuation), code) > std::ssize(bytes);
  });
}

std::string map_unicode(std::string_view text, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                                 static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE));
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size)};
}

}  // namespace

Character decode_first_character(std::string_view text) {
  std::int32_t code = 0;
  if (const auto length = decode_utf8(text, code); length > 0) return {code, static_cast<std::size_t>(length)};
  std::size_t length = 1;  // A truncated sequence counts as one error, as in Python and Rust.
  while (length < text.size() && is_incomplete(text.substr(0, length + 1))) ++length;
  return {-1, length};
}

bool is_whitespace(std::int32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::size_t find_run_end(std::string_view text, std::size_t offset, bool whitespace) {
  while (offset < text.size()) {
    const Character character = decode_first_character(text.substr(offset));
    if (is_whitespace(character.code) != whitespace) break;
    offset += character.bytes;
  }
  return offset;
}

Character decode_last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && text.size() - start < 4 && is_continuation_byte(text[start])) --start;
  return decode_first_character(text.substr(start));
}

std::size_t get_first_grapheme_length(std::string_view text) {
  auto [code, length] = decode_first_character(text);
  for (std::int32_t state = 0; length < text.size();) {
    const Character next = decode_first_character(text.substr(length));
    if (utf8proc_grapheme_break_stateful(code, next.code, &state)) break;
    code = next.code;
    length += next.bytes;
  }
  return length;
}

std::string normalize_unicode(std::string_view text, NormalForm form) {
  const bool composes = form == NormalForm::nfc || form == NormalForm::nfkc;
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const int options = (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0);
  return map_unicode(text, options);
}

std::string fold_case(std::string_view text) {
  return map_unicode(repair_utf8(text), UTF8PROC_CASEFOLD | UTF8PROC_COMPOSE);
}

std::optional<std::size_t> find_invalid_utf8(std::string_view text) {
  for (std::size_t offset = 0; offset < text.size();) {
    if (static_cast<unsigned char>(text[offset]) < 0x80) {
      ++offset;
      continue;
    }
    const Character character = decode_first_character(text.substr(offset));
    if (character.code < 0) return offset;
    offset += character.bytes;
  }
  return std::nullopt;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (const auto invalid = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, *invalid)).append(kReplacement);
    bytes.remove_prefix(*invalid + decode_first_character(bytes.substr(*invalid)).bytes);
  }
  return text.append(bytes);
}

std::size_t count_incomplete_utf8_bytes(std::string_view bytes) {
  for (std::size_t length = 1; length <= std::min<std::size_t>(3, bytes.size()); ++length) {
    if (is_incomplete(bytes.substr(bytes.size() - length))) return length;
  }
  return 0;
}

std::string escape_control_characters(std::string_view text, bool keep_whitespace) {
  std::string escaped;
  while (!text.empty()) {
    const auto [code, bytes] = decode_first_character(text);
    const bool is_bidi_control = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (code < 0) {
      escaped += kReplacement;
    } else if (code == '\n' || code == '\t') {
      escaped += keep_whitespace ? text.substr(0, 1) : (code == '\n' ? "\\n" : "\\t");
    } else if (utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
      escaped += fmt::format("\\x{:02x}", code);
    } else if (is_bidi_control) {
      escaped += fmt::format("\\u{:04x}", code);
    } else {
      escaped += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return escaped;
}

std::size_t get_display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const auto [code, bytes] = decode_first_character(text);
    width += code < 0 ? 1 : utf8proc_charwidth(code);
    text.remove_prefix(bytes);
  }
  return width;
}

}  // namespace gpt2
