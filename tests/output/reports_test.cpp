#include "gpt2/report.hpp"
#include "output/dump_writers.hpp"
#include "output/table_writer.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

struct ReportFixture {
  [[nodiscard]] Report tokenize(const Document& document, const std::optional<Corpus::Schema>& shape = {}) const {
    return Reporter({}, tokenizer, shape).report_tokens(encode(tokenizer, document));
  }

  TinyModel model;
  Tokenizer tokenizer{model.path()};
  Engine engine{Model(model.path()), {1}};
  Reporter reporter{{}, tokenizer};
};

std::string write_tsv(const Table& table) { return TableWriter(TableWriter::Style::tsv).write(table); }

/// Checks that the chunks of `table` add up to the whole table, and returns the largest row count of a chunk.
std::size_t check_chunks(const LazyTable& table) {
  TableWriter writer(TableWriter::Style::tsv);
  std::string text;
  std::size_t max_row_count = 0;
  table.for_each_chunk([&](const Table& chunk) {
    text += writer.write(chunk);
    max_row_count = std::max(max_row_count, chunk.rows.size());
  });
  CHECK((text == write_tsv(table())));
  return max_row_count;
}

}  // namespace

TEST_CASE_METHOD(ReportFixture, "a long document's table arrives in chunks of bounded size", "[output]") {
  CHECK(check_chunks(tokenize({std::string(30'000, 'x')}).table) < 20'000);
  CHECK(check_chunks(tokenize({""}).table) == 0);

  const Document document{.text = std::string(12, 'x'), .meta = Fields{{"note", std::string(500'000, 'n')}}};
  CHECK(check_chunks(tokenize(document).table) < 12);
  const ScoredText scored = score(engine, tokenizer, encode(tokenizer, document));
  CHECK(check_chunks(reporter.report_scores(scored, Reporter::Granularity::token).table) < 12);
  CHECK(check_chunks(reporter.report_activations(activations(engine, tokenizer, document)).table) < 12);
}

TEST_CASE_METHOD(ReportFixture, "passthrough fields go to the columns of their names", "[output]") {
  const Corpus::Schema shape{{"a", "b", "a", "c"}};
  const auto write_fields = [&](const Fields& fields) {
    return write_tsv(tokenize({.text = "x", .line = 7, .meta = fields}, shape).table());
  };
  CHECK(write_fields({{"c", "1"}, {"a", "2"}, {"a", "3"}}).ends_with("\t2\t\t3\t1\n"));
  CHECK_FAILS(write_fields({{"a", "1"}, {"d", "2"}}), "line 7 has the field 'd'");
  CHECK_FAILS(write_fields({{"b", "1"}, {"b", "2"}}), "line 7 has the field 'b'");
}

TEST_CASE_METHOD(ReportFixture, "4,000 passthrough fields in reverse order reach their columns", "[output]") {
  Corpus::Schema shape;
  Fields fields;
  std::string expected;
  for (int i = 0; i < 4000; ++i) {
    shape.passthrough_columns.push_back("key" + std::to_string(i));
    fields.push_back({"key" + std::to_string(3999 - i), std::to_string(3999 - i)});
    expected += '\t' + std::to_string(i);
  }
  CHECK(write_tsv(tokenize({.text = "x", .meta = fields}, shape).table()).ends_with(expected + '\n'));
}

TEST_CASE_METHOD(ReportFixture, "a context shift is a warning of the generation's report", "[output]") {
  GenerateOptions options;
  options.ignore_eos = true;
  for (const std::size_t token_count : {3, 70}) {
    options.max_tokens = token_count;
    const Report report = reporter.report_generation(encode(tokenizer, {"My dog"}), options, 0,
                                                     generate(engine, tokenizer, "My dog", options));
    REQUIRE(report.warnings.size() == (token_count == 70 ? 1 : 0));
    if (token_count == 70) CHECK(contains(report.warnings[0], "context length"));
  }
}

TEST_CASE_METHOD(ReportFixture, "a word table has a note if its scores follow BOS", "[output]") {
  const auto count_notes = [&](BosPolicy bos, Reporter::Granularity by) {
    const EncodedDocument text = encode(tokenizer, {"My dog"}, {bos});
    return reporter.report_scores(score(engine, tokenizer, text, {.scores_words = true}), by).notes.size();
  };
  CHECK(count_notes(BosPolicy::always, Reporter::Granularity::word) == 1);
  CHECK(count_notes(BosPolicy::never, Reporter::Granularity::word) == 0);
  CHECK(count_notes(BosPolicy::always, Reporter::Granularity::token) == 0);
}

TEST_CASE_METHOD(ReportFixture, "the atlas HTML report stores weights to the three decimals that it shows",
                 "[output]") {
  auto atlas = std::make_shared<Atlas>();
  atlas->header.layer_count = atlas->header.neuron_count = atlas->header.token_count = 1;
  atlas->neurons.resize(1);
  atlas->neurons[0].max = 1;
  const auto get_profile = [](std::size_t layer, std::span<const std::size_t> /*neurons*/) {
    return std::vector<NeuronProfile>{{{Component::Kind::neuron, layer, 0}, {{97, 2.2341F}}, {{98, -0.3578F}}, {}}};
  };
  CHECK(contains(reporter.report_atlas(atlas).html(get_profile), "[[97,2234]],[[98,-358]]"));
}

}  // namespace gpt2::test
