#pragma once

// Formatting of text for a terminal.

#include "gpt2/report.hpp"

namespace gpt2 {

/// Splits `line` at spaces into lines of at most `max_width` terminal columns (0 for no limit). Only a word that is
/// wider than `max_width` is itself split.
std::vector<std::string_view> wrap_line(std::string_view line, std::size_t max_width);

/// Escapes the control characters of `text` other than newlines and tabs, and wraps its lines.
std::string format_paragraph(std::string_view text, const TextStyle& style);

std::string format_table(const LazyTable& table, const TextStyle& style);
inline std::string format_aligned(const Table& table, const TextStyle& style = {}) {
  return format_table([&] { return table; }, style);
}
inline std::string quote_as_json(std::string_view text) { return Value(text).to_json(); }
/// Formats 124439808 as "124,439,808".
std::string format_thousands(std::size_t number);
/// Returns "3.560", or with a standard error "3.560 ± 0.120".
std::string format_mean(const MeanEstimate& mean);
/// Escapes `text`. If `has_color`, its background is orange as `intensity` approaches 1, and blue as it approaches -1.
std::string highlight(bool has_color, std::string_view text, float intensity);

}  // namespace gpt2
