// How a text joins its prefix and a group's rows join each other, and where add_prefix_space applies.

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "gpt2/document.hpp"
#include "support/catch.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

/// Checks that `result` scores `scored` after `context`.
void check_scored_suffix(const Json& result, const TinyModel& model, const std::string& context,
                         const std::string& scored) {
  const Ids ids = to_byte_ids(context + scored);
  check_json_subset(result,
                    {{"ids", ids},
                     {"context_tokens", context.size()},
                     {"scored_tokens", scored.size()},
                     {"logprob", sum_reference_logprobs(model, ids, context.size())}},
                    1e-4);
}

}  // namespace

TEST_CASE("a prefix and its text join by one rule", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto [prefix, text, context, scored] =
      GENERATE(table<std::string, std::string, std::string, std::string>({{"my", "dog", "my", " dog"},
                                                                          {"my ", "dog", "my", " dog"},
                                                                          {"my", " dog", "my", " dog"},
                                                                          {"my  ", "dog", "my", "  dog"},
                                                                          {"my ", " dog", "my", "  dog"},
                                                                          {"my ", ".", "my", " ."},
                                                                          {"my", "\ndog", "my", "\ndog"},
                                                                          {"my", "\tdog", "my", "\tdog"},
                                                                          {"my", "\u00A0dog", "my", "\u00A0dog"},
                                                                          {"my\n", "dog", "my\n", "dog"},
                                                                          {"my.", "Dog", "my.", " Dog"},
                                                                          {"my", "(dog)", "my", " (dog)"},
                                                                          {"my", "\"dog\"", "my", " \"dog\""}}));
  INFO(Json({prefix, text}));
  check_scored_suffix(gpt2.get_json({"score", text, "--prefix", prefix}), model, context, scored);

  const Json record = {{"before", prefix}, {"after", text}, {"id", 7}};
  const Json result =
      gpt2.get_json({"score", "--jsonl", "--prefix-field", "before", "--field", "after"}, record.dump());
  check_scored_suffix(result, model, context, scored);
  CHECK(result["meta"] == Json{{"id", 7}});
}

TEST_CASE("closing punctuation follows its prefix without a space", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<std::string> marks = {".", ",", ";", ":", "!", "?", ")", "]"};
  std::string lines;
  for (const std::string& mark : marks) lines += mark + " so\n";
  const std::vector<Json> results = gpt2.get_records({"score", "--lines", "--prefix", "my"}, lines + "so\n");
  for (std::size_t i = 0; i < marks.size(); ++i) check_scored_suffix(results.at(i), model, "my", marks[i] + " so");
  check_scored_suffix(results.back(), model, "my", " so");
}

TEST_CASE("a prefix joins its text as a detokenizer would", "[joining]") {
  const TinyModel model;
  const Tokenizer tokenizer(model.path());
  // "|" marks a boundary that gets no space, and "_" one that gets a space.
  for (const std::string joined : {"She said, \"|Hello",
                                   "She said, '|Hello",
                                   "She said, “|Hello",
                                   "\"|Hello",
                                   "(\"|Hello",
                                   "a (|US",
                                   "[|1",
                                   "$|5",
                                   "costs €|5",
                                   "5€_each",
                                   "well-|known",
                                   "and/|or",
                                   "wait -_no",
                                   "a /_b",
                                   "50|%",
                                   "do|n't",
                                   "do|N’T go",
                                   "dog|'s bone",
                                   "dog|’s",
                                   "we|'re",
                                   "we|'ve",
                                   "we|'ll",
                                   "we|'d",
                                   "I|'m",
                                   "said_'so'",
                                   "said_'dog'",
                                   "\"Go|\"",
                                   "\"Go.|\" she said",
                                   "“Go|”",
                                   "'Go|'",
                                   "said,\"Go|\"",
                                   "\"Go.\"_She",
                                   "said_\"",
                                   "the dogs'_bones",
                                   "a 5\"_nail",
                                   "\"Go\" and \"|on",
                                   "(a|)",
                                   "a|}",
                                   "我们|喜欢",
                                   "ねこ|が",
                                   "ภาษา|ไทย",
                                   "猫|。",
                                   "他说：|“你好”",
                                   "“你好”|然后",
                                   "나는_학생",
                                   "猫_cat",
                                   "a\t_b",
                                   "a\n|b",
                                   "a|\nb"}) {
    CAPTURE(joined);
    const std::size_t boundary = joined.find_first_of("|_");
    const std::string prefix = joined.substr(0, boundary);
    const std::string text = joined.substr(boundary + 1);
    const EncodedDocument encoded = encode(tokenizer, {.text = text, .prefix = prefix});
    CHECK(tokenizer.decode(encoded.ids) == std::string(prefix).append(joined[boundary] == '_' ? " " : "").append(text));
    CHECK(encoded.context_token_count == tokenizer.encode(prefix).size());
  }
}

TEST_CASE("a group's rows join by the same rule", "[joining]") {
  const TinyModel model;
  const Tokenizer tokenizer(model.path());
  const auto join_rows = [&](const std::vector<std::string>& rows) {
    Document document;
    for (const std::string& row : rows) document.spans.push_back({row});
    return encode(tokenizer, document).document.text;
  };
  CHECK(join_rows({"She", "said", "\"", "I", "do", "n't", "know", "\"", "(", "50", "%", ")"}) ==
        "She said \"I don't know\" (50%)");
  CHECK(join_rows({"\"", "Go", ",", "\"", "he", "said", ".", "\"", "Now", "\""}) == "\"Go,\" he said. \"Now\"");
  CHECK(join_rows({"a", "'", "well-", "known", "'", "$", "5", "", "fee"}) == "a 'well-known' $5 fee");
  CHECK(join_rows({"他", "说", "“", "好", "”", "了"}) == "他说“好”了");
  CHECK(join_rows({"a", " ", " ", "b"}) == "a  b");
}

TEST_CASE("GPT-2 scores a text after an opening quote, and a clitic, without a space", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  // The expected values are from transformers.
  check_json_subset(gpt2.get_json({"score", "Hello", "--prefix", "She said, \""}), {{"logprob", -7.48}}, 1e-2);
  check_json_subset(gpt2.get_json({"score", "--jsonl", "--prefix-field", "context", "--choices", "endings"},
                                  R"({"context": "The dog", "endings": ["'s bone was gone", "bones was gone"]})"),
                    {{"best", 0}, {"choices", {{"0", {{"logprob", -18.04}}}}}}, 1e-2);
}

TEST_CASE("an empty prefix adds no space, and a record must have its prefix", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--jsonl", "--prefix-field", "before"};
  CHECK(gpt2.get_json(score, R"({"before": "", "text": "dog"})")["ids"] == to_byte_ids("dog"));
  gpt2.check_rejected(1, score + Arguments{"--json"}, "before", R"({"text": "dog"})");
}

TEST_CASE("--join sets the separator, and the prefix and the text are still tokenized separately", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  check_scored_suffix(gpt2.get_json({"score", "g", "--prefix", "do", "--join", ""}), model, "do", "g");
  check_scored_suffix(gpt2.get_json({"score", "n", "--prefix", "i", "--join", ""}), model, "i",
                      "n");  // "in" is a token.
  check_scored_suffix(gpt2.get_json({"score", ".", "--prefix", "my", "--join", " "}), model, "my", " .");
  CHECK(gpt2.get_json({"score", "dog", "--prefix", "my", "--join", ":\n"})["ids"] == to_byte_ids("my:\ndog"));
}

TEST_CASE("a prefix's trailing space logs no warning, since it is tokenized with the text", "[cli]") {
  const TinyModel model;
  CHECK(!contains(CliRunner(model.path()).get_stderr({"score", "dog", "--prefix", "my "}), "warning"));
}

TEST_CASE("add_prefix_space applies only at the start of a document", "[cli]") {
  const TinyModel model;
  add_prefix_space(model.path());
  const CliRunner gpt2(model.path());
  SECTION("not after a prefix") {
    check_scored_suffix(gpt2.get_json({"score", ".", "--prefix", "my"}), model, " my", ".");
    check_scored_suffix(gpt2.get_json({"score", "dog", "--prefix", "my"}), model, " my", " dog");
    check_scored_suffix(gpt2.get_json({"score", "dog", "--prefix", "my\n"}), model, " my\n", "dog");
    CHECK(gpt2.get_json({"score", "--jsonl", "--prefix-field", "p"}, R"({"p": "", "text": "dog"})")["ids"] ==
          to_byte_ids(" dog"));
  }
  SECTION("not in explain's tokens") {
    check_json_subset(
        gpt2.get_json({"explain", "my", "--target", "t", "--versus", "a"}),  // " t" and " a" are tokens too.
        {{"ids", to_byte_ids(" my")}, {"target_id", int{'t'}}, {"versus_id", int{'a'}}});
  }
  SECTION("not in patch's tokens") {
    const reference::Vector logits = reference::forward(model, to_byte_ids(" my")).logits.back();
    check_json_subset(gpt2.get_json({"patch", "--clean", "my", "--corrupt", "by", "--target", "t", "--versus", "a"}),
                      {{"corrupt_ids", to_byte_ids(" by")}, {"clean_logit", logits['t'] - logits['a']}}, 1e-4);
  }
  SECTION("not in a token to find") {
    gpt2.run_checked({"scan", "cat", "-o", "atlas"});
    CHECK(gpt2.get_json({"neuron", "--atlas", "atlas", "--find", "t"})["id"] == int{'t'});
  }
}

TEST_CASE("GPT-2's score is the same whether the space is in the prefix, in the text or omitted", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  for (const auto& [prefix, text] :
       {std::pair("The dog chased the", "cat"), {"The dog chased the ", "cat"}, {"The dog chased the", " cat"}}) {
    check_json_subset(gpt2.get_json({"score", text, "--prefix", prefix}), {{"scored_tokens", 1}, {"logprob", -3.6311}},
                      1e-3);
  }
}

TEST_CASE("GPT-2 with add_prefix_space adds no space after a prefix", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const TempDirectory prefix_space_model;
  for (const char* name : {"config.json", "tokenizer.json"})
    write_bytes(prefix_space_model / name, read_bytes(*directory / name));
  std::filesystem::create_symlink(*directory / "model.safetensors", prefix_space_model / "model.safetensors");
  add_prefix_space(prefix_space_model.path());
  const CliRunner gpt2(prefix_space_model.path());
  check_json_subset(gpt2.get_json({"score", ".", "--prefix", "The dog slept"}),
                    {{"ids", {383, 3290, 21256, 13}}, {"logprob", -3.7441}}, 1e-3);
  CHECK(gpt2.get_json({"explain", "The dog slept", "--target", "."})["target_id"] == 13);
  check_json_subset(gpt2.get_json({"score", "The dog slept", "--by", "word"})["words"][0],
                    {{"surprisal_corrected_bits", 6.2124}}, 1e-3);
}

}  // namespace gpt2::test
