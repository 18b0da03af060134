// PyTorch files and peft adapters, against the log-probabilities of transformers and of the unmerged peft model.

#include "cli/program.hpp"
#include "gpt2/model.hpp"
#include "support/catch.hpp"
#include "support/checkpoint_fixtures.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

/// A copy of an adapter fixture with changes to its config.
struct AdapterCopy : TempDirectory {
  AdapterCopy(const std::string& name, const Json& changes) {
    std::filesystem::copy(get_fixture_path(name), path());
    Json config = Json::parse(read_bytes(path() / "adapter_config.json"));
    config.update(changes);
    write_bytes(path() / "adapter_config.json", config.dump());
  }
};

}  // namespace

TEST_CASE("each checkpoint and adapter matches transformers and peft", "[cli]") {
  const Json cases = read_fixture_results()["cases"];
  for (const auto& item : cases.items()) {
    INFO(item.key());
    const bool is_adapter = item.value().contains("adapter");
    const CliRunner gpt2(get_fixture_path(is_adapter ? "zip" : item.key()));
    const Arguments adapter = is_adapter ? Arguments{"--adapter", get_fixture_path(item.key())} : Arguments();
    check_json_subset(gpt2.get_json(get_fixture_score_arguments() + adapter), get_fixture_scores(item.key()), 2e-5);
    CHECK(gpt2.get_json(Arguments{"params"} + adapter).value("adapter", 0) == item.value().value("adapter", 0));
  }
}

TEST_CASE("an adapter applies in every precision, and does not change the total", "[cli]") {
  const CliRunner gpt2(get_fixture_path("zip"));
  const Arguments adapter = {"--adapter", get_fixture_path("dora")};
  for (const auto& [precision, tolerance] : {std::pair("int16", 2e-3), std::pair("int8", 0.1)}) {
    check_json_subset(gpt2.get_json(get_fixture_score_arguments() + adapter + Arguments{"--precision", precision}),
                      get_fixture_scores("dora"), tolerance);
  }
  check_json_subset(gpt2.get_json(Arguments{"params"} + adapter),
                    {{"total", gpt2.get_json({"params"})["total"]}, {"tied_head", true}});
}

TEST_CASE("an adapter as the model loads the base that its config names", "[cli]") {
  const AdapterCopy adapter("lora", {{"base_model_name_or_path", get_fixture_path("zip")}});
  for (const auto& path : {adapter.path(), adapter / "adapter_model.safetensors"})
    check_json_subset(CliRunner(path).get_json(get_fixture_score_arguments()), get_fixture_scores("lora"), 2e-5);
  CliRunner(adapter.path()).check_rejected(2, {"params", "--adapter", adapter.path()}, "itself an adapter");
  CliRunner(get_fixture_path("lora")).check_rejected(1, {"params"}, "does not name its base model");
  CliRunner(AdapterCopy("lora", {{"base_model_name_or_path", "/trainer/base"}}).path())
      .check_rejected(1, {"params"}, "pass the base model as --model");
}

TEST_CASE("a named file that would not be read is rejected", "[cli]") {
  const AdapterCopy adapter("lora", Json::object());
  write_bytes(adapter / "epoch2.safetensors", "");
  const CliRunner gpt2(get_fixture_path("zip"));
  gpt2.check_rejected(1, {"params", "--adapter", adapter / "epoch2.safetensors"}, "not the weights file");
  gpt2.check_rejected(1, {"params", "--tokenizer", adapter / "epoch2.safetensors"}, "the tokenizer must be");
}

TEST_CASE("an adapter beside weights applies only on request", "[cli]") {
  const AdapterCopy both("lora", Json::object());
  std::filesystem::copy(get_fixture_path("zip"), both.path());
  const CliRunner gpt2(both.path());
  gpt2.check_rejected(1, get_fixture_score_arguments(), "add --adapter");
  check_json_subset(gpt2.get_json(get_fixture_score_arguments() + Arguments{"--adapter", both.path()}),
                    get_fixture_scores("lora"), 2e-5);
}

TEST_CASE("an unsupported or mismatched adapter is rejected by name", "[cli]") {
  const auto [changes, message] = GENERATE(table<std::string, std::string>({
      {R"({"peft_type": "IA3"})", "peft_type is \"IA3\""},
      {R"({"init_lora_weights": "pissa_niter_4"})", "init_lora_weights is \"pissa_niter_4\""},
      {R"({"layer_replication": [[0, 2]]})", "layer_replication"},
      {R"({"alora_invocation_tokens": [1]})", "alora_invocation_tokens"},
      {R"({"r": 4})", "lora_A.weight has the shape [2, 6], but [4, 6]"},
      {R"({"r": 0})", "r is 0"},
      {R"({"use_dora": true})", "no tensor h.0.attn.c_attn.lora_magnitude_vector"},
      {R"({"target_modules": ["c_attn", "c_fc"]})", "no tensor h.0.mlp.c_fc.lora_A.weight"},
      {R"({"modules_to_save": ["ln_f"]})", "no tensor ln_f.bias"},
      {R"({"layers_to_transform": 0})", "h.1.attn.c_attn.lora_A.weight"},
      {R"({"rank_pattern": {"(": 2}})", "not a supported regular expression"},
      {R"({"rank_pattern": {"(a?){9999}": 2}})", "limits of a regular expression"},
  }));
  const AdapterCopy adapter("lora", Json::parse(changes));
  CHECK_FAILS(Model(ModelFiles{get_fixture_path("zip"), adapter.path()}), message);
}

TEST_CASE("the first matching pattern in the file applies", "[cli]") {
  const AdapterCopy adapter("lora", {{"alpha_pattern", "PATTERNS"}});
  std::string config = read_bytes(adapter / "adapter_config.json");
  write_bytes(adapter / "adapter_config.json",
              config.replace(config.find("\"PATTERNS\""), 10, R"({"c_attn": 5, "attn.c_attn": 50})"));
  check_json_subset(CliRunner(get_fixture_path("zip"))
                        .get_json(get_fixture_score_arguments() + Arguments{"--adapter", adapter.path()}),
                    get_fixture_scores("lora"), 2e-5);
}

TEST_CASE("an adapter is part of the fingerprint and the file identity", "[cli]") {
  const Model base(get_fixture_path("zip"));
  const ModelFiles files{get_fixture_path("zip"), get_fixture_path("dora")};
  CHECK(Model(files, 1).fingerprint() == Model(files, 3).fingerprint());
  CHECK(Model(files).fingerprint() != base.fingerprint());
  CHECK(Model(files).file_identity() != base.file_identity());
  CHECK(Model(ModelFiles{files.checkpoint, AdapterCopy("dora", {{"lora_alpha", 6}}).path()}).fingerprint() !=
        Model(files).fingerprint());
}

TEST_CASE("--tokenizer supplies the vocabulary, and the model keeps its EOS id", "[cli]") {
  const TinyModel source;
  const Arguments generate = {"generate", "Hello", "--temperature", "0"};
  const Json first_id = CliRunner(source.path()).get_json(generate)["ids"][0];
  const TinyModel model({.eos_token_id = first_id.dump()});
  std::filesystem::remove(model.directory / "tokenizer.json");
  const CliRunner gpt2(model.path());
  gpt2.check_rejected(1, generate, "--tokenizer");
  check_json_subset(gpt2.get_json(generate + Arguments{"--tokenizer", source.path()}),
                    {{"prompt_ids", {kTinyHello}}, {"ids", {first_id}}, {"finish", "eos"}});
  CliRunner(source.path())
      .check_rejected(1, generate + Arguments{"--tokenizer", model.path()}, "has no tokenizer.json");
  gpt2.check_rejected(2, generate + Arguments{"--adapter", ""}, "requires a path");
}

}  // namespace gpt2::test
