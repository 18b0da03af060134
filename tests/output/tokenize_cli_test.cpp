#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/real_model.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

TEST_CASE("offsets are in characters, and a partial character spans the whole character", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto check_offsets = [&](const Arguments& arguments, const char* offsets) {
    CHECK(gpt2.get_json(Arguments{"tokenize"} + arguments)["offsets"] == Json::parse(offsets));
  };
  check_offsets({"Hello the\u00E9!"}, "[[0,5], [5,9], [9,10], [10,11]]");
  check_offsets({"a\u20ACb"}, "[[0,1], [1,2], [1,2], [1,2], [2,3]]");
  check_offsets({"\U0001F642b"}, "[[0,1], [0,1], [0,1], [0,1], [1,2]]");
  check_offsets({"a<|endoftext|>b", "--bos"}, "[[0,0], [0,1], [1,14], [14,15]]");
  const auto table = parse_table(gpt2.get_stdout({"tokenize", "\u00E9 the"}), '\t');
  CHECK(get_column(table, "start") == Arguments{"0", "1"});
  CHECK(get_column(table, "end") == Arguments{"1", "5"});
}

TEST_CASE("detokenize reads --field, and ids by default", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string record = R"({"ids": [97], "text": [98], "prompt_ids": [99]})";
  CHECK(gpt2.get_stdout({"detokenize", "--jsonl"}, record) == "a\n");
  CHECK(gpt2.get_stdout({"detokenize", "--jsonl", "--field", "text"}, record) == "b\n");
  CHECK(gpt2.get_stdout({"detokenize", "--jsonl", "--field", "prompt_ids"}, record) == "c\n");
}

TEST_CASE("detokenize round-trips 5 MB of tokenize output", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  const std::string text = repeat_text("The dog slept by the fire, and so did I.\n", 125'000);
  gpt2.run_checked({"tokenize", "-o", "ids.json"}, text);
  CHECK((gpt2.get_stdout({"detokenize", "--jsonl", "-f", "ids.json"}) == text));
}

}  // namespace gpt2::test
