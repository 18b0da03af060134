#include "cli/program.hpp"
#include "gpt2/activations.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {

TEST_CASE("neuron names are accepted in both spellings", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments dump = {"activations", "My dog"};
  const Json expected = gpt2.get_json(dump + Arguments{"--layers", "1", "--neurons", "3,30"});
  CHECK(gpt2.get_json(dump + Arguments{"--neurons", "1.30,neuron.1.3"}) == expected);
  CHECK(gpt2.get_json(dump + Arguments{"--neurons", "1.3,1.30", "--layers", "last"}) == expected);
  gpt2.check_rejected(2, dump + Arguments{"--neurons", "0.3,1.30"}, "same neuron indices in every layer");
  gpt2.check_rejected(2, dump + Arguments{"--neurons", "1.3", "--layers", "0"}, "differ from the layers");
  gpt2.check_rejected(2, dump + Arguments{"--neurons", "1.3", "--site", "resid_pre"}, "not a neuron at the site");
  CHECK(gpt2.get_json({"neuron", "neuron.1.30"}) == gpt2.get_json({"neuron", "1.30"}));
  CHECK(gpt2.get_json({"score", "My dog", "--scale", "neuron.1.30=9"})["logprobs"] ==
        gpt2.get_json({"score", "My dog", "--scale", "1.30=9"})["logprobs"]);
}

TEST_CASE("a document with no position to pool gets no row, and the run continues", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string records = "{\"text\": \"\"}\n{\"text\": \"x\"}\n{\"text\": \"My dog\"}\n";
  for (const auto& [pool, one_token_rows] : {std::pair("mean", 0), {"max", 0}, {"last", 1}}) {
    const ProcessResult outcome = gpt2.run({"activations", "--jsonl", "--pool", pool}, records);
    CHECK(contains(outcome.stderr_text, "got no rows"));
    const std::vector<Json> results = parse_json_lines(outcome.stdout_text);
    REQUIRE(results.size() == 3);
    CHECK(results[0]["shape"][0] == 0);
    CHECK(results[1]["shape"][0] == one_token_rows);
    CHECK(results[2]["values"] == gpt2.get_json({"activations", "My dog", "--pool", pool})["values"]);
  }
}

TEST_CASE("a dump reports a context shift in its generation", "[cli]") {
  const TinyModel model;
  const Arguments dump = {"activations", "x", "--ignore-eos", "--pool", "last", "--generate"};
  CHECK(contains(CliRunner(model.path()).get_stderr(dump + Arguments{"70"}), "context"));
  CHECK(!contains(CliRunner(model.path()).get_stderr(dump + Arguments{"7"}), "context"));
}

TEST_CASE("a hook after the last dumped layer is called", "[activations]") {
  EngineFixture fixture;
  const auto [site, layer] = GENERATE(table<Site, std::size_t>({{Site::mlp_out, 1}, {Site::final_norm, 0}}));
  std::size_t row_count = 0;
  const auto hook =
      hook_at(site, layer, [&](std::size_t, std::span<const Row> rows, MatrixView) { row_count += rows.size(); });
  activations(fixture.engine, fixture.tokenizer, {"xyz"}, {.layers = {"0", "layer"}, .hooks = {hook}});
  CHECK(row_count == 3);
}

}  // namespace gpt2::test
