#pragma once

#include "gpt2/table.hpp"

namespace gpt2 {

/// Whether a spreadsheet would evaluate the CSV cell `text`: after any spaces it starts with =, +, - or @, and it is
/// neither a lone dash nor a number in some locale, such as -1,5 or -5%.
bool is_spreadsheet_formula(std::string_view text);

/// Formats consecutive chunks of a table, with the header once.
class TableWriter {
 public:
  enum class Style {
    aligned,  ///< Space-padded columns, for a terminal.
    tsv,      ///< Tab-separated and lossless.
    csv,      ///< Comma-separated, with spreadsheet formulas escaped.
  };
  /// `has_header` is for a file that already has its header. `max_width` limits the aligned style; 0 is no limit.
  explicit TableWriter(Style style, bool has_header = false, std::size_t max_width = 0)
      : style_(style), has_header_(has_header), max_width_(max_width) {}

  /// For CSV and TSV, throws if `table` has other columns than the first table.
  std::string write(const Table& table);

 private:
  std::string write_delimited(const Table& table, bool writes_header);
  std::string write_aligned(const Table& table, bool writes_header);
  std::vector<std::vector<std::string>> lay_out_header(const std::vector<std::string>& columns);
  void append_aligned_row(const std::vector<std::string>& row, const std::vector<bool>& is_text_column,
                          std::string& text) const;

  Style style_;
  bool has_header_;
  std::size_t max_width_;
  std::vector<std::string> columns_;
  std::vector<std::size_t> widths_;
};

}  // namespace gpt2
