#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("bench reports the rates of each case in order", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments names = {"startup", "prefill-8", "decode-4", "batch-2", "score-8", "greedy", "sampled", "tokenize"};
  Arguments bench = {"bench", "--repeats", "2", "-t", "1"};
  for (const std::string& name : names) bench = bench + Arguments{"--cases", name};
  const Json result = gpt2.get_json(bench);
  CHECK(result["threads"] == 1);
  REQUIRE(result["cases"].size() == names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    CHECK(result["cases"][i]["name"] == names[i]);
    const std::vector<float> rates = flatten_numbers(result["cases"][i]["rates"]);
    CHECK(std::ranges::count_if(rates, [](float rate) { return rate > 0; }) == 2);
  }
  const auto table = parse_table(gpt2.get_stdout({"bench", "--cases", "tokenize,startup", "--repeats", "1"}), '\t');
  CHECK(get_column(table, "unit") == Arguments{"MB/s", "starts/s"});
  gpt2.check_rejected(2, {"bench", "--cases", "prefill-65", "-q"}, "prefill-65");
}

TEST_CASE("bench quality matches the reference perplexity", "[cli]") {
  const TinyModel model;
  const std::string text = "My dog barks, so my cow moos.";
  const double perplexity =
      std::exp(-sum_reference_logprobs(model, to_byte_ids(text)) / static_cast<double>(text.size() - 1));
  const Json quality = CliRunner(model.path()).get_json({"bench", text, "--cases", "quality"})["quality"];
  check_json_subset(quality["perplexity_fp32"], perplexity, 0, 1e-5);
  check_json_subset(quality["perplexity_int8"], perplexity, 0, 0.05);
  CHECK(quality["kl"] > 0);
}

}  // namespace gpt2::test
