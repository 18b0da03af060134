#pragma once

// Input generation and table parsing for CLI tests.

#include "support/catch.hpp"

namespace gpt2::test {

inline std::string repeat_text(std::string_view text, std::size_t count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

/// Reads TSV or CSV in which a cell may be quoted, with its quotes doubled.
inline std::vector<std::vector<std::string>> parse_table(const std::string& text, char separator) {
  std::vector<std::vector<std::string>> rows = {{""}};
  bool is_quoted = false;
  for (std::size_t offset = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; offset < text.size(); ++offset) {
    if (text[offset] == '"' && !(is_quoted && text[offset + 1] == '"')) {
      is_quoted = !is_quoted;
    } else if (!is_quoted && text[offset] == separator) {
      rows.back().emplace_back();
    } else if (!is_quoted && text[offset] == '\n') {
      rows.push_back({""});
    } else if (is_quoted || text[offset] != '\r') {
      rows.back().back() += text[offset];
      offset += text[offset] == '"' ? 1 : 0;
    }
  }
  rows.pop_back();
  for (const auto& row : rows) REQUIRE(row.size() == rows[0].size());
  return rows;
}

inline std::vector<std::string> get_column(const std::vector<std::vector<std::string>>& rows, const std::string& name) {
  const std::size_t index = std::ranges::find(rows.at(0), name) - rows[0].begin();
  INFO("the column " << name);
  REQUIRE(index < rows[0].size());
  std::vector<std::string> cells;
  for (std::size_t row = 1; row < rows.size(); ++row) cells.push_back(rows[row].at(index));
  return cells;
}

}  // namespace gpt2::test
