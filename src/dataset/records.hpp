#pragma once

#include <functional>

#include "gpt2/corpus.hpp"
#include "io/file_format.hpp"
#include "io/line_reader.hpp"

namespace gpt2 {

constexpr std::size_t kMaxDocumentBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxRecordBytes = std::size_t{1} << 30;  // A large document's token ids are one JSON record.

/// A JSON object, a table row, or plain text as one unnamed field.
struct Record {
  std::size_t line;
  Fields fields;
};

/// Returns the next record, or nullopt at the end of the input.
using RecordReader = std::function<std::optional<Record>()>;

/// Reads the input as one record. `normalize` removes the byte-order mark, the CR of CRLF and the final newline.
RecordReader open_whole_text(LineReader& reader, bool normalize, bool allow_empty);
/// Reads one record per line that is not blank. `is_raw` keeps every byte, and skips only empty lines.
RecordReader open_text_lines(LineReader& reader, bool is_raw);
/// Reads JSON Lines, or objects in any other layout. In an array, a record's `line` is its one-based index.
RecordReader open_json_records(LineReader& reader, bool is_json_lines);
/// Reads CSV or TSV. The header is the first row with all `required_columns`. Title rows above it have fewer cells.
RecordReader open_table_records(LineReader& reader, const std::vector<std::string>& required_columns,
                                char default_delimiter, const CorpusOptions& options);

/// Returns the format in which to read the input, and throws if `options` conflict with it. `file_name` is nullopt for
/// a string.
InputFormat resolve_input_format(LineReader& reader, const std::optional<FileName>& file_name,
                                 const CorpusOptions& options);
bool looks_like_table(std::string_view sample);
bool selects_fields(const CorpusOptions& options);
inline bool has_fields(InputFormat format) { return format == InputFormat::records || format == InputFormat::table; }

/// Throws unless `text`, which is at byte `offset` of the input, is UTF-8. Error messages start with `location`.
void check_encoding(std::string_view text, std::size_t offset, const std::string& location, bool allow_nul = false);
/// Describes each kind of invisible character that changes the tokens of `text`, such as "has a no-break space".
std::vector<std::string_view> find_invisible_characters(std::string_view text);

/// Returns the index of the field `name`. Without an exact match, it ignores case and surrounding whitespace.
std::optional<std::size_t> find_field(const Fields& fields, std::string_view name);
std::string format_field_names(const Fields& fields);
/// Returns the members of a valid JSON object, or the unnamed items of a valid JSON array, with their spelling.
Fields split_json_container(std::string_view json);

}  // namespace gpt2
