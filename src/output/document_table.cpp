#include "output/document_table.hpp"

#include <map>
#include <set>

#include "io/json_text.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// The corpus's passthrough columns or, without a schema, the fields of the document or of its spans.
std::vector<std::string> list_passthrough_columns(const Reporter& reporter, const Document& document,
                                                  std::span<const TextSpan> spans) {
  if (!document.meta && spans.empty()) return {};
  if (reporter.schema()) return reporter.schema()->passthrough_columns;
  std::vector<std::string> columns;
  std::multiset<std::string_view> column_names;
  const auto add_columns = [&](const std::optional<Fields>& meta) {
    if (!meta) return;
    std::map<std::string_view, std::size_t> occurrences;
    for (const Field& field : *meta) {
      if (++occurrences[field.name] <= column_names.count(field.name)) continue;
      column_names.insert(field.name);
      columns.push_back(field.name);
    }
  };
  if (spans.empty()) add_columns(document.meta);
  for (const TextSpan& span : spans) add_columns(span.meta);
  return columns;
}

/// Orders the values of `meta` by `columns`. The nth field of a name goes to the nth column of that name.
std::vector<Cell> build_passthrough_cells(const std::vector<std::string>& columns, const std::optional<Fields>& meta,
                                          std::size_t line) {
  std::vector<Cell> cells(columns.size(), {Cell::Kind::passthrough, ""});
  if (!meta) return cells;
  const bool is_in_order = std::ranges::equal(columns, *meta, {}, {}, &Field::name);
  std::multimap<std::string_view, std::size_t> unfilled_columns;
  for (std::size_t i = 0; !is_in_order && i < columns.size(); ++i) unfilled_columns.emplace(columns[i], i);
  for (std::size_t i = 0; i < meta->size(); ++i) {
    const Field& field = (*meta)[i];
    std::size_t column = i;
    if (!is_in_order) {
      const auto entry = unfilled_columns.lower_bound(field.name);
      if (entry == unfilled_columns.end() || entry->first != field.name) {
        fail(
            "line {} has the field '{}', for which the table has no column; the first record of a pipe sets the "
            "columns, so read a file, or write JSON",
            line, field.name);
      }
      column = entry->second;
      unfilled_columns.erase(entry);
    }
    if (field.is_text || field.value != "null") cells[column] = {Cell::Kind::passthrough, field.value};
  }
  return cells;
}

}  // namespace

void emit_table(const Reporter& reporter, const Document& document, const DocumentTable& table,
                const TableConsumer& consumer) {
  const auto spans = table.get_span_index ? std::span(document.spans) : std::span<const TextSpan>();
  const std::vector<std::string> passthrough_columns = list_passthrough_columns(reporter, document, spans);
  std::vector<Cell> passthrough_cells;
  if (spans.empty()) passthrough_cells = build_passthrough_cells(passthrough_columns, document.meta, document.line);
  const std::size_t number_count = table.number_columns.size();

  std::size_t row = 0;
  do {
    Table chunk{table.columns};
    chunk.columns.insert(chunk.columns.end(), passthrough_columns.begin(), passthrough_columns.end());
    chunk.columns.insert(chunk.columns.end(), table.number_columns.begin(), table.number_columns.end());
    const std::size_t first_row = row;
    for (std::size_t bytes = 0; row < table.row_count && bytes < consumer.max_chunk_bytes; ++row) {
      if (!spans.empty()) {
        const TextSpan& span = spans[table.get_span_index(row)];
        passthrough_cells = build_passthrough_cells(passthrough_columns, span.meta, span.line);
      }
      std::vector<Cell>& cells = chunk.rows.emplace_back(table.build_row(row));
      cells.insert(cells.end(), passthrough_cells.begin(), passthrough_cells.end());
      bytes += number_count * sizeof(float);
      for (const Cell& cell : cells) {
        const auto* text = std::get_if<std::string>(&cell.value.data);
        bytes += sizeof cell + (text != nullptr ? text->size() : 0);
      }
    }
    const float* numbers = table.numbers.data();
    chunk.numbers = chunk.rows.size() == table.row_count
                        ? table.numbers
                        : Array<float>::from_vector({numbers + first_row * number_count, numbers + row * number_count});
    consumer.on_chunk(std::move(chunk));
  } while (row < table.row_count);
}

Value serialize_span_columns(const Document& document) {
  Value::Members columns;
  std::map<std::pair<std::string_view, std::size_t>, std::size_t> column_indices;  // By name and occurrence.
  for (std::size_t row = 0; row < document.spans.size(); ++row) {
    if (!document.spans[row].meta) continue;
    std::map<std::string_view, std::size_t> occurrences;
    for (const Field& field : *document.spans[row].meta) {
      const auto [entry, is_new] = column_indices.try_emplace({field.name, occurrences[field.name]++}, columns.size());
      if (is_new) columns.emplace_back(field.name, Value::List(document.spans.size()));
      std::get<Value::List>(columns[entry->second].second.data)[row] =
          field.is_text ? Value(field.value) : Value(Value::Json{replace_non_finite_with_null(field.value)});
    }
  }
  return Value::Json{escape_non_ascii(Value(std::move(columns)).to_json())};
}

void emit_row(const Reporter& reporter, const Document& document, const std::vector<std::string>& columns,
              const std::vector<Cell>& cells, const TableConsumer& consumer) {
  emit_table(reporter, document, {columns, 1, [&](std::size_t /*row*/) { return cells; }}, consumer);
}

}  // namespace gpt2
