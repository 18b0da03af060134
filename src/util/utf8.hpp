#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpt2 {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr std::string_view strip_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

struct Character {
  std::int32_t code;  ///< -1 for invalid UTF-8.
  std::size_t bytes;
};

/// `text` must not be empty.
Character decode_first_character(std::string_view text);

/// Unicode's White_Space property.
bool is_whitespace(std::int32_t code);

/// Returns the end of the run of whitespace at `offset`, or of non-whitespace if `whitespace` is false.
std::size_t find_run_end(std::string_view text, std::size_t offset, bool whitespace);

/// `text` must not be empty.
Character decode_last_character(std::string_view text);

/// Returns the length in bytes of the first grapheme cluster.
std::size_t get_first_grapheme_length(std::string_view text);

constexpr bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

enum class NormalForm { nfc, nfd, nfkc, nfkd };
/// `text` must be valid UTF-8.
std::string normalize_unicode(std::string_view text, NormalForm form);

std::string fold_case(std::string_view text);

/// Returns the byte offset of the first invalid sequence.
std::optional<std::size_t> find_invalid_utf8(std::string_view text);

/// Replaces each invalid sequence with U+FFFD.
std::string repair_utf8(std::string_view bytes);

/// Returns the length of the truncated UTF-8 sequence at the end of `bytes`, or 0.
std::size_t count_incomplete_utf8_bytes(std::string_view bytes);

/// Escapes control characters (`\x1b`) for terminal output, except newlines and tabs if `keep_whitespace`.
std::string escape_control_characters(std::string_view text, bool keep_whitespace = false);

/// Returns the width in terminal columns.
std::size_t get_display_width(std::string_view text);

}  // namespace gpt2
