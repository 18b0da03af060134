// The rules for headers, quoting, answer labels and nested fields, and the in-memory sources.

#include "gpt2/corpus.hpp"

#include "support/catch.hpp"

namespace gpt2::test {
namespace {

using Strings = std::vector<std::string>;
using Indices = std::vector<std::size_t>;

std::vector<Document> read_documents(Corpus corpus) {
  std::vector<Document> documents;
  while (auto document = corpus.read_document()) documents.push_back(std::move(*document));
  return documents;
}

/// Reads `input` as JSON Lines if it starts with a brace, and otherwise as a table.
std::vector<Document> read_documents(std::string input, CorpusOptions options) {
  options.format = input.starts_with('{') ? InputFormat::records : InputFormat::table;
  return read_documents(Corpus::from_text(std::move(input), std::move(options)));
}

Strings read_texts(const std::string& input, const CorpusOptions& options = {}) {
  Strings texts;
  for (const Document& document : read_documents(input, options)) texts.push_back(document.text);
  return texts;
}

Indices read_answers(const std::string& input, const Strings& choices, std::optional<AnswerType> type = {}) {
  Indices answers;
  for (const Document& document : read_documents(input, {.choices = choices, .answer = "label", .answer_type = type}))
    answers.push_back(document.answer.value_or(SIZE_MAX));
  return answers;
}

Strings read_choices(const std::string& input, const Strings& fields) {
  return read_documents(input, {.choices = fields}).at(0).choices;
}

}  // namespace

TEST_CASE("a data cell that equals the column name is not a header", "[dataset]") {
  CHECK_FAILS(read_texts("sentence,type\nA dog barked.,text\nA cat slept.,image\n"),
              "no column 'text'; its columns are 'sentence', 'type'");
  CHECK_FAILS(read_texts("word\nThe\ntext\nends\n"), "no column 'text'; its columns are 'word'");
  CHECK_FAILS(read_texts(",type\n0,image\n1,text\n2,image\n"), "no column 'text'");
  CHECK(read_texts("My items\n\nid,text\n1,text\n2,Go\n") == Strings{"text", "Go"});
}

TEST_CASE("concatenated tables must repeat the header in the same order", "[dataset]") {
  CHECK(read_texts("id,text\n1,Hello\nID,Text\n2,Bye\n") == Strings{"Hello", "Bye"});
  CHECK_FAILS(read_texts("id,text\n1,Hello\ntext,id\nBye,2\n"), "line 3 repeats the header");
}

TEST_CASE("R's row names are skipped, or rejected where they are ambiguous", "[dataset]") {
  const std::string table = "\"text\"\t\"n\"\n\"a\"\t\"Hello\"\t3\n\"b\"\t\"Bye\"\t4\n";
  CHECK(read_texts(table) == Strings{"Hello", "Bye"});
  CHECK(read_texts(table + table) == Strings{"Hello", "Bye", "Hello", "Bye"});
  CHECK(read_texts("\"text\"\t\"note\"\n\"a\"\t\"Hello\"\t\"\"\n") == Strings{"Hello"});
  for (const char* ambiguous :
       {"text\tnote\n1\tHello\t\n", "text\tnote\na\tHello\t\n", "text\tn\n1\tHello\t3\n", "id,text,note\n1,17,Hello,\n",
        "text,note\na,Hello,\nb,Bye,\n", "text;note\n007;Hello;\n", "\"id\",\"text\"\n1,Yes, so\n"})
    CHECK_FAILS(read_texts(ambiguous), "R's row names");
}

TEST_CASE("TSV quoting is the only one that can have produced the file, or an error", "[dataset]") {
  const std::string table = "n\ttext\n1\tsaid\n2\t\"Yes,\"\n";
  CHECK_FAILS(read_texts(table), "line 3 has a cell in quotes");
  CHECK(read_texts(table, {.quoting = Quoting::none}) == Strings{"said", "\"Yes,\""});
  CHECK(read_texts(table, {.quoting = Quoting::csv}) == Strings{"said", "Yes,"});
  CHECK(read_texts(table + "3\t\"No\n") == Strings{"said", "\"Yes,\"", "\"No"});
  CHECK(read_texts(table + "3\t\"\"\"No\"\n") == Strings{"said", "Yes,", "\"No"});
  CHECK_FAILS(read_texts(table + "\t\t\n3\tNo\t\n"), "--quoting none");
}

TEST_CASE("CRLF inside a quoted cell is kept", "[dataset]") {
  const Document document = read_documents("text,note\r\n\"a\r\nb\",\"c\r\n\r\nd\"\r\n", {}).at(0);
  CHECK(document.text == "a\r\nb");
  CHECK(document.meta.value_or(Fields()).at(0).value == "c\r\n\r\nd");
}

TEST_CASE("an answer label resolves to one choice", "[dataset]") {
  CHECK(read_answers("option1,option2,label\nx,y,1\nx,y,2.0\n", {"option1", "option2"}) == Indices{0, 1});
  CHECK(read_answers("option1,option2,label\nx,y,1\n", {"option2", "option1"}) == Indices{1});
  CHECK(read_answers("ending0,ending1,label\nx,y,0\nx,y,1\n", {"ending0", "ending1"}) == Indices{0, 1});
  CHECK(read_answers("a,b,label\nx,y,B\nx,y,a\nx,y,y\n", {"a", "b"}) == Indices{1, 0, 1});
  CHECK(read_answers("a,b,label\n0,1,1\n", {"a", "b"}) == Indices{1});

  const std::string numeric = "a,b,c,label\n2,3,4,2\n";
  CHECK(read_answers(numeric, {"a", "b", "c"}, AnswerType::text) == Indices{0});
  CHECK(read_answers(numeric, {"a", "b", "c"}, AnswerType::index1) == Indices{1});
  CHECK(read_answers(numeric, {"a", "b", "c"}, AnswerType::index) == Indices{2});
  CHECK(read_answers("a,b,label\nx,y,A\nx,y,2\n", {"a", "b"}, AnswerType::index1) == Indices{0, 1});
}

TEST_CASE("an ambiguous answer label is an error that names --answer-type", "[dataset]") {
  for (const char* rows : {"1,0,0\n", "x,y,2\n", "7,8,7\n", "x,y,-1\n", "x,y,A\nx,y,1\n"})
    CHECK_FAILS(read_answers(std::string("a,b,label\n") + rows, {"a", "b"}), "--answer-type");
  CHECK_FAILS(read_answers("A,B,label\nx,y,A\nx,y,1\n", {"A", "B"}), "mixes letters and numbers");
  // Both labels would select sol1.
  const std::string zero_based = "sol1,sol2,label\nx,y,0\nx,y,1\n";
  CHECK_FAILS(read_answers(zero_based, {"sol1", "sol2"}), "--answer-type");
  CHECK(read_answers(zero_based, {"sol1", "sol2"}, AnswerType::index) == Indices{0, 1});
  CHECK_FAILS(read_answers(zero_based, {"sol1", "sol2"}, AnswerType::index1), "(1-based)");
}

TEST_CASE("a null or empty last choice is absent", "[dataset]") {
  for (const std::string last : {"null", "NaN", "\"\""}) {
    CHECK(read_choices(R"({"a": "x", "b": 1.50, "c": )" + last + "}", {"a", "b", "c"}) == Strings{"x", "1.50"});
    CHECK(read_choices(R"({"c": ["x", 1.50, )" + last + "]}", {"c"}) == Strings{"x", "1.50"});
  }
}

TEST_CASE("a dotted field name selects nested JSON", "[dataset]") {
  const std::string record = R"({"c": {"text": ["x", "y"]}, "q": {"list": [{"text": "\"x"}, {"text": "y"}]}})";
  CHECK(read_choices(record, {"c.text"}) == Strings{"x", "y"});
  CHECK(read_choices(record, {"c.text.1", "c.text.0", "c.text.2"}) == Strings{"y", "x"});
  CHECK(read_choices(record, {"q.list.text"}) == Strings{"\"x", "y"});
  CHECK_FAILS(read_choices(record, {"c.label"}), "has no key 'label'; its keys are 'text'");
  CHECK(read_texts(R"({"a": {"b": "nested"}, "a.b": "literal"})", {.field = "a.b"}) == Strings{"literal"});
}

TEST_CASE("a line or a record above the document size limit is rejected", "[dataset]") {
  const std::string text((std::size_t{256} << 20) + 1, 'x');
  CHECK_FAILS(Corpus::from_text(text, {.format = InputFormat::lines}).read_document(), "limit of 256 MiB");
  std::vector<Fields> records(1);
  records[0].push_back({"text", text});
  CHECK_FAILS(Corpus::from_records(std::move(records), {}).read_document(), "limit of 256 MiB");
}

TEST_CASE("in-memory documents apply or reject each option", "[dataset]") {
  const Document question = {.prefix = "Why", .choices = {"so", "no"}};
  const auto read_question = [&](const CorpusOptions& options) {
    return read_documents(Corpus::from_document(question, options)).at(0);
  };
  CHECK(read_question({.answer = "no"}).answer == 1);
  CHECK(read_question({.answer = "1", .answer_type = AnswerType::index1}).answer == 0);
  CHECK(read_documents(Corpus::from_document({"Go"}, {.prefix = "So"})).at(0).prefix == "So");
  CHECK_FAILS(read_question({.prefix = "So"}), "is set twice");
  CHECK_FAILS(read_question({.format = InputFormat::table}), "applies only to a file or a string");
  CHECK_FAILS(read_question({.quoting = Quoting::csv}), "quoting applies only");
  CHECK_FAILS(read_question({.answer_type = AnswerType::text}), "answer_type requires answer");
  CHECK_FAILS(read_question({.field = "text"}), "field and shard options");
  CHECK_FAILS(read_question({.shard = Shard{0, 2}}), "field and shard options");
  CHECK_FAILS(Corpus::from_document({"Go"}, {.answer = "0"}).read_document(), "answer requires choices");
}

TEST_CASE("in-memory records are grouped and sharded like a file's", "[dataset]") {
  std::vector<Fields> records;
  for (const char* story : {"a", "b", "a", "b", "c", "d", "c", "d"})
    records.push_back({{"story", story}, {"text", "Go"}});
  const auto documents = read_documents(Corpus::from_records(records, {.group = {"story"}}));
  REQUIRE(documents.size() == 4);
  CHECK(documents[1].spans.at(1).line == 4);
  CHECK((documents[0].is_interleaved && !documents[1].is_interleaved));

  // Within this shard no groups overlap, so its results need no buffering.
  const auto shard = read_documents(Corpus::from_records(records, {.shard = Shard{0, 2}, .group = {"story"}}));
  REQUIRE(shard.size() == 2);
  CHECK(shard[1].line == 5);
  CHECK((!shard[0].is_interleaved && !shard[1].is_interleaved));
}

}  // namespace gpt2::test
