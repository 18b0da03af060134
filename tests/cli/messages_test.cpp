// Common user errors, and the messages that name their cause.

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("an unquoted prompt gets a hint about quoting", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const char* command : {"generate", "score", "explain"})
    gpt2.check_rejected(2, {command, "My", "dog", "barks"}, "quot");
}

TEST_CASE("a prompt that starts with a dash is not parsed as an option", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text = GENERATE("-oh no", "-fur, so", "-my dog", "--so, no");
  gpt2.check_rejected(2, {"score", text}, "--", "My dog");
  CHECK(gpt2.get_json({"tokenize", "-f", "-"}, text)["ids"] == to_byte_ids(text));
  CHECK(Json::parse(gpt2.get_stdout({"tokenize", "--json", "--", text}))["ids"] == to_byte_ids(text));
}

TEST_CASE("a misspelled option is reported when -f is given", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("in", "My dog");
  gpt2.check_rejected(2, {"score", "-f", "in", "--jsonl", "--feild", "body"}, "--feild");
  gpt2.check_rejected(2, {"generate", "--temprature", "0", "-f", "in"}, "--temprature");
  gpt2.check_rejected(2, {"score", "--ids", "1,2", "--windw", "8"}, "--windw");
}

TEST_CASE("a target without its leading space gets a warning", "[cli]") {
  const ConstantLogitModel prefers_space(264);  // " a"
  const ConstantLogitModel prefers_no_space('a');
  const auto has_warning = [](const TinyModel& model, const std::string& target) {
    return contains(CliRunner(model.path()).get_stderr({"explain", "My dog", "--target", target}), "warning");
  };
  CHECK(has_warning(prefers_space, "a"));
  CHECK(!has_warning(prefers_space, " a"));
  CHECK(!has_warning(prefers_space, "t"));
  CHECK(!has_warning(prefers_no_space, "a"));
}

TEST_CASE("an intervention on LAYER.INDEX is reported as a neuron", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  CHECK(contains(gpt2.get_stderr({"score", "My dog", "--ablate", "1.2"}), "neuron"));
  CHECK(!contains(gpt2.get_stderr({"score", "My dog", "--ablate", "head.1.2"}), "neuron"));
}

TEST_CASE("beam search rejects sampling options, and greedy decoding warns of them", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "My dog", "-n", "3"};
  for (const Arguments& mode : {Arguments{"--beams", "2"}, {"--temperature", "0"}}) {
    for (const Arguments& option : {Arguments{"--top-k", "5"}, {"--top-p", "0.5"}, {"--min-p", "0.1"}}) {
      INFO(mode[0] << " " << option[0]);
      if (mode[0] == "--beams") {
        gpt2.check_rejected(2, generate + mode + option, option[0]);
      } else {
        CHECK(contains(gpt2.get_stderr(generate + mode + option), option[0]));
      }
    }
    const Arguments applicable_options = {"--repetition-penalty", "1.2", "--no-repeat-ngram", "2"};
    CHECK(!contains(gpt2.get_stderr(generate + mode + applicable_options), "warning"));
  }
  gpt2.check_rejected(2, generate + Arguments{"--beams", "2", "--temperature", "0.5"}, "--temperature");
  CHECK(!contains(gpt2.get_stderr(generate + Arguments{"--top-k", "5", "--top-p", "0.5"}), "warning"));
}

TEST_CASE("invisible characters are preserved, with one warning per category", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text = GENERATE("a ", "a\t",
                                    // Spaces (Zs).
                                    "a\u00A0b", "a\u202Fb", "a\u2009b", "a\u2007b",
                                    // Format characters (Cf).
                                    "a\u200Bb", "a\u00ADb", "a\u2060b", "a\u200Eb", "a\uFEFFb",
                                    // Latin, Greek, Korean and Japanese in NFD.
                                    "e\u0301", "\u03B1\u0342", "\u1112\u1161\u11AB", "\u304B\u3099");
  INFO(Json(text).dump(-1, ' ', true));
  const std::string corpus = "caf\u00E9 x\n" + text + "\n" + text + "\n";
  const ProcessResult warned = gpt2.run({"score", "--lines", "--json"}, corpus);
  const ProcessResult raw = gpt2.run({"score", "--lines", "--json", "--raw"}, corpus);
  CHECK(parse_json_lines(warned.stdout_text).at(1)["ids"] == to_byte_ids(text));
  CHECK(warned.stdout_text == raw.stdout_text);
  CHECK(raw.stderr_text.empty());
  CHECK(split_lines(warned.stderr_text).size() == 1);
  CHECK(contains(warned.stderr_text, "line 2"));
  CHECK(contains(gpt2.get_stderr({"score", "--prefix", "a\u00A0b", "b"}), "warning"));
}

TEST_CASE("ordinary text in any script gets no warning", "[cli]") {
  const TinyModel model;
  // Hindi and Thai have combining marks even in NFC.
  CHECK(CliRunner(model.path())
            .get_stderr({"score", "--lines"}, "한국어\nがぎぐ\nनमस्ते\nน้ำ\nᾶ ü\n🙂\n")
            .empty());
}

}  // namespace gpt2::test
