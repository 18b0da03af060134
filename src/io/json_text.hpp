#pragma once

// Works on JSON as text, without parsing it, so that numbers keep their spelling.

#include <string>
#include <string_view>

namespace gpt2 {

/// Returns the end of the JSON string that starts at `offset`, or `text.size()` if the string is not closed.
std::size_t find_json_string_end(std::string_view text, std::size_t offset);

/// Replaces NaN, Infinity and -Infinity, which Python writes but JSON does not allow, with null.
std::string replace_non_finite_with_null(std::string_view json);

/// Returns `json` with each non-ASCII character as an escape sequence.
std::string escape_non_ascii(std::string_view json);

}  // namespace gpt2
