// score with --group and with --choices.

#include <numbers>

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"

namespace gpt2::test {
namespace {

using Cells = std::vector<std::string>;

const Arguments kGrouped = {"score", "--table", "--field", "word", "--group", "story"};

std::string create_story_table(const Cells& spans) {
  std::string table = "story,word\n";
  for (const std::string& span : spans) table += "1,\"" + span + "\"\n";
  return table;
}

/// The reference surprisal of each span, in the concatenation of all `spans`.
Json compute_reference_surprisals(const TinyModel& model, const std::vector<Ids>& spans) {
  Ids ids = {kTinyEndOfText};
  Json words = Json::array();
  for (const Ids& span : spans) {
    const std::size_t first = ids.size();
    ids.insert(ids.end(), span.begin(), span.end());
    words.push_back({{"surprisal_bits", -sum_reference_logprobs(model, ids, first) / std::numbers::ln2}});
  }
  return words;
}

/// The log-probability of `text` after `context`.
double compute_reference_logprob(const TinyModel& model, const Ids& context, const std::string& text) {
  Ids ids = context;
  std::ranges::copy(to_byte_ids(text), std::back_inserter(ids));
  return sum_reference_logprobs(model, ids, context.size());
}

}  // namespace

TEST_CASE("--group scores each row with its story as context", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Json words = gpt2.get_json(kGrouped, create_story_table({"My old", "dog", ",", "sat."}))["words"];
  check_json_subset(words,
                    compute_reference_surprisals(
                        model, {to_byte_ids("My old"), to_byte_ids(" dog"), to_byte_ids(","), to_byte_ids(" sat.")}),
                    1e-3);
  // The comma follows its word without a space, so neither has a corrected surprisal.
  for (std::size_t i = 0; i < 4; ++i) CHECK(words[i]["surprisal_corrected_bits"].is_null() == (i == 1 || i == 2));

  // A region's surprisal is the sum of its words' surprisals.
  const Json by_word = gpt2.get_json({"score", "My old dog, sat.", "--by", "word"})["words"];
  const auto corrected = [](const Json& word) { return word["surprisal_corrected_bits"].get<double>(); };
  CHECK(std::abs(corrected(words[0]) - corrected(by_word[0]) - corrected(by_word[1])) < 1e-3);
}

TEST_CASE("--group writes one row per input row, and groups by every named column", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string table = "story\tpart\tword\n1\ta\tGo\n1\ta\t\n1\ta\tGo\n1\tb\tGo\n2\tb\tGo\n";
  const auto rows =
      parse_table(gpt2.get_stdout({"score", "--table", "--field", "word", "--group", "story,part"}, table), '\t');
  CHECK(get_column(rows, "line") == Cells{"2", "3", "4", "5", "6"});
  CHECK(get_column(rows, "word_index") == Cells{"0", "1", "2", "0", "0"});
  CHECK(get_column(rows, "part") == Cells{"a", "a", "a", "b", "b"});
  const Cells bits = get_column(rows, "surprisal_bits");
  CHECK(bits == Cells{bits[0], "", bits[2], bits[0], bits[0]});
  check_json_subset(Json{{{"surprisal_bits", std::stod(bits[0])}}, {{"surprisal_bits", std::stod(bits[2])}}},
                    compute_reference_surprisals(model, {to_byte_ids("Go"), to_byte_ids(" Go")}), 1e-3);
  gpt2.check_rejected(1, {"score", "--table", "--field", "word", "--group", "tale"}, "'story', 'part', 'word'", table);
  gpt2.check_rejected(1, kGrouped + Arguments{"--prefix-field", "part"}, "line 5 has a prefix that differs", table);
  gpt2.check_rejected(1, kGrouped, "line 3: 'story' is empty", "story,word\n1,Go\n,on\n");
}

TEST_CASE("interleaved groups share their context and keep the input order", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string table = "story,word\n1,My\n2,Go\n3,So\n1,old\n2,on\n3,big\n1,dog\n4,No\n";
  const Arguments score = kGrouped + Arguments{"-f", "a.csv"};
  gpt2.write_file("a.csv", table);
  const std::string baseline = gpt2.get_stdout(score);
  const auto rows = parse_table(baseline, '\t');
  CHECK(get_column(rows, "word") == Cells{"My", "Go", "So", "old", "on", "big", "dog", "No"});
  const Cells bits = get_column(rows, "surprisal_bits");
  Json first_story;
  for (const std::size_t row : {0, 3, 6}) first_story.push_back({{"surprisal_bits", std::stod(bits.at(row))}});
  check_json_subset(first_story,
                    compute_reference_surprisals(model, {to_byte_ids("My"), to_byte_ids(" old"), to_byte_ids(" dog")}),
                    1e-3);

  const auto shard = parse_table(gpt2.get_stdout(score + Arguments{"--shard", "0/2"}), '\t');
  CHECK(shard == std::vector{rows[0], rows[1], rows[3], rows[4], rows[6], rows[7]});

  gpt2.write_file("a.csv", table + "4,too,wide\n");
  REQUIRE(gpt2.run(score + Arguments{"-o", "out.tsv"}).status == 1);
  gpt2.write_file("a.csv", table);
  CHECK(contains(gpt2.get_stderr(score + Arguments{"-o", "out.tsv", "--resume"}), "after document 3"));
  CHECK(gpt2.read_file("out.tsv") == baseline);

  const ProcessResult piped = gpt2.run(kGrouped, table);
  CHECK(piped.status == 1);
  CHECK(contains(piped.stderr_text, "sort the rows by group"));
}

TEST_CASE("a table of single words without --group logs a hint", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--table", "--field", "word"};
  CHECK(contains(gpt2.get_stderr(score, create_story_table({"My", "old", "dog"})), "use --group"));
  CHECK(!contains(gpt2.get_stderr(score, create_story_table({"My old", "dog sat", "down"})), "--group"));
}

TEST_CASE("the bos key is true exactly for the documents that start with BOS", "[cli][choices]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto results = gpt2.get_records({"score", "--jsonl", "--prefix-field", "q", "--choices", "c"},
                                        R"({"q": "", "c": ["so", "no"]}
                                       {"q": "Why", "c": ["so", "no"]})");
  check_json_subset(
      results.at(0),
      {{"bos", true}, {"choices", {{"0", {{"logprob", compute_reference_logprob(model, {kTinyEndOfText}, "so")}}}}}},
      1e-3);
  check_json_subset(results.at(1),
                    {{"bos", false},
                     {"choices", {{"0", {{"logprob", compute_reference_logprob(model, to_byte_ids("Why"), " so")}}}}}},
                    1e-3);

  Json tokenizer = Json::parse(read_bytes(model.path() / "tokenizer.json"));
  tokenizer["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<|endoftext|>"}}, {"Sequence": {"id": "A"}}]})");
  tokenizer["post_processor"]["special_tokens"]["<|endoftext|>"]["ids"] = Ids{kTinyEndOfText};
  write_bytes(model.path() / "tokenizer.json", tokenizer.dump());
  check_json_subset(gpt2.get_json({"score", "Go"}), {{"bos", true}, {"ids", {kTinyEndOfText, int{'G'}, int{'o'}}}});
  check_json_subset(gpt2.get_json({"score", "Go", "--no-bos"}), {{"bos", false}, {"ids", to_byte_ids("Go")}});
}

TEST_CASE("a literal text is the prefix of literal choices", "[cli][choices]") {
  const TinyModel model;
  const Json second = {{"logprob", compute_reference_logprob(model, to_byte_ids("Why"), " no")}};
  check_json_subset(CliRunner(model.path())
                        .get_json({"score", "Why", "--choices", "so,no", "--answer", "2", "--answer-type", "index1"}),
                    {{"answer", 1}, {"choices", {{"1", second}}}}, 1e-3);
}

TEST_CASE("the summary gives the one-based accuracy if label 0 never occurs, also after --resume", "[cli][choices]") {
  const ConstantLogitModel model('x');
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "-f", "q.csv", "--choices", "a,b,c", "--answer", "label"};
  const std::string table = "a,b,c,label\nx,y,z,1\ny,x,z,2\ny,z,x,1\n";
  gpt2.write_file("q.csv", table + "too,short\n");
  REQUIRE(gpt2.run(score + Arguments{"-o", "out.tsv"}).status == 1);
  gpt2.write_file("q.csv", table + "x,y,z,1\n");
  const std::string messages = gpt2.get_stderr(score + Arguments{"-o", "out.tsv", "--resume"});
  CHECK(contains(messages, "accuracy 0.0000"));
  CHECK(contains(messages, "(--answer-type index1), the accuracy is 0.7500"));
  gpt2.write_file("q.csv", table + "x,y,z,0\n");
  CHECK(!contains(gpt2.get_stderr(score), "label 0"));
}

TEST_CASE("--group scores Chinese words without spaces or a boundary correction", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Json words =
      gpt2.get_json(kGrouped + Arguments{"--join", ""}, create_story_table({"我们", "喜欢", "猫"}))["words"];
  check_json_subset(
      words, compute_reference_surprisals(model, {to_byte_ids("我们"), to_byte_ids("喜欢"), to_byte_ids("猫")}), 1e-3);
  for (int i = 0; i < 3; ++i) {
    check_json_subset(words[i], {{"surprisal_corrected_bits", nullptr},
                                 {"shares_token", false},
                                 {"start", 2 * i},
                                 {"end", std::min(2 * i + 2, 5)}});
  }
}

TEST_CASE("--group reports a token that overlaps two rows", "[cli][groups]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const ProcessResult result =
      gpt2.run(kGrouped + Arguments{"--join", "", "--json"}, create_story_table({"Hel", "lo!", "x"}));
  CHECK(contains(result.stderr_text, "straddles"));
  const Json words = Json::parse(result.stdout_text)["words"];
  check_json_subset(words, compute_reference_surprisals(model, {{kTinyHello}, to_byte_ids("!"), to_byte_ids("x")}),
                    1e-3);
  for (std::size_t i = 0; i < 3; ++i) CHECK(words[i]["shares_token"] == (i < 2));

  const auto rows =
      parse_table(gpt2.get_stdout(kGrouped + Arguments{"--join", ""}, create_story_table({"He", "l", "lo"})), '\t');
  CHECK(get_column(rows, "shares_token") == Cells{"1", "1", "1"});
  CHECK(get_column(rows, "surprisal_bits").back().empty());
}

TEST_CASE("a minimal pair starts with BOS, so that its first token is scored", "[cli][choices]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Cells texts = {"Dogs run", "Cogs run"};
  const double good = compute_reference_logprob(model, {kTinyEndOfText}, texts[0]);
  const double bad = compute_reference_logprob(model, {kTinyEndOfText}, texts[1]);
  const Arguments score = {"score", "--table", "--choices", "good,bad", "--answer", "0"};
  const std::string pair = "n,good,bad\n1," + texts[0] + "," + texts[1] + "\n";
  const Json choices = {{{"text", texts[0]}, {"ids", to_byte_ids(texts[0])}, {"logprob", good}},
                        {{"text", texts[1]}, {"ids", to_byte_ids(texts[1])}, {"logprob", bad}}};
  check_json_subset(gpt2.get_json(score, pair),
                    {{"choices", choices}, {"best", good > bad ? 0 : 1}, {"correct", good > bad}}, 1e-3);

  // Three of one outcome and one of the other have a standard deviation of 1/2, and so a standard error of 1/4.
  const std::string same = "2," + texts[0] + "," + texts[1] + "\n";
  const ProcessResult result = gpt2.run(score, pair + same + same + "3," + texts[1] + "," + texts[0] + "\n");
  CHECK(contains(result.stderr_text, good > bad ? "accuracy 0.7500" : "accuracy 0.2500"));
  CHECK(contains(result.stderr_text, "standard error 0.2500"));
  const auto rows = parse_table(result.stdout_text, '\t');
  CHECK(rows[0] == Cells{"line", "best", "correct", "logprob_0", "logprob_1", "n"});
  CHECK(get_column(rows, "correct") == (good > bad ? Cells{"1", "1", "1", "0"} : Cells{"0", "0", "0", "1"}));
  CHECK(std::abs(std::stod(get_column(rows, "logprob_1")[0]) - bad) < 1e-3);
}

TEST_CASE("--normalize divides by tokens or characters before comparing", "[cli][choices]") {
  // Every token but x has 30 nats. So the choices have 60 in 2 tokens, 90 in 9 and 90 in 3, with 2, 9 and 15
  // characters.
  const ConstantLogitModel model('x');
  const CliRunner gpt2(model.path());
  const std::string question = R"({"endings": ["ab", "abcxxxxxx", "HelloHelloHello"]})";
  for (const auto& [name, best] : {std::pair("none", 0), {"tokens", 1}, {"characters", 2}}) {
    const Json choices = {{{"logprob", -60.0}}, {{"logprob", -90.0}}, {{"logprob", -90.0}}};
    check_json_subset(gpt2.get_json({"score", "--jsonl", "--choices", "endings", "--normalize", name}, question),
                      {{"best", best}, {"choices", choices}}, 1e-3);
  }
}

TEST_CASE("questions may differ in their choice count and label format", "[cli][choices]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--prefix-field", "q", "--choices", "c", "--answer", "a", "-f"};
  gpt2.write_file("q.jsonl", R"({"q": "Why", "c": ["so", "no"], "a": 1}
                           {"q": "Why ", "c": ["so", "no", "?"], "a": "1"}
                           {"q": "Why", "c": ["so", "no"], "a": "no"})");
  gpt2.write_file("q.csv", "q,c,a\nWhy,\"[\"\"so\"\", \"\"no\"\"]\",1.0\n");
  for (const char* name : {"q.jsonl", "q.csv"}) {
    for (const Json& record : gpt2.get_records(score + Arguments{name})) {
      const Json second = {{"logprob", compute_reference_logprob(model, to_byte_ids("Why"), " no")}};
      check_json_subset(record, {{"answer", 1}, {"choices", {{"1", second}}}}, 1e-3);
    }
  }
  const Cells third = get_column(parse_table(gpt2.get_stdout(score + Arguments{"q.jsonl"}), '\t'), "logprob_2");
  CHECK(third == Cells{"", third.at(1), ""});
  CHECK(std::abs(std::stod(third[1]) - compute_reference_logprob(model, to_byte_ids("Why"), " ?")) < 1e-3);

  for (const auto& [record, cause] : {std::pair(R"({"q": "Why", "c": ["so", "no"], "a": 2})", "(0-based)"),
                                      {R"({"q": "Why", "c": ["so", "no"], "a": "maybe"})", "'a'"},
                                      {R"({"q": "Why", "c": ["so", "no"], "b": 0})", "'q', 'c', 'b'"},
                                      {R"({"q": "Why", "c": ["so"], "a": 0})", "at least 2"},
                                      {R"({"q": "Why", "c": ["", "no"], "a": 0})", "empty"},
                                      {R"({"q": "Why", "c": "so", "a": 0})", "list"}}) {
    gpt2.write_file("bad.jsonl", record);
    gpt2.check_rejected(1, score + Arguments{"bad.jsonl"}, cause);
  }
}

}  // namespace gpt2::test
