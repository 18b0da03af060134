#include "output/table_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/json_writer.hpp"
#include "output/text_layout.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kColumnGap = 2;
constexpr std::size_t kMinWrappedWidth = 20;  // The minimum width of a text column that wraps.

bool is_text(const Cell& cell) {
  return cell.kind != Cell::Kind::formatted && std::holds_alternative<std::string>(cell.value.data);
}

std::string format_for_file(const Cell& cell, bool is_csv) {
  if (const auto* number = std::get_if<float>(&cell.value.data))
    return std::isnan(*number) ? "" : format_float(*number);
  if (std::holds_alternative<std::monostate>(cell.value.data)) return "";
  const auto* string = std::get_if<std::string>(&cell.value.data);
  if (string == nullptr) return cell.value.to_json();
  if (cell.kind == Cell::Kind::formatted ||
      (cell.kind == Cell::Kind::passthrough && (string->empty() || parse_number<double>(*string))))
    return *string;
  std::string text = repair_utf8(*string);
  if (is_csv && is_spreadsheet_formula(text)) text.insert(text.begin(), '\'');
  if (!is_csv && text.find_first_of("\t\n\r\"") == std::string::npos && trim(text) == text) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

std::string format_for_terminal(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell.value.data)) {
    if (cell.kind == Cell::Kind::token) return '"' + escape_control_characters(*text) + '"';
    return escape_control_characters(cell.kind == Cell::Kind::neuron ? text->substr(kNeuronPrefix.size()) : *text);
  }
  std::string text = format_for_file(cell, false);
  if (cell.kind != Cell::Kind::real) return text;
  // Rounding the shortest decimal form, not the binary value, agrees with rounding the number in a file.
  const auto number = parse_number<double>(text);
  return number && std::abs(*number) < 1e12 ? fmt::format("{:.3f}", *number) : (text.empty() ? "-" : text);
}

/// Calls `visit` on each cell of a row, including those in Table::numbers.
void for_each_cell(const Table& table, std::size_t row, const auto& visit) {
  std::ranges::for_each(table.rows[row], visit);
  const std::size_t number_count = table.numbers.size() / table.rows.size();
  for (std::size_t i = 0; i < number_count; ++i) visit(Cell(table.numbers[row * number_count + i]));
}

}  // namespace

std::string TableWriter::write(const Table& table) {
  const bool writes_header = !std::exchange(has_header_, true);
  return style_ == Style::aligned ? write_aligned(table, writes_header) : write_delimited(table, writes_header);
}

std::string TableWriter::write_delimited(const Table& table, bool writes_header) {
  if (columns_.empty()) columns_ = table.columns;
  if (table.columns != columns_) {
    fail("this result's {} columns differ from the table's {}; write JSON", table.columns.size(), columns_.size());
  }
  const bool is_csv = style_ == Style::csv;
  std::string text(is_csv && writes_header ? kByteOrderMark : "");  // Excel reads UTF-8 only after a byte-order mark.
  const auto append_cell = [&](const Cell& cell) { text.append(format_for_file(cell, is_csv)) += is_csv ? ',' : '\t'; };
  if (writes_header && !columns_.empty()) {
    std::ranges::for_each(columns_, append_cell);
    text.back() = '\n';
  }
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    for_each_cell(table, row, append_cell);
    text.back() = '\n';
  }
  return text;
}

std::string TableWriter::write_aligned(const Table& table, bool writes_header) {
  widths_.resize(table.columns.size());
  std::vector<std::vector<std::string>> rows(table.rows.size());
  std::vector<bool> is_text_column(widths_.size(), true);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for_each_cell(table, row, [&](const Cell& cell) {
      const std::size_t column = rows[row].size();
      widths_[column] = std::max(widths_[column], get_display_width(rows[row].emplace_back(format_for_terminal(cell))));
      is_text_column[column] = is_text(cell);
    });
  }
  if (writes_header) {
    const auto header = lay_out_header(table.columns);
    rows.insert(rows.begin(), header.begin(), header.end());
  }
  std::string text;
  for (const auto& row : rows) append_aligned_row(row, is_text_column, text);
  return text;
}

/// Returns the header's rows, and widens the columns to fit them. A name that is wider than its values continues on a
/// second row, after an underscore, if that makes the table fit `max_width_`.
std::vector<std::vector<std::string>> TableWriter::lay_out_header(const std::vector<std::string>& columns) {
  std::vector<std::string> names;
  std::vector<std::vector<std::string>> header(2);
  std::size_t unsplit_width = 0;
  std::size_t split_width = 0;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::string& name = names.emplace_back(escape_control_characters(columns[i]));
    const std::size_t underscore =
        get_display_width(name) > widths_[i] ? name.find('_', name.size() / 3) : std::string::npos;
    const std::size_t length = underscore == std::string::npos ? name.size() : underscore + 1;
    const std::size_t name_width = std::max(get_display_width(header[0].emplace_back(name.substr(0, length))),
                                            get_display_width(header[1].emplace_back(name.substr(length))));
    const std::size_t value_width = std::min(widths_[i], kMinWrappedWidth);
    unsplit_width += kColumnGap + std::max(value_width, get_display_width(name));
    split_width += kColumnGap + std::max(value_width, name_width);
  }
  if (unsplit_width <= max_width_ + kColumnGap || split_width > max_width_ + kColumnGap) header = {names};
  for (const auto& row : header) {
    for (std::size_t i = 0; i < row.size(); ++i) widths_[i] = std::max(widths_[i], get_display_width(row[i]));
  }
  return header;
}

/// A column that would cross `max_width_` starts a new, indented line. Text wraps within its column.
void TableWriter::append_aligned_row(const std::vector<std::string>& row, const std::vector<bool>& is_text_column,
                                     std::string& text) const {
  const std::size_t max_width = max_width_ > 0 ? std::max(max_width_, kColumnGap + kMinWrappedWidth) : SIZE_MAX;
  const auto end_line = [&] { text.erase(text.find_last_not_of(' ') + 1) += '\n'; };
  for (std::size_t column = 0, offset = 0; column < row.size(); ++column) {
    const std::size_t min_width =
        is_text_column[column] ? std::min(widths_[column], kMinWrappedWidth) : widths_[column];
    if (column > 0) {
      if (offset + kColumnGap + min_width > max_width) {
        end_line();
        offset = 0;
      }
      text.append(kColumnGap, ' ');
      offset += kColumnGap;
    }
    const std::size_t width = std::max(min_width, std::min(widths_[column], max_width - offset));
    const std::vector<std::string_view> lines = wrap_line(row[column], width < widths_[column] ? width : 0);
    for (const std::string_view line : std::span(lines).first(lines.size() - 1)) {
      text += line;
      end_line();
      text.append(offset, ' ');
    }
    const std::string padding(width - get_display_width(lines.back()), ' ');
    is_text_column[column] ? text.append(lines.back()).append(padding) : text.append(padding).append(lines.back());
    offset += width;
  }
  end_line();
}

}  // namespace gpt2
