#include "fuzz.hpp"
#include "gpt2/corpus.hpp"

namespace gpt2 {
namespace {

CorpusOptions create_options(char format, char mode) {
  CorpusOptions options;
  if (format == 't') options.format = InputFormat::table;
  if (format == 'j') options.format = InputFormat::records;
  if (format == 'l') options.format = InputFormat::lines;
  options.raw = mode == 'r';
  options.reads_prompt_pairs = mode == 'e';
  if (mode == 'g') options.group = {"story"};
  if (mode == 's') options.shard = Shard{1, 2};
  if (mode == 'c' || mode == 'p') options.prefix_field = "prefix";
  if (mode == 'p') options.positions_field = "at";
  if (mode == 'c') {
    options.choices = format == 'j' ? std::vector<std::string>{"choices"} : std::vector<std::string>{"a", "b"};
    options.answer = "answer";
  }
  return options;
}

std::vector<std::string> read_texts(Corpus& corpus, bool reads_prompt_pairs) {
  std::vector<std::string> texts;
  if (reads_prompt_pairs) {
    while (const auto record = corpus.read_prompt_pair()) texts.push_back(record->clean.text);
    return texts;
  }
  std::size_t line = 0;
  while (const auto document = corpus.read_document()) {
    require(document->line >= line);
    line = document->line;
    texts.push_back(document->text);
  }
  return texts;
}

}  // namespace

/// The first two bytes select the format and the options, and the rest is the file. A second pass must give the same
/// texts.
void fuzz(std::string_view input) {
  if (input.size() < 2) return;
  const CorpusOptions options = create_options(input[0], input[1]);
  Corpus corpus = Corpus::from_text(std::string(input.substr(2)), options);
  corpus.infer_schema();
  const std::vector<std::string> texts = read_texts(corpus, options.reads_prompt_pairs);
  corpus.rewind();
  require(read_texts(corpus, options.reads_prompt_pairs) == texts);
}

}  // namespace gpt2
