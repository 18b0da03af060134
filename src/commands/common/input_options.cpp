#include "commands/common/input_options.hpp"

#include "io/file_format.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

/// True for one word with a data file's extension, and for the path of an existing file. A bare word such as "build"
/// that is read as one document is text, even if a file has that name.
bool is_file_name(const std::string& text, InputFormat format) {
  if (FileName(text).has_known_extension && text.find_first_of(" \n") == std::string::npos) return true;
  std::error_code ignored;
  return (format != InputFormat::automatic || text.find_first_of("./") != std::string::npos) &&
         std::filesystem::is_regular_file(text, ignored);
}

}  // namespace

void InputOptions::declare_source(OptionSet& options) {
  options.begin_group("Input (default: stdin)");
  options.add_input("text", source, OptionType::input, "The input text",
                    {.is_positional = true, .is_in_resume_key = false});
  options.add_input("file", source, OptionType::path, "An input file, which may be gzipped; - is stdin",
                    {.alternative_name = "f", .is_in_resume_key = false});
  options.add_input("ids", source, OptionType::token_ids, "Token ids instead of text, such as 464,3290");
}

void InputOptions::declare_format(OptionSet& options) {
  options.add_flag("lines", corpus.format, InputFormat::lines, "One document per non-empty line");
  options.add_flag("jsonl", corpus.format, InputFormat::records,
                   "One document per JSON record (implied by x.jsonl and x.json)");
  options.add_flag("table", corpus.format, InputFormat::table,
                   "One document per CSV or TSV row (implied by x.csv and x.tsv)");
  options.add("field", corpus.field, "The field or column that holds the input",
              {.metavar = "NAME", .default_text = corpus.default_field});
  options.add("quoting", corpus.quoting, "Whether quotes in a table enclose cells",
              {.default_text = "csv; inferred for TSV"});
  options.add("raw", corpus.raw, "Read the input as plain text, keeping its byte-order mark, CRLF and final newline");
}

void InputOptions::declare_tokenization(OptionSet& options) {
  options.add_flag("bos", text.bos, BosPolicy::always, "Prepend the BOS token");
  options.add_flag("no-special", text.special, SpecialTokens::plain, "Tokenize <|endoftext|> as plain text");
}

void InputOptions::declare_options(OptionSet& options, bool is_shardable) {
  declare_source(options);
  declare_format(options);
  declare_tokenization(options);
  if (is_shardable) declare_shard(options);
}

void InputOptions::declare_grouping(OptionSet& options) {
  options.add("group", corpus.group, "Rows that agree in these columns are the words of one document", kFieldList);
  options.add("join", text.join, "The separator between the parts of a document, such as a group's rows",
              {.default_text = "a space, where a detokenizer would put one", .has_escapes = true});
}

void InputOptions::declare_shard(OptionSet& options) {
  options.add_custom("shard", OptionType::text, "Process every Nth document; K is from 0 to N-1, or from 1 to N",
                     [this](const OptionValue& value) { corpus.shard = Shard::parse(std::get<std::string>(value)); },
                     {.metavar = "K/N"});
}

void InputOptions::validate_options(const OptionSet& options) const {
  options.exclude("file", {"text", "ids"});
  options.exclude("ids", {"text", "lines", "jsonl", "table"});
  options.exclude("lines", {"jsonl", "table"});
  options.exclude("jsonl", {"table"});
  const auto* literal = std::get_if<std::string>(&source);
  if (literal != nullptr && options.is_set("text") && !corpus.raw && is_file_name(*literal, corpus.format)) {
    fail<UsageError>("the text '{}' looks like a file name; use {} to read the file, or {} to process the name itself",
                     *literal, options.spell("file"), options.spell("raw"));
  }
}

Corpus InputOptions::open(FrontEnd& front_end) {
  return open_corpus(has_source() ? std::move(source) : front_end.get_default_input(), corpus, front_end);
}

Corpus open_corpus(InputSource source, CorpusOptions options, FrontEnd& front_end) {
  options.on_notice = [&front_end](const std::string& message) { front_end.log(LogLevel::info, message); };
  options.on_warning = [&front_end](const std::string& message) { front_end.log(LogLevel::warning, message); };
  if (auto* text = std::get_if<std::string>(&source)) return Corpus::from_text(std::move(*text), std::move(options));
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) return {*path, std::move(options)};
  if (auto* document = std::get_if<Document>(&source))
    return Corpus::from_document(std::move(*document), std::move(options));
  if (auto* batch = std::get_if<std::vector<Document>>(&source))
    return Corpus::from_documents(std::move(*batch), std::move(options));
  if (const auto* open_records = std::get_if<OpenRecords>(&source)) return (*open_records)(options);
  fail<UsageError>("no input; specify a text, a file or token ids");
}

void declare_sliding_window_options(OptionSet& options, SlidingWindow& windows) {
  options.begin_group("Sliding window");
  options.add("window", windows.window, "Tokens per window",
              {.default_text = "the context length", .min = 1, .max = kMaxCount});
  options.add("stride", windows.stride, "Tokens between the starts of two windows",
              {.default_text = "half a window", .min = 1, .max = kMaxCount});
}

}  // namespace gpt2::commands
