// The generate command's output text: stop strings, incomplete UTF-8, warnings and log-probabilities.

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {

TEST_CASE("--stop parses the escape sequences for newline, tab and backslash", "[cli]") {
  const auto [byte, stop, finish] = GENERATE(table<char, std::string, std::string>({{'\n', R"(\n)", "stop"},
                                                                                    {'\n', R"(\n\n)", "stop"},
                                                                                    {'\n', "\n", "stop"},
                                                                                    {'\n', R"(\\n)", "length"},
                                                                                    {'\t', R"(\t)", "stop"},
                                                                                    {'\\', R"(\\\\\\)", "stop"},
                                                                                    {'\\', R"(\\\\\\\\)", "length"}}));
  INFO(stop);
  const ConstantLogitModel model(byte);
  check_json_subset(CliRunner(model.path()).get_json({"generate", "My dog", "-n", "3", "--stop", stop}),
                    {{"finish", finish}, {"text", std::string(finish == "stop" ? 0 : 3, byte)}});
}

TEST_CASE("generate warns when a banned word is still allowed after a space", "[cli]") {
  const ConstantLogitModel model('x');
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "My dog", "-n", "1", "--ban"};
  CHECK(contains(gpt2.get_stderr(generate + Arguments{"the"}), R"(" the" has different token ids and is allowed)"));
  // " Hello" is the tokens " " and "Hello", so the ban covers it.
  for (const Arguments& ban : {Arguments{"the", "--ban", " the"}, {" the"}, {"Hello"}, {"."}})
    CHECK_FALSE(contains(gpt2.get_stderr(generate + ban), "is allowed"));
}

TEST_CASE("generate warns when a stop string ends a completion before --min-tokens", "[cli]") {
  const ConstantLogitModel model('x');
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "My dog", "--stop", "xx", "--min-tokens"};
  CHECK(contains(gpt2.get_stderr(generate + Arguments{"3"}), "before the minimum of 3 tokens"));
  CHECK_FALSE(contains(gpt2.get_stderr(generate + Arguments{"2"}), "before the minimum"));
}

TEST_CASE("generated tokens complete a UTF-8 character that the prompt's ids begin", "[cli]") {
  const ConstantLogitModel model(0xA9);
  const CliRunner gpt2(model.path());
  CHECK(gpt2.get_stdout({"generate", "--ids", "97,195", "-n", "1"}) == "a\u00E9\n");
  CHECK(gpt2.get_stdout({"generate", "--ids", "97,226", "-n", "2"}) == "a\u2A69\n");
  CHECK(gpt2.get_stdout({"generate", "--ids", "97,195", "-n", "0"}) == "a\uFFFD\n");
}

TEST_CASE("GPT-2 completes an emoji that the prompt's ids begin", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const std::string ids = repeat_text("8582,97,245,", 3) + "8582,97";
  CHECK(CliRunner(*directory).get_stdout({"generate", "--ids", ids, "-n", "1", "--temperature", "0"}) ==
        repeat_text("🤗", 4) + "\n");
}

TEST_CASE("neither --logprobs nor the int4 LM head changes the generated tokens", "[cli]") {
  // Large weights on zeroed channels add nothing to a logit, but make the int4 LM head rank tokens badly.
  TinyModel model({.head_count = 2, .hidden_size = 128, .tie_word_embeddings = false});
  for (std::size_t channel = 0; channel < 128; channel += 16) {
    model.weights.at("ln_f.weight").values[channel] = model.weights.at("ln_f.bias").values[channel] = 0;
    for (std::size_t id = 0; id < kTinyVocabSize; ++id)
      model.weights.at("lm_head.weight").values[id * 128 + channel] = 8;
  }
  model.save();
  const CliRunner gpt2(model.path());
  const Arguments generate =
      Arguments{"generate", "--lines", "-n", "32", "--seed", "1", "--precision", GENERATE("int8", "fp32")} +
      GENERATE(Arguments{}, Arguments{"--temperature", "0"}, Arguments{"--top-k", "3"},
               Arguments{"--top-k", "2", "--logit-bias", "97=100"},
               Arguments{"--top-k", "2", "--frequency-penalty", "-2"},
               Arguments{"--top-k", "2", "--presence-penalty", "2"});
  std::string prompts;
  for (int i = 0; i < 30; ++i) prompts += "My dog " + std::to_string(i * i) + "\n";
  Json expected;
  for (const Json& record : gpt2.get_records(generate, prompts)) expected.push_back({{"ids", record["ids"]}});
  check_json_subset(gpt2.get_records(generate + Arguments{"--logprobs", "1"}, prompts), expected);
  // An n-gram ban requires the full LM head, and one this long bans nothing.
  check_json_subset(gpt2.get_records(generate + Arguments{"--no-repeat-ngram", "999"}, prompts), expected);
}

}  // namespace gpt2::test
