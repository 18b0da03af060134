#include "dataset/records.hpp"
#include "io/json_text.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Whether `sample` starts with an object's first key, optionally inside an array.
bool looks_like_json(std::string_view sample) {
  sample = trim(strip_byte_order_mark(sample));
  if (sample.starts_with('[')) sample = trim(sample.substr(1));
  if (!sample.starts_with('{')) return false;
  sample = trim(sample.substr(1));
  return sample.starts_with('"') && trim(sample.substr(find_json_string_end(sample, 0))).starts_with(':');
}

[[noreturn]] void reject_parquet(const std::string& path) {
  const auto quote_for_shell = [](const std::string& word) {
    std::string quoted = "'";
    for (const char character : word) quoted += character == '\'' ? R"('\'')" : std::string(1, character);
    return quoted + "'";
  };
  fail<UsageError>(
      "{} is a Parquet file; pass it to the Python module, or install pyarrow and convert it to JSON Lines: python3 -c "
      "'import json, sys, pyarrow.parquet as pq; sys.stdout.writelines(json.dumps(row, default=str) + chr(10) for "
      "batch in "
      "pq.ParquetFile(sys.argv[1]).iter_batches(256) for row in batch.to_pylist())' {} > {}",
      path, quote_for_shell(path), quote_for_shell(path + ".jsonl"));
}

/// A file's extension selects its format. Its contents do so only if `options` require fields.
InputFormat resolve_file_format(LineReader& reader, const FileName& name, const CorpusOptions& options) {
  const bool is_automatic = options.format == InputFormat::automatic;
  if (is_automatic && name.is_table()) return InputFormat::table;
  if (is_automatic && name.is_json()) return InputFormat::records;
  if (name.format == FileFormat::unsupported || name.format == FileFormat::npy)
    fail<UsageError>("{} has an unsupported file format; save it as CSV, JSON Lines or text", reader.name());
  const std::string_view sample = reader.peek(1 << 14, true);
  const bool is_json = name.is_json() || looks_like_json(sample);
  if (!is_json && !name.is_table() && !looks_like_table(sample)) return options.format;
  if (!is_automatic || !(selects_fields(options) || options.reads_prompt_pairs))
    fail<NotPlainTextError>("{} contains {}, which would be misread as plain text", reader.name(),
                            is_json ? "JSON" : "a table");
  return is_json ? InputFormat::records : InputFormat::table;
}

}  // namespace

bool selects_fields(const CorpusOptions& options) {
  return options.field || options.prefix_field || options.positions_field || !options.group.empty() ||
         !options.choices.empty();
}

InputFormat resolve_input_format(LineReader& reader, const std::optional<FileName>& file_name,
                                 const CorpusOptions& options) {
  if (file_name && file_name->format == FileFormat::parquet) reject_parquet(reader.name());
  InputFormat format = options.format;
  if (file_name && !has_fields(format) && !options.raw) format = resolve_file_format(reader, *file_name, options);
  if (selects_fields(options) && !has_fields(format))
    fail<NotPlainTextError>("{} is read as plain text, which has no fields", reader.name());
  if (format == InputFormat::automatic && options.lines_by_default) format = InputFormat::lines;
  if (options.shard && format == InputFormat::automatic)
    fail<UsageError>("one document cannot be split into shards; read lines or records");
  if (options.quoting && format != InputFormat::table) fail<UsageError>("quoting applies only to CSV and TSV input");
  return format;
}

}  // namespace gpt2
