#pragma once

// Joins a prefix and its text, or a group's rows, with `separator`, or else a space where a detokenizer would put one.

#include "gpt2/document.hpp"

namespace gpt2 {

/// Appends the separator to `prefix`, then removes and returns its trailing spaces. They are tokenized with `text`,
/// because a GPT-2 token includes the space before its word.
std::string join_prefix(std::string& prefix, std::string_view text, const std::optional<std::string>& separator);
/// Sets `document.text` to its joined spans, and each span's `range`.
void join_spans(Document& document, const std::optional<std::string>& separator);

}  // namespace gpt2
