#pragma once

#include <filesystem>
#include <functional>

#include "gpt2/document.hpp"

namespace gpt2 {

/// A record or a table lacks the required field `name`. The message lists the available fields.
class MissingFieldError : public Error {
 public:
  MissingFieldError(const std::string& message, std::string field_name) : Error(message), name(std::move(field_name)) {}

  std::string name;
};

/// The input is read as plain text, but it is a table or JSON, or the options select fields.
class NotPlainTextError : public UsageError {
 public:
  using UsageError::UsageError;
};

/// How an input is split into documents.
enum class InputFormat {
  automatic,  ///< The file extension selects the format. Plain text is one document.
  lines,      ///< One document per line that is not blank.
  records,    ///< One document per JSON object, in JSON Lines or in an array.
  table,      ///< One document per row of CSV or TSV with a header.
};

/// What a numeric answer label means: a zero-based index, a one-based index, or the text of a choice.
enum class AnswerType { index, index1, text };
constexpr auto get_enum_names(AnswerType /*any*/) { return make_enum_names("index", "index1", "text"); }

/// Whether double quotes in a table enclose cells as in CSV, or are ordinary characters.
enum class Quoting { csv, none };
constexpr auto get_enum_names(Quoting /*any*/) { return make_enum_names("csv", "none"); }

/// Every `count`th document, starting at `index`.
struct Shard {
  std::size_t index = 0;
  std::size_t count = 1;

  /// Parses "K/N". K is from 0 to N - 1 or from 1 to N, since shard N is shard 0.
  static Shard parse(std::string_view text);
  [[nodiscard]] std::string to_string() const { return std::to_string(index) + "/" + std::to_string(count); }
};

/// Field and column names are case-insensitive, unless two of them differ only in case.
struct CorpusOptions {
  InputFormat format = InputFormat::automatic;
  /// Read plain text and keep every byte. Otherwise a byte-order mark and the final newline are dropped, CRLF becomes
  /// LF, and a table or JSON is never taken for plain text.
  bool raw = false;
  bool lines_by_default = false;  ///< Whether plain text has a document per line even with `automatic`.
  std::optional<Shard> shard{};

  std::optional<std::string> field{};  ///< The field with the text, or with a JSON list of token ids.
  std::string default_field = "text";
  std::optional<std::string> prefix{};  ///< A prefix for every document.
  std::optional<std::string> prefix_field{};
  std::vector<std::string> group{};     ///< Rows with equal values in these fields are one document's spans.
  std::vector<std::string> choices{};   ///< The fields with one choice each, or one field with a list of choices.
  std::optional<std::string> answer{};  ///< A field name, or one label for all questions.
  std::optional<AnswerType> answer_type{};
  std::optional<Quoting> quoting{};
  std::optional<std::string> positions_field{};  ///< The field with the positions that interventions apply to.
  /// Whether records are prompt pairs: `clean` (or `text`), and optionally `corrupt`, `target` and `versus`.
  bool reads_prompt_pairs = false;

  std::function<void(const std::string& message)> on_notice{};  ///< Reports skipped title rows.
  /// Called once for each kind of invisible character that changes the tokenization. The text is not modified.
  std::function<void(const std::string& message)> on_warning{};
};

/// A streaming reader of plain text, JSON or a table, from a file (optionally gzipped), a pipe or memory.
class Corpus {
 public:
  /// Opens the file at `path`, or standard input if it is "-".
  Corpus(const std::filesystem::path& path, CorpusOptions options);
  /// Error messages call the input `name`.
  static Corpus from_text(std::string text, CorpusOptions options, std::string name = "the text");
  /// In-memory documents. `options.prefix` and `options.answer` apply to each, and line numbers start at 1.
  static Corpus from_document(Document document, CorpusOptions options);
  static Corpus from_documents(std::vector<Document> documents, CorpusOptions options);
  /// In-memory records, such as a data frame's rows. They are read like JSON Lines, with line numbers from 1.
  static Corpus from_records(std::vector<Fields> records, CorpusOptions options);
  /// These read the same on demand. `read` returns the item at `index`, or nullopt at the end. The index increases by
  /// one, and returns to 0 only if `can_rewind`.
  template <class Item>
  using ItemReader = std::function<std::optional<Item>(std::size_t index)>;
  static Corpus from_document_stream(ItemReader<Document> read, bool can_rewind, CorpusOptions options);
  static Corpus from_record_stream(ItemReader<Fields> read, bool can_rewind, CorpusOptions options);
  Corpus(Corpus&&) noexcept;
  ~Corpus();

  /// Returns this shard's next document. Throws for an invalid record, and for an input with no documents.
  std::optional<Document> read_document();
  /// Returns this shard's next pair, with CorpusOptions::reads_prompt_pairs. Plain text gives only a clean prompt.
  std::optional<PromptPair> read_prompt_pair();
  /// Whether `read_document` would return without blocking on a pipe.
  bool is_ready();

  /// Whether the input format allows more than one document.
  [[nodiscard]] bool is_batch() const;
  /// Returns a location for error messages, such as "corpus.txt, line 7".
  [[nodiscard]] std::string format_location(std::size_t line) const;
  /// Calls `action`. In a batch, it prepends the location of `line` to the message of any Error.
  void run_with_location(std::size_t line, const std::function<void()>& action) const;
  /// The fraction of the input that has been read, or a negative value if its size is unknown.
  [[nodiscard]] double get_progress() const;

  /// The input-dependent columns of a result table. JSON records may differ in their fields, so inference reads a whole
  /// file, or a pipe's first record. Call it before `read_document`.
  struct Schema {
    std::vector<std::string> passthrough_columns;  ///< The passthrough field names, in input order.
    std::size_t max_choice_count = 0;
  };
  Schema infer_schema();

  /// Whether the input can be read again, which is false for a pipe and some streams.
  [[nodiscard]] bool can_rewind() const;
  void rewind();

  [[nodiscard]] const std::optional<Shard>& shard() const;
  /// With a shard: a checksum of the input read so far, including the other shards' documents.
  [[nodiscard]] std::string checksum() const;

 private:
  class Reader;
  explicit Corpus(std::unique_ptr<Reader> reader);
  std::unique_ptr<Reader> reader_;
};

/// Lazily tokenizes the remaining documents. `corpus` and `tokenizer` must outlive the result.
EncodedDocumentReader encode_corpus(Corpus& corpus, const Tokenizer& tokenizer, const TextOptions& options = {});

/// Parses token ids such as "464,3290", "464 3290" or "[464, 3290]".
Tokens parse_ids(std::string_view text);

}  // namespace gpt2
