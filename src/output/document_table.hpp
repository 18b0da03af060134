#pragma once

#include "gpt2/report.hpp"

namespace gpt2 {

/// The table of one document's result, without the input's passthrough columns.
struct DocumentTable {
  std::vector<std::string> columns;
  std::size_t row_count = 0;
  std::function<std::vector<Cell>(std::size_t row)> build_row;
  /// If set, a row takes its passthrough fields from this index of Document::spans, unless there are no spans.
  std::function<std::size_t(std::size_t row)> get_span_index{};
  std::vector<std::string> number_columns{};  ///< The names of the float columns after the passthrough columns.
  Array<float> numbers{};                     ///< Their values, as [row_count, number_columns.size()].
};

/// Passes `table` with the passthrough columns of `document` to `consumer`, in at least one chunk. Throws if a
/// passthrough field has no column.
void emit_table(const Reporter& reporter, const Document& document, const DocumentTable& table,
                const TableConsumer& consumer);
/// Returns the passthrough fields of the document's spans, as an object with a list for each column.
Value serialize_span_columns(const Document& document);
/// emit_table for a table of one row.
void emit_row(const Reporter& reporter, const Document& document, const std::vector<std::string>& columns,
              const std::vector<Cell>& cells, const TableConsumer& consumer);

}  // namespace gpt2
