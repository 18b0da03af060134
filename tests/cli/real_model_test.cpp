// The program on the published models: against PyTorch's values in tests/golden, which scripts/reference/compare.py
// writes, and against values that other projects have published.

#include "support/real_model.hpp"

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"

namespace gpt2::test {
namespace {

const Arguments kGreedy = {"generate", "--temperature", "0"};
const std::string kIoiPrompt = "After John and Mary went to the store, John gave a bottle of milk to";

void check_goldens(const std::string& name) {
  const std::filesystem::path goldens = std::filesystem::path(GPT2_TESTS_DIR) / "golden" / name;
  REQUIRE(!list_directory(goldens).empty());
  for (const std::string& file : list_directory(goldens)) {
    for (const Json& golden : Json::parse(read_bytes(goldens / file))) {
      const auto directory = find_real_model(golden["model"]);
      if (!directory) return;
      INFO(file << ": " << golden["check"] << ": " << golden["arguments"]);
      const CliRunner gpt2(*directory);
      const Json vectors = golden.value("vectors", Json::object());
      for (const auto& vector : vectors.items()) {
        gpt2.write_file(vector.key(),
                        serialize_npy("(" + std::to_string(vector.value().size()) + ",)", vector.value()));
      }
      for (const Json& arguments : golden.value("before", Json::array())) gpt2.run_checked(arguments);
      check_json_subset(gpt2.get_json(golden["arguments"], golden.value("stdin", "")), golden["expected"], 1e-3,
                        golden.value("relative", 0.0));
    }
  }
}

}  // namespace

TEST_CASE("gpt2 matches PyTorch on GPT-2", "[cli][real]") { check_goldens("gpt2"); }

TEST_CASE("gpt2 matches PyTorch on DistilGPT2", "[cli][real]") { check_goldens("distilgpt2"); }

TEST_CASE("gpt2 matches the values that other projects publish", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);

  SECTION("the greedy text in transformers' tests, on any path") {
    const Json ids = {373,  1043, 287,  257,   2214, 1474, 262, 16246, 286,
                      2688, 290,  2688, 27262, 13,   198,  198, 464,   3290};
    for (const Arguments& path : {Arguments{}, {"--no-draft", "-t", "1"}, {"--no-draft", "--isa", "portable"}}) {
      CHECK(gpt2.get_json(kGreedy + Arguments{"The dog", "-n", "18"} + path)["ids"] == ids);
    }
  }
  SECTION("the loss in TransformerLens's tests") {
    const double perplexity = gpt2.get_json({"score", "Hello world!", "--bos"})["perplexity"];
    CHECK(std::abs(std::log(perplexity) - 5.33186) < 1e-4);
  }
  SECTION("the probabilities in TransformerLens's demo") {
    for (const auto& [name, percent] : {std::pair(" Mary", 70.07), {" the", 4.67}, {" John", 4.54}}) {
      const double logprob = gpt2.get_json({"score", kIoiPrompt + name, "--bos"})["logprobs"].back();
      CHECK(std::abs(100 * std::exp(logprob) - percent) < 0.01);
    }
  }
  SECTION("the name mover heads") {
    const Json result = gpt2.get_json({"explain", kIoiPrompt, "--bos", "--target", " Mary", "--versus", " John"});
    std::map<std::string, double> parts;
    for (const Json& part : result["parts"]) parts[part["name"]] = part["value"];
    for (const char* head : {"head.9.6", "head.9.9"}) CHECK(parts.at(head) > 0.5);
    for (const char* head : {"head.10.7", "head.11.10"}) CHECK(parts.at(head) < -0.5);
  }
  SECTION("the log-probabilities in minicons") {
    check_json_subset(gpt2.get_json({"score", "The sketch of those trucks hasn't"})["logprobs"],
                      {nullptr, -10.879679, -2.510551, -6.663193, -8.962379, -8.681725, -0.000534}, 1e-3);
  }
  SECTION("the parameter counts") {
    const Json block = {{"attention", 2'362'368}, {"mlp", 4'722'432}, {"norm", 3'072}, {"total", 7'087'872}};
    check_json_subset(gpt2.get_json({"params"}), {{"total", 124'439'808},
                                                  {"non_embedding", 85'056'000},
                                                  {"mlp", 56'669'184},
                                                  {"attention", 12 * 2'362'368},
                                                  {"layers", std::vector<Json>(12, block)}});
    const ProcessResult table = gpt2.run({"params"});
    CHECK(contains(table.stdout_text, "124439808"));
    for (const char* count : {"85M", "124M", "163M", "66.6%"}) CHECK(contains(table.stderr_text, count));
  }
}

TEST_CASE("gpt2 tokenizes edge cases as GPT-2 does, and round-trips them", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"naïve 東京 x²", "2616,38776,10545,251,109,12859,105,2124,31185"},
      {"a\n\nb", "64,198,198,65"},
      {"a\n\n", "64,628"},
      {"a   b \tc", "64,220,220,275,220,197,66"},
      {"a<|endoftext|>b", "64,50256,65"},
      {"so , is it ? no !", "568,837,318,340,5633,645,5145"},
      {"🤗", "8582,97,245"}};
  for (const auto& [text, ids] : cases) {
    CHECK(gpt2.get_json({"tokenize", text})["ids"].dump() == "[" + ids + "]");
    CHECK(gpt2.get_json({"detokenize", "--ids", ids})["text"] == text);
  }
  CHECK(gpt2.get_json({"detokenize", "--ids", "64,447"})["text"] == "a\uFFFD");
  CHECK(gpt2.get_json({"tokenize"}, std::string(1'000'000, ' '))["ids"] == std::vector(1'000'000, 220));
  CHECK(gpt2.get_json({"tokenize"}, repeat_text("ab", 100'000))["ids"] == std::vector(100'000, 397));
}

TEST_CASE("gpt2 generate never splits a character or prints a stop string", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  const std::string emoji_prompt = repeat_text("🤗", 6);
  CHECK(gpt2.get_stdout(kGreedy + Arguments{emoji_prompt, "-n", "3"}) == emoji_prompt + "🤗\n");
  check_json_subset(gpt2.get_json(kGreedy + Arguments{emoji_prompt, "-n", "1"}), {{"ids", {8582}}, {"text", "\uFFFD"}});

  const std::string greeting_prompt = repeat_text("Hello\n", 6);
  CHECK(gpt2.get_stdout(kGreedy + Arguments{greeting_prompt, "--stop", "ell"}) == greeting_prompt + "H\n");
  check_json_subset(gpt2.get_json(kGreedy + Arguments{greeting_prompt, "--stop", "ell"}),
                    {{"text", "H"}, {"finish", "stop"}});
}

}  // namespace gpt2::test
