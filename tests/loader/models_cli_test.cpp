// Checkpoint variants that the CLI must run, or reject because it would compute a different model.

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"

namespace gpt2::test {
namespace {

const std::string kText = "My dog barks.";

/// Checks the log-probabilities of the checkpoint in `directory` against the reference forward pass of `model`.
void check_scores_match(const std::filesystem::path& directory, const TinyModel& model) {
  Json logprobs = CliRunner(directory).get_json({"score", kText})["logprobs"];
  logprobs.erase(0);
  check_json_subset(logprobs, compute_reference_logprobs(model, to_byte_ids(kText)), 2e-5);
}

TinyTensor make_filled_tensor(std::size_t count, float value) { return {{count}, std::vector(count, value)}; }

void check_parameter_total(const TinyModel& model) {
  std::size_t total = 0;
  for (const auto& [name, tensor] : model.weights) total += tensor.values.size();
  CHECK(CliRunner(model.path()).get_json({"params"})["total"] == total);
}

}  // namespace

TEST_CASE("an unmerged adapter is rejected, except by params", "[cli]") {
  TinyModel model({.prefix = "transformer."});
  const auto add_lora = [&](const std::string& layer, const std::string& suffix) {
    model.weights[layer + ".lora_A" + suffix] = {{2, 21}, std::vector(42, 0.5F)};
    model.weights[layer + ".lora_B" + suffix] = {{21, 2}, std::vector(42, 0.5F)};
  };
  SECTION("an adapter beside the weights") {
    write_bytes(model.directory / "adapter_config.json", R"({"peft_type": "LORA", "r": 2})");
  }
  SECTION("LoRA tensors") { add_lora("h.0.attn.c_proj", ".weight"); }
  SECTION("LoRA tensors with an adapter's name, in shards") {
    model.options.shard_count = 3;
    add_lora("h.1.attn.c_proj", ".default.weight");
  }
  SECTION("a bias on the LM head") {
    model.weights["lm_head.bias"] = make_filled_tensor(kTinyVocabSize, 0);
    model.weights["lm_head.bias"].values.back() = 1;
  }
  std::filesystem::remove(model.directory / "model.safetensors");
  model.save();
  const CliRunner gpt2(model.path());
  for (const char* command : {"score", "generate", "activations", "explain", "scan"}) {
    gpt2.check_rejected(1, {command, kText, "-o", "out"}, "merge");
  }
  check_parameter_total(model);
}

TEST_CASE("an adapter is detected when --model is the weights file", "[cli]") {
  const TinyModel model;
  write_bytes(model.directory / "adapter_config.json", R"({"peft_type": "LORA", "r": 2})");
  CliRunner(model.directory / "model.safetensors").check_rejected(1, {"score", kText}, "merge");
}

TEST_CASE("a tensor that does not affect the logits is accepted and counted", "[cli]") {
  TinyModel model;
  SECTION("a bias of zeros on the LM head") { model.weights["lm_head.bias"] = make_filled_tensor(kTinyVocabSize, 0); }
  SECTION("a classifier's head") { model.weights["score.weight"] = {{2, 21}, std::vector(42, 0.5F)}; }
  model.save();
  check_scores_match(model.path(), model);
  check_parameter_total(model);
}

TEST_CASE("params counts a stored LM head if it differs from the embedding, regardless of the config", "[cli]") {
  TinyModel model;
  const CliRunner gpt2(model.path());
  const Json total = gpt2.get_json({"params"})["total"];
  model.weights["lm_head.weight"] = model.weights.at("wte.weight");
  model.save();
  check_json_subset(gpt2.get_json({"params"}), {{"total", total}, {"tied_head", true}});

  model.weights["lm_head.weight"].values.back() += 1;
  model.save();
  check_parameter_total(model);
}

TEST_CASE("a missing bias is zero", "[cli]") {
  const std::string suffix = GENERATE(".bias", "c_attn.bias", "h.1.mlp.c_proj.bias", "ln_f.bias");
  INFO(suffix);
  TinyModel zeroed;
  TinyModel stored;
  for (auto& [name, tensor] : zeroed.weights) {
    if (!name.ends_with(suffix)) continue;
    std::ranges::fill(tensor.values, 0);
    stored.weights.erase(name);
  }
  stored.save();
  check_scores_match(stored.path(), zeroed);
  check_parameter_total(stored);
}

TEST_CASE("the names of wrapped and of early checkpoints are accepted", "[cli]") {
  const TinyModel model({.tie_word_embeddings = GENERATE(true, false)});
  TinyWeights renamed;
  for (const auto& [name, tensor] : model.weights) {
    renamed["_orig_mod.model." + (name.starts_with("lm_head") ? "lm_head.decoder.weight" : "transformer." + name)] =
        tensor;
  }
  write_bytes(model.directory / "model.safetensors", serialize_safetensors(renamed, model.options));
  check_scores_match(model.path(), model);
  check_parameter_total(model);
}

TEST_CASE("transformers' GELU aliases are accepted", "[cli]") {
  const auto [name, equivalent_name] =
      GENERATE(table<std::string, std::string>({{"gelu_python", "gelu"}, {"gelu_accurate", "gelu_new"}}));
  check_scores_match(TinyModel({.activation = name}).path(), TinyModel({.activation = equivalent_name}));
}

TEST_CASE("an empty normalizer sequence is a no-op", "[cli]") {
  const TinyModel model;
  Json definition = Json::parse(create_tiny_tokenizer_json());
  definition["normalizer"] = {{"type", "Sequence"}, {"normalizers", Json::array()}};
  write_bytes(model.directory / "tokenizer.json", definition.dump());
  check_scores_match(model.path(), model);
}

TEST_CASE("--ids works without a tokenizer, and text input does not", "[cli]") {
  const TinyModel model;
  std::filesystem::remove(model.directory / "tokenizer.json");
  const CliRunner gpt2(model.path());
  const Ids ids = {5, 200, 262};
  const reference::Result expected = reference::forward(model, ids);
  const auto argmax = std::ranges::max_element(expected.logits.back()) - expected.logits.back().begin();

  gpt2.check_rejected(1, {"score", kText}, "tokenizer");
  check_json_subset(gpt2.get_json({"score", "--ids", "5,200,262"}),
                    {{"ids", ids}, {"logprob", sum_reference_logprobs(model, ids)}}, 1e-4);
  check_json_subset(gpt2.get_json({"activations", "--ids", "5,200,262"})["values"][2][1],
                    expected.sites.at({"mlp_post", 1})[2], 1e-4);
  CHECK(gpt2.get_json({"generate", "--ids", "5,200,262", "-n", "1", "--temperature", "0"})["ids"] == Json{argmax});
  CHECK(gpt2.get_json({"explain", "--ids", "5,200,262"})["target_id"] == argmax);
}

}  // namespace gpt2::test
