#include "gpt2/corpus.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "dataset/fields.hpp"
#include "dataset/grouping.hpp"
#include "io/hash.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxPassthroughColumns = 4096;

void check_option_combinations(const CorpusOptions& options) {
  if (options.prefix && options.prefix_field) fail<UsageError>("prefix and prefix_field are mutually exclusive");
  if (options.answer_type && !options.answer) fail<UsageError>("answer_type requires answer");
  if (!options.choices.empty() && (options.field || !options.group.empty()))
    fail<UsageError>("choices cannot be combined with field or group");
  if (options.reads_prompt_pairs &&
      (options.prefix || options.prefix_field || !options.group.empty() || !options.choices.empty()))
    fail<UsageError>("experiment records cannot be combined with prefix, group or choices");
}

template <class Item>
Corpus::ItemReader<Item> create_vector_reader(std::vector<Item> items) {
  return [items = std::move(items)](std::size_t index) {
    return index < items.size() ? std::optional(items[index]) : std::nullopt;
  };
}

Corpus create_memory_corpus(InputFormat format, CorpusOptions options) {
  if (std::exchange(options.format, format) != InputFormat::automatic)
    fail<UsageError>("an input format (lines, jsonl or table) applies only to a file or a string");
  return Corpus::from_text("", std::move(options), "the input");
}

}  // namespace

/// The pipeline from the input to documents: records, then groups, then this shard's groups, then documents.
class Corpus::Reader {
 public:
  Reader(LineReader line_reader, const std::optional<FileName>& file_name, CorpusOptions corpus_options)
      : lines(std::move(line_reader)), options(std::move(corpus_options)), file_name_(file_name) {
    check_option_combinations(options);
    options.format = resolve_input_format(lines, file_name, options);
    reset();
  }

  void reset() {
    hash = Hash();
    hash.add(options.field.value_or(""));
    document_count_ = max_line_ = 0;
    lookahead.reset();
    records_ = nullptr;
    grouper_.reset();
    answers_ = {};
  }

  std::optional<Record> read_record() {
    if (lookahead) return std::exchange(lookahead, std::nullopt);
    if (!records_) records_ = open_records();
    std::optional<Record> record = records_();
    if (record && has_fields(options.format))
      run_at_line(record->line, [&] { add_nested_fields(record->fields, options); });
    return record;
  }

  /// Returns the records of this shard's next document: one, a group's rows, or none at the end of the input.
  std::vector<Record> read_document_records() {
    while (true) {
      std::vector<Record> records;
      if (!options.group.empty()) {
        records = read_group();
      } else if (std::optional<Record> record = read_record()) {
        records.push_back(std::move(*record));
      }
      if (records.empty() && document_count_ == 0) fail("{} contains no documents", lines.name());
      const std::size_t index = document_count_++;
      if (records.empty() || !options.shard) return records;
      // Each shard hashes the whole input, so that a merge can check that they all read the same one.
      for (const Record& record : records) {
        hash.add(record.line);
        for (const Field& field : record.fields) hash.add(field.name).add(field.value);
      }
      if (index % options.shard->count == options.shard->index) return records;
    }
  }

  std::optional<Document> read_document() {
    if (memory_documents) {
      std::optional<Document> document = memory_documents(document_count_);
      if (!document) return std::nullopt;
      document->line = ++document_count_;
      apply_constant_options(options, *document);
      return document;
    }
    std::vector<Record> records = read_document_records();
    if (records.empty()) return std::nullopt;
    Document document = convert_record(records[0]);
    if (options.group.empty()) return document;
    max_line_ = std::max(max_line_, records.back().line);
    document.is_interleaved = grouper_->starts_before(options.shard ? options.shard->count - 1 : 0, max_line_);
    document.spans.push_back({std::move(document.text), document.line, std::exchange(document.meta, std::nullopt)});
    for (Record& record : std::span(records).subspan(1)) {
      Document row = convert_record(record);
      if (!row.prefix.empty() && row.prefix != document.prefix)
        fail("{} has a prefix that differs from that of its group's first row", lines.format_location(row.line));
      document.spans.push_back({std::move(row.text), row.line, std::move(row.meta)});
    }
    return document;
  }

  void warn_about_invisible_characters(const Document& document) {
    if (options.raw || !options.on_warning) return;
    const auto check_text = [&](std::string_view text, std::size_t line) {
      for (const std::string_view description : find_invisible_characters(text)) {
        if (!logged_warnings_.insert(description).second) continue;
        const std::string subject = fmt::format("{} {} (first occurrence)", memory_documents ? "text" : "line", line);
        const bool is_batch = options.format != InputFormat::automatic;
        options.on_warning(
            fmt::format("{} {}, which changes its tokens", is_batch ? subject : "the text", description));
      }
    };
    check_text(std::string_view(document.prefix).substr(0, document.prefix.find_last_not_of(' ') + 1), document.line);
    check_text(document.text, document.line);
    for (const std::string& choice : document.choices) check_text(choice, document.line);
    for (const TextSpan& span : document.spans) check_text(span.text, span.line);
  }

  [[nodiscard]] std::string format_location(std::size_t line) const {
    return memory_documents ? fmt::format("text {}", line) : lines.format_location(line);
  }

  /// Calls `action`, and prepends the location of `line` to the message of any Error that it throws.
  template <class Action>
  auto run_at_line(std::size_t line, const Action& action) const -> decltype(action()) try {
    return action();
  } catch (const MissingFieldError& error) {
    throw MissingFieldError(fmt::format("{}: {}", format_location(line), error.what()), error.name);
  } catch (const Error& error) {
    fail("{}: {}", format_location(line), error.what());
  }

  LineReader lines;
  CorpusOptions options;
  Hash hash;
  std::optional<Record> lookahead;  // A record that schema inference read from a pipe.
  ItemReader<Document> memory_documents;
  ItemReader<Fields> memory_records;
  bool can_rewind = lines.can_rewind();

 private:
  RecordReader open_records() {
    if (memory_records) {
      return [this, line = std::size_t{0}]() mutable {
        std::optional<Fields> fields = memory_records(line);
        return fields ? std::optional(Record{++line, std::move(*fields)}) : std::nullopt;
      };
    }
    const FileFormat extension = file_name_ ? file_name_->format : FileFormat::text;
    if (options.format == InputFormat::automatic)
      return open_whole_text(lines, file_name_ && !options.raw, !file_name_);
    if (options.format == InputFormat::lines) return open_text_lines(lines, options.raw);
    if (options.format == InputFormat::records) return open_json_records(lines, extension != FileFormat::json);
    const auto open_table = [&](const std::vector<std::string>& columns) {
      RecordReader records = open_table_records(lines, columns, extension == FileFormat::tsv ? '\t' : ',', options);
      options.on_notice = nullptr;  // A second pass does not repeat the notices.
      return records;
    };
    if (!options.reads_prompt_pairs || options.field) return open_table(get_required_fields(options));
    try {
      return open_table({"clean"});
    } catch (const MissingFieldError&) {
      return open_table({"text"});
    }
  }

  std::vector<Record> read_group() {
    if (grouper_) return grouper_->read_group();
    const auto get_key = [this](const Record& record) {
      return run_at_line(record.line, [&] { return compute_group_key(record, options); });
    };
    grouper_.emplace([this] { return read_record(); }, get_key, lines.name());
    if (can_rewind) {
      grouper_->count_rows();
      lines.rewind();
      records_ = nullptr;
    }
    return grouper_->read_group();
  }

  Document convert_record(Record& record) {
    return run_at_line(record.line, [&] {
      if (has_fields(options.format)) return parse_document(std::move(record), options, answers_);
      Document document{std::move(record.fields[0].value), record.line};
      apply_constant_options(options, document);
      return document;
    });
  }

  std::optional<FileName> file_name_;
  RecordReader records_;
  std::optional<RowGrouper> grouper_;
  AnswerResolver answers_;
  std::size_t document_count_ = 0;  // The number of documents read, in all shards.
  std::size_t max_line_ = 0;        // The highest input line in this shard's groups so far.
  std::set<std::string_view> logged_warnings_;
};

Corpus::Corpus(const Path& path, CorpusOptions options) {
  LineReader lines(path == "-" ? File::duplicate(STDIN_FILENO, "stdin") : File(path, O_RDONLY), kMaxRecordBytes);
  reader_ = std::make_unique<Reader>(std::move(lines), FileName(path.string()), std::move(options));
}

Corpus Corpus::from_text(std::string text, CorpusOptions options, std::string name) {
  return Corpus(
      std::make_unique<Reader>(LineReader(std::move(text), std::move(name)), std::nullopt, std::move(options)));
}

Corpus Corpus::from_document(Document document, CorpusOptions options) {
  Corpus corpus = from_documents({std::move(document)}, std::move(options));
  corpus.reader_->options.format = InputFormat::automatic;
  return corpus;
}

Corpus Corpus::from_documents(std::vector<Document> documents, CorpusOptions options) {
  return from_document_stream(create_vector_reader(std::move(documents)), true, std::move(options));
}

Corpus Corpus::from_document_stream(ItemReader<Document> read, bool can_rewind, CorpusOptions options) {
  if (selects_fields(options) || options.shard) fail<UsageError>("field and shard options require a file or records");
  Corpus corpus = create_memory_corpus(InputFormat::lines, std::move(options));
  corpus.reader_->memory_documents = std::move(read);
  corpus.reader_->can_rewind = can_rewind;
  return corpus;
}

Corpus Corpus::from_records(std::vector<Fields> records, CorpusOptions options) {
  return from_record_stream(create_vector_reader(std::move(records)), true, std::move(options));
}

Corpus Corpus::from_record_stream(ItemReader<Fields> read, bool can_rewind, CorpusOptions options) {
  Corpus corpus = create_memory_corpus(InputFormat::records, std::move(options));
  corpus.reader_->memory_records = std::move(read);
  corpus.reader_->can_rewind = can_rewind;
  return corpus;
}

Corpus::Corpus(std::unique_ptr<Reader> reader) : reader_(std::move(reader)) {}
Corpus::Corpus(Corpus&&) noexcept = default;
Corpus::~Corpus() = default;

std::optional<Document> Corpus::read_document() {
  std::optional<Document> document = reader_->read_document();
  if (document) reader_->warn_about_invisible_characters(*document);
  return document;
}

std::optional<PromptPair> Corpus::read_prompt_pair() {
  if (!has_fields(reader_->options.format)) {
    std::optional<Document> document = read_document();
    return document ? std::optional(PromptPair{std::move(*document)}) : std::nullopt;
  }
  std::vector<Record> records = reader_->read_document_records();
  if (records.empty()) return std::nullopt;
  PromptPair pair =
      reader_->run_at_line(records[0].line, [&] { return parse_prompt_pair(std::move(records[0]), reader_->options); });
  reader_->warn_about_invisible_characters(pair.clean);
  return pair;
}

Corpus::Schema Corpus::infer_schema() {
  const CorpusOptions& options = reader_->options;
  Schema schema{{}, options.choices.size()};
  if (!has_fields(options.format)) return schema;
  const bool reads_all = can_rewind() && (options.format == InputFormat::records || options.choices.size() == 1);
  bool is_first = true;
  std::set<std::string> known_names;
  AnswerResolver answers;
  try {
    do {
      std::optional<Record> record = reader_->read_record();
      if (!record) break;
      if (!can_rewind()) reader_->lookahead = record;
      const Document document = parse_document(std::move(*record), options, answers);
      schema.max_choice_count = std::max(schema.max_choice_count, document.choices.size());
      for (const Field& field : *document.meta) {
        if (known_names.insert(field.name).second || is_first) schema.passthrough_columns.push_back(field.name);
      }
      is_first = false;
    } while (reads_all && schema.passthrough_columns.size() <= kMaxPassthroughColumns);
  } catch (const Error&) {
    // A file's invalid record is reported when it is read again, so that the results before it are written.
    if (!can_rewind()) throw;
  }
  if (schema.passthrough_columns.size() > kMaxPassthroughColumns)
    fail("{} has more than the limit of {} columns", reader_->lines.name(), kMaxPassthroughColumns);
  if (can_rewind()) rewind();
  return schema;
}

void Corpus::rewind() {
  reader_->lines.rewind();
  reader_->reset();
}

bool Corpus::is_ready() { return !is_batch() || reader_->lines.is_ready(); }
bool Corpus::is_batch() const { return reader_->options.format != InputFormat::automatic; }
bool Corpus::can_rewind() const { return reader_->can_rewind; }
double Corpus::get_progress() const { return reader_->lines.get_progress(); }
std::string Corpus::checksum() const { return reader_->hash.to_hex(); }
const std::optional<Shard>& Corpus::shard() const { return reader_->options.shard; }
std::string Corpus::format_location(std::size_t line) const { return reader_->format_location(line); }

void Corpus::run_with_location(std::size_t line, const std::function<void()>& action) const {
  is_batch() ? reader_->run_at_line(line, action) : action();
}

EncodedDocumentReader encode_corpus(Corpus& corpus, const Tokenizer& tokenizer, const TextOptions& options) {
  return [&corpus, &tokenizer, options] {
    std::optional<Document> document = corpus.read_document();
    return document ? std::optional(encode(tokenizer, std::move(*document), options)) : std::nullopt;
  };
}

Shard Shard::parse(std::string_view text) {
  const auto parts = split(text, '/');
  const auto index = parse_number<std::size_t>(parts.front());
  const std::size_t count = parse_number<std::size_t>(parts.back()).value_or(0);
  if (parts.size() != 2 || !index || count == 0 || *index > count)
    fail<UsageError>("shard must be K/N with K from 0 to N-1 (or 1 to N), got '{}'", text);
  return {*index % count, count};
}

Tokens parse_ids(std::string_view text) {
  constexpr std::string_view kSeparators = ", \t\r\n[]";
  Tokens ids;
  for (std::size_t offset = text.find_first_not_of(kSeparators); offset < text.size();
       offset = text.find_first_not_of(kSeparators, offset)) {
    const std::string_view item = text.substr(offset, text.find_first_of(kSeparators, offset) - offset);
    const auto id = parse_number<Token>(item);
    if (!id || *id < 0)
      fail<UsageError>("'{}' is not a token id; expected non-negative integers such as 464,3290", item.substr(0, 40));
    ids.push_back(*id);
    offset += item.size();
  }
  return ids;
}

}  // namespace gpt2
