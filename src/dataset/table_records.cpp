// Reads CSV and TSV as spreadsheets, pandas and R save them.

#include <csv.h>

#include <algorithm>
#include <set>
#include <utility>

#include "dataset/records.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t kSampleBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxTitleRows = 20;

/// Parses rows with libcsv, one line at a time, and records how quotes are used, which libcsv does not report.
class RowParser {
 public:
  RowParser(char delimiter, bool parses_quotes) : delimiter_(delimiter), parses_quotes_(parses_quotes) {
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, delimiter);
    csv_set_quote(&parser_, parses_quotes ? '"' : '\0');
    csv_set_space_func(&parser_, [](unsigned char /*character*/) { return 0; });  // Spaces are part of a cell.
    csv_set_term_func(&parser_, [](unsigned char character) { return character == '\n' ? 1 : 0; });
    csv_set_blk_size(&parser_, 1 << 16);
  }
  RowParser(const RowParser&) = delete;
  RowParser& operator=(const RowParser&) = delete;
  ~RowParser() { csv_free(&parser_); }

  /// Returns the row if this line ends one. A blank line is a row with no cells.
  std::optional<Cells> parse_line(std::string_view line) {
    const bool has_carriage_return = line.ends_with('\r');
    if (has_carriage_return) line.remove_suffix(1);
    if (!is_inside_quotes_) line = strip_byte_order_mark(line);
    if (!is_inside_quotes_ && line.empty()) return Cells();
    track_quotes(line);
    const auto on_cell = [](void* text, std::size_t size, void* cells) {
      static_cast<Cells*>(cells)->emplace_back(size == 0 ? "" : static_cast<const char*>(text), size);
    };
    for (const std::string_view bytes :
         {line, std::string_view(is_inside_quotes_ && has_carriage_return ? "\r\n" : "\n")}) {
      if (csv_parse(&parser_, bytes.data(), bytes.size(), on_cell, nullptr, &cells_) != bytes.size())
        throw std::bad_alloc();
    }
    return is_inside_quotes_ ? std::nullopt : std::optional(std::exchange(cells_, {}));
  }

  [[nodiscard]] bool is_inside_quotes() const { return is_inside_quotes_; }

  bool has_unescaped_quote = false;  ///< Whether a quoted cell contains a quote that is not doubled.
  bool has_escaped_quote = false;    ///< Whether a quoted cell contains a doubled quote.
  bool has_quote_in_unquoted_cell = false;

 private:
  void track_quotes(std::string_view line) {
    for (std::size_t offset = line.find('"'); parses_quotes_ && offset != std::string_view::npos;
         offset = line.find('"', offset + 1)) {
      const std::string_view next = line.substr(offset + 1, 1);
      if (!is_inside_quotes_) {
        is_inside_quotes_ = offset == 0 || line[offset - 1] == delimiter_;
        if (!is_inside_quotes_) has_quote_in_unquoted_cell = true;
      } else if (next == "\"") {
        has_escaped_quote = true;
        ++offset;
      } else if (next.empty() || next[0] == delimiter_) {
        is_inside_quotes_ = false;
      } else {
        has_unescaped_quote = true;
      }
    }
  }

  csv_parser parser_{};
  char delimiter_;
  bool parses_quotes_;
  bool is_inside_quotes_ = false;
  Cells cells_;
};

bool is_blank(const Cells& row) {
  return std::ranges::all_of(row, [](const std::string& cell) { return trim(cell).empty(); });
}

Fields to_fields(const Cells& row) {
  Fields fields;
  for (const std::string& cell : row) fields.push_back({cell, ""});
  return fields;
}

/// Splits `sample` into lines. Unless `is_at_eof`, the last one may be truncated, and is omitted.
std::vector<std::string_view> split_complete_lines(std::string_view sample, bool is_at_eof) {
  std::vector<std::string_view> lines = split(sample, '\n');
  if (!is_at_eof && lines.size() > 1) lines.pop_back();
  return lines;
}

std::ptrdiff_t count_nonempty(const Cells& row) { return std::ssize(row) - std::ranges::count(row, ""); }

[[noreturn]] void reject_ambiguous_quotes(const std::string& location) {
  fail("{} has a cell in quotes, which may be part of its text; use --quoting none to keep them, or --quoting csv",
       location);
}

/// Some programs quote TSV cells as in CSV, and others write `"Hello` verbatim. Returns the only quoting that can have
/// produced the rows, or nullopt if no cell starts with a quote. Throws if both can. A pipe is sampled.
std::optional<Quoting> infer_tsv_quoting(LineReader& reader, std::size_t header_line, std::size_t column_count) {
  RowParser parser('\t', true);
  bool requires_quoting = false;
  bool has_unnecessary_quotes = false;
  std::size_t ambiguous_line = 0;
  const auto inspect_line = [&](std::string_view line, std::size_t line_number) {
    if (!parser.is_inside_quotes() && line.find('"') == std::string_view::npos) return;
    auto cells = split(trim(line).empty() ? "" : line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0)), '\t');
    const bool starts_row = !parser.is_inside_quotes();
    const bool is_complete_row = parser.parse_line(line).value_or(Cells()).size() == column_count && starts_row;
    while (!is_complete_row && cells.size() > column_count && cells.back().empty()) cells.pop_back();
    requires_quoting = requires_quoting || (!trim(line).empty() && cells.size() != column_count);
    for (const std::string_view cell : cells) {
      if (!cell.starts_with('"')) continue;
      const bool is_enclosed = cell.size() > 1 && cell.ends_with('"');
      const std::string_view content = is_enclosed ? cell.substr(1, cell.size() - 2) : cell;
      if (is_enclosed && (content.empty() || trim(content) != content)) {
        requires_quoting = true;
      } else if (is_enclosed ? content.find(',') != std::string_view::npos : column_count == 1) {
        // Excel quotes a comma between tabs too. In a single column, a cell of two lines has no tab to reveal it.
        ambiguous_line = ambiguous_line == 0 ? line_number : ambiguous_line;
      } else {
        has_unnecessary_quotes = true;
      }
    }
  };
  if (reader.can_rewind()) {
    for (auto line = reader.read_line(); line && !parser.has_unescaped_quote && !parser.has_quote_in_unquoted_cell;
         line = reader.read_line()) {
      if (reader.line_number() > header_line) inspect_line(*line, reader.line_number());
    }
    reader.rewind();
    if (parser.is_inside_quotes()) return Quoting::none;
  } else {
    const std::string_view sample = reader.peek(kSampleBytes, true);
    const auto lines = split_complete_lines(sample, reader.is_at_eof());
    for (std::size_t i = header_line; i < lines.size(); ++i) inspect_line(lines[i], i + 1);
  }
  if (parser.has_unescaped_quote || parser.has_quote_in_unquoted_cell) return Quoting::none;
  if (parser.has_escaped_quote || requires_quoting) return Quoting::csv;
  if (has_unnecessary_quotes) return Quoting::none;
  if (ambiguous_line > 0) reject_ambiguous_quotes(reader.format_location(ambiguous_line));
  return std::nullopt;
}

class TableReader {
 public:
  TableReader(LineReader& reader, const std::vector<std::string>& required_columns, char default_delimiter,
              const CorpusOptions& options)
      : reader_(reader), quoting_(options.quoting) {
    const std::string sample(reader.peek(kSampleBytes, true).substr(0, kSampleBytes));
    const auto lines = split_complete_lines(sample, sample.size() < kSampleBytes);
    check_encoding(lines[0].substr(0, lines[0].size() - count_incomplete_utf8_bytes(lines[0])), 0, reader.name());
    if (trim(lines[0]).find('\r') != std::string_view::npos && lines[0].find('"') > lines[0].find('\r'))
      fail("{} has a lone carriage return; save the file with LF or CRLF line endings", reader.format_location(1));
    if (trim(sample).empty()) return;

    delimiter_ = find_header(lines, required_columns, default_delimiter);
    for (const std::string& name : header_) header_names_.insert(to_lower_ascii(trim(name)));
    if (title_row_count_ > 0 && options.on_notice)
      options.on_notice(
          fmt::format("{} has its header on line {}; the rows above it are skipped", reader.name(), header_line_));
    is_header_quoted_ = strip_byte_order_mark(lines[header_line_ - 1]).starts_with('"');
    if (!quoting_ && (delimiter_ != '\t' || lines[header_line_ - 1].find('"') != std::string_view::npos))
      quoting_ = Quoting::csv;
    if (!quoting_) quoting_ = infer_tsv_quoting(reader, header_line_, header_.size());
    parser_ = std::make_shared<RowParser>(delimiter_, quoting_ == Quoting::csv);
    while (reader.line_number() < header_line_) reader.read_line();
  }

  std::optional<Record> operator()() {
    bool starts_with_quote = false;
    for (std::size_t first_line = 0, row_bytes = 0; parser_ != nullptr;) {
      const auto line = reader_.read_line();
      if (!line && parser_->is_inside_quotes())
        fail("{} opens a quote that is never closed", reader_.format_location(first_line));
      if (!line) break;
      if (!parser_->is_inside_quotes()) {
        first_line = reader_.line_number();
        row_bytes = 0;
        starts_with_quote = line->starts_with('"');
      }
      const std::string location = reader_.format_location(first_line);
      check_encoding(*line, reader_.line_offset(), location);
      row_bytes += line->size();
      if (row_bytes > kMaxDocumentBytes)
        fail("{} starts a row that exceeds the limit of {} MiB; a quote may not be closed", location,
             kMaxDocumentBytes >> 20);
      if (!quoting_ && (line->starts_with('"') || line->find("\t\"") != std::string_view::npos))
        reject_ambiguous_quotes(location);
      std::optional<Cells> row = parser_->parse_line(*line);
      if (parser_->has_unescaped_quote) {
        fail("{} has a quoted cell with a quote inside that is not doubled; in R, save with qmethod = \"double\"",
             location);
      }
      if (!row || is_blank_or_header(*row, location)) continue;
      if (first_row_cell_count_ == 0) infer_schema(*row, starts_with_quote, trim(*line).ends_with('"'), location);
      return Record{first_line, create_fields(std::move(*row), location)};
    }
    return std::nullopt;
  }

 private:
  /// Sets `header_` to the first row that has the `required_columns` under some delimiter, and returns that delimiter.
  char find_header(std::span<const std::string_view> lines, const std::vector<std::string>& required_columns,
                   char default_delimiter) {
    char header_delimiter = 0;
    Cells widest_row;  // The probable header, for the error message.
    for (const char delimiter : {default_delimiter, ',', '\t', ';', '|'}) {
      RowParser parser(delimiter, quoting_ != Quoting::none);
      std::ptrdiff_t title_cell_count = 0;
      for (std::size_t line = 0, row_count = 0;
           line < lines.size() && row_count <= kMaxTitleRows && !find_invalid_utf8(lines[line]); ++line) {
        const std::optional<Cells> row = parser.parse_line(lines[line]);
        if (!row || is_blank(*row)) continue;
        if (row_count++ < 3 && count_nonempty(*row) > count_nonempty(widest_row)) widest_row = *row;
        const auto has_column = [&, names = to_fields(*row)](const std::string& name) {
          return find_field(names, name).has_value();
        };
        const bool follows_title =
            std::exchange(title_cell_count, std::max(title_cell_count, count_nonempty(*row))) < count_nonempty(*row);
        if (!follows_title || !std::ranges::all_of(required_columns, has_column)) {
          if ((*row)[0].empty()) break;  // A title starts in the first column, so this header has an index column.
          continue;
        }
        // A one-word title may match too, so a header with several columns replaces it.
        if (header_delimiter == 0 || (count_nonempty(header_) == 1 && !header_[0].empty() && count_nonempty(*row) > 1))
          std::tie(header_delimiter, header_, header_line_, title_row_count_) =
              std::tuple(delimiter, *row, line + 1, row_count - 1);
      }
    }
    if (header_delimiter != 0) return header_delimiter;
    for (std::size_t line = 0; line < std::min(lines.size(), kMaxTitleRows); ++line)
      check_encoding(lines[line], lines[line].data() - lines[0].data(), reader_.format_location(line + 1));
    const auto is_missing = [&](const std::string& name) { return !find_field(to_fields(widest_row), name); };
    const auto missing = std::ranges::find_if(required_columns, is_missing);
    const std::string name = missing == required_columns.end() ? "" : *missing;
    throw MissingFieldError(fmt::format("{} has no column '{}'; its columns are {}", reader_.name(), name,
                                        format_field_names(to_fields(widest_row))),
                            name);
  }

  /// Concatenated files repeat the header. In a single-column table, "," and the column's name are data.
  [[nodiscard]] bool is_blank_or_header(const Cells& row, const std::string& location) const {
    if (header_.size() == 1) return is_blank(row) && (row.size() <= 1 || delimiter_ == '\t');
    if (is_blank(row)) return true;
    const auto fold_name = [](const std::string& cell) { return to_lower_ascii(trim(cell)); };
    if (!header_names_.contains(fold_name(row[0]))) return false;
    if (std::ranges::equal(row, std::span(header_).subspan(has_row_names_ ? 1 : 0), {}, fold_name, fold_name))
      return true;
    std::set<std::string> names;
    for (const std::string& cell : row) names.insert(fold_name(cell));
    if (names == header_names_)
      fail("{} repeats the header with its columns in another order; concatenated tables must have the same columns",
           location);
    return false;
  }

  void infer_schema(const Cells& row, bool starts_with_quote, bool ends_with_quote, const std::string& location) {
    // R's write.table starts each row with its name, and gives that column no header. Without its quotes, such a
    // row with an empty last cell is indistinguishable from one with a trailing delimiter.
    if (row.size() == header_.size() + 1) {
      const bool ends_with_delimiter = row.back().empty() && !ends_with_quote;
      has_row_names_ = is_header_quoted_ && starts_with_quote && !ends_with_delimiter;
      if (!has_row_names_) {
        fail(
            "{} has {} cells, but the header has {}; if the rows start with R's row names, add a name for that column, "
            "and otherwise remove the extra delimiter or quote the cell that contains it",
            location, row.size(), header_.size());
      }
      header_.insert(header_.begin(), "");
    }
    first_row_cell_count_ = row.size();
    first_row_location_ = location;
  }

  Fields create_fields(Cells row, const std::string& location) {
    const auto is_padded = [](const std::string& cell) { return cell.starts_with(' '); };
    if (header_.size() > 1 && std::all_of(header_.begin() + 1, header_.end(), is_padded) &&
        std::any_of(row.begin() + 1, row.end(), is_padded))
      fail("{} has a space after each delimiter, which would change its tokens; save the file without them", location);
    // A trailing delimiter must be on all rows or none. Otherwise it is the unquoted comma of a cell such as "Yes,".
    if (delimiter_ != '\t' && row.size() != first_row_cell_count_ &&
        std::max(row.size(), first_row_cell_count_) > header_.size())
      reject_cell_count(row.size() > header_.size() ? location : first_row_location_,
                        std::max(row.size(), first_row_cell_count_));
    while (row.size() > header_.size() && row.back().empty()) row.pop_back();
    std::size_t column_count = header_.size();
    while (column_count > 1 && header_[column_count - 1].empty() &&
           (column_count > row.size() || row[column_count - 1].empty()))
      --column_count;
    if (row.size() > header_.size() || row.size() < column_count) reject_cell_count(location, row.size());
    Fields fields;
    for (std::size_t i = 0; i < column_count; ++i) fields.push_back({header_[i], std::move(row[i])});
    return fields;
  }

  [[noreturn]] void reject_cell_count(const std::string& location, std::size_t cell_count) const {
    fail("{} has {} cells, but the header has {}: {}; a cell with a delimiter or a line break in it must be in quotes",
         location, cell_count, header_.size(), format_field_names(to_fields(header_)));
  }

  LineReader& reader_;
  std::optional<Quoting> quoting_;
  std::set<std::string> header_names_;
  char delimiter_ = ',';
  std::shared_ptr<RowParser> parser_;
  Cells header_;
  std::size_t header_line_ = 0;
  std::size_t title_row_count_ = 0;
  bool is_header_quoted_ = false;
  bool has_row_names_ = false;
  std::size_t first_row_cell_count_ = 0;
  std::string first_row_location_;
};

}  // namespace

RecordReader open_table_records(LineReader& reader, const std::vector<std::string>& required_columns,
                                char default_delimiter, const CorpusOptions& options) {
  return TableReader(reader, required_columns, default_delimiter, options);
}

bool looks_like_table(std::string_view sample) {
  constexpr std::size_t kMaxSniffedBytes = 1 << 14;
  const auto lines = split_complete_lines(sample.substr(0, kMaxSniffedBytes), sample.size() < kMaxSniffedBytes);
  // Prose has a space after each comma, and a header does not.
  const auto is_column_name = [](const std::string& cell) {
    return !cell.empty() && cell.size() <= 32 && std::isalpha(static_cast<unsigned char>(cell[0])) != 0 &&
           std::ranges::count(cell, ' ') <= 2 && cell.find_first_of(",;!?") == std::string::npos &&
           !cell.ends_with('.');
  };
  return std::ranges::any_of(std::string_view(",\t;"), [&](char delimiter) {
    RowParser parser(delimiter, delimiter != '\t' || sample.starts_with('"'));
    std::vector<Cells> rows;
    for (const std::string_view line : lines) {
      if (auto row = parser.parse_line(line); row && !is_blank(*row)) rows.push_back(std::move(*row));
    }
    if (rows.size() < 2 || rows[0].size() < 2) return false;
    const auto names = std::span(rows[0]).subspan(rows[0][0].empty() && delimiter != '\t' ? 1 : 0);
    return std::ranges::all_of(names, is_column_name) &&
           std::ranges::all_of(rows, [&](const Cells& row) { return row.size() == rows[0].size(); });
  });
}

}  // namespace gpt2
