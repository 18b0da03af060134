#include "gpt2/model.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

Rows compute_sample_logits(const fs::path& path, Precision precision = Precision::fp32) {
  return compute_logits(path, {5, 200, 7, 7, 268}, {1, Isa::automatic, precision});
}

Config parse_config_members(const std::string& members) { return parse_config("{" + members + "}", "config.json"); }

}  // namespace

TEST_CASE("name prefixes, masks, sharding and alignment do not change the logits", "[loader]") {
  const TinyModel baseline;
  const Rows expected = compute_sample_logits(baseline.path());
  CHECK(is_bit_exact(compute_sample_logits(baseline.directory / "model.safetensors"), expected));
  CHECK(is_bit_exact(compute_sample_logits(TinyModel({.prefix = "transformer."}).path()), expected));
  CHECK(is_bit_exact(compute_sample_logits(TinyModel({.has_mask_tensors = true}).path()), expected));
  CHECK(is_bit_exact(compute_sample_logits(TinyModel({.shard_count = 4}).path()), expected));
  for (std::size_t padding = 1; padding < 8; ++padding) {
    CHECK(is_bit_exact(compute_sample_logits(TinyModel({.header_padding = padding}).path()), expected));
  }

  TinyModel tied({.prefix = "transformer."});
  tied.weights["lm_head.weight"] = tied.weights.at("wte.weight");
  tied.save();
  CHECK(is_bit_exact(compute_sample_logits(tied.path()), expected));
  tied.weights.erase("wte.weight");
  tied.save();
  CHECK(is_bit_exact(compute_sample_logits(tied.path()), expected));
}

TEST_CASE("a stored LM head that differs from the embedding overrides tie_word_embeddings", "[loader]") {
  TinyModel tiny({.tie_word_embeddings = false});
  tiny.options.tie_word_embeddings = true;
  tiny.save();
  CHECK(compute_max_error(compute_logits(tiny.path(), {1, 2}), reference::forward(tiny, {1, 2}).logits, 5e-5) <= 1);
}

TEST_CASE("the error for a corrupt model directory names the cause", "[loader]") {
  const TinyModel tiny;
  const fs::path weights = tiny.directory / "model.safetensors";
  std::string bytes = read_bytes(weights);

  write_bytes(weights, "version https://git-lfs.github.com/spec/v1\noid sha256:248d\nsize 548105171\n");
  CHECK_FAILS(Model(tiny.path()), "git lfs pull");
  write_bytes(weights, bytes.substr(0, bytes.size() - 1));
  CHECK_FAILS(Model(tiny.path()), "truncated");
  write_bytes(weights, "");
  CHECK_FAILS(Model(tiny.path()), "download it again");
  fs::remove(weights);
  CHECK_FAILS(Model(tiny.path()), "no model.safetensors");
  write_bytes(tiny.directory / "pytorch_model.bin", "PK\x03\x04 and so on");
  CHECK_FAILS(Model(tiny.path()), "no zip directory");
  CHECK_FAILS(Model(tiny.directory / "pytorch_model.bin"), "no zip directory");
  fs::create_symlink("deleted-blob", weights);
  CHECK_FAILS(Model(tiny.path()), "No such file");
  fs::remove(weights);
  write_bytes(weights, bytes);
  fs::remove(tiny.directory / "config.json");
  CHECK_FAILS(Model(tiny.path()), "config.json is missing");
}

TEST_CASE("tensors that do not match the config are rejected by name", "[loader]") {
  TinyModel tiny;
  std::string message;
  SECTION("a missing tensor") { tiny.weights.erase(message = "h.1.attn.c_attn.weight"); }
  SECTION("a transposed matrix") { std::ranges::reverse(tiny.weights.at(message = "h.0.mlp.c_fc.weight").shape); }
  SECTION("integers") { tiny.weights.at(message = "wpe.weight").dtype = "I32"; }
  SECTION("more layers than the config has") {
    tiny.options.layer_count = 1;
    message = "more than the 1 layers";
  }
  SECTION("an untied head that is missing") {
    tiny.options.tie_word_embeddings = false;
    message = "lm_head.weight";
  }
  SECTION("one tensor under two names") {
    tiny.weights["transformer.wpe.weight"] = tiny.weights.at("wpe.weight");
    message = "two names";
  }
  tiny.save();
  CHECK_FAILS(Model(tiny.path()), message);
}

TEST_CASE("the error for a missing shard names it", "[loader]") {
  const TinyModel tiny({.shard_count = 2});
  fs::remove(tiny.directory / "model-00002-of-00002.safetensors");
  CHECK_FAILS(Model(tiny.path()), "model-00002-of-00002.safetensors");
}

TEST_CASE("a NaN or infinite weight in any tensor is reported by name", "[loader]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::int8);
  const float non_finite = GENERATE(kNan, kInf);
  TinyModel tiny({.layer_count = 1, .context_length = 5, .activation = GENERATE("gelu_new", "gelu", "relu")});
  if (non_finite == kInf && tiny.options.activation == "relu") return;  // ReLU correctly maps -infinity to 0.
  for (auto& entry : tiny.weights) {
    CAPTURE(precision, non_finite, tiny.options.activation);
    float& weight = entry.second.values.back();
    const float original = std::exchange(weight, non_finite);
    tiny.save();
    CHECK_FAILS(compute_sample_logits(tiny.path(), precision), entry.first + " holds NaN");
    weight = original;
  }
}

TEST_CASE("an empty config is GPT-2 small", "[config]") {
  const Config config = parse_config_members(R"("n_inner": null, "reorder_and_upcast_attn": true, "pruned_heads": {})");
  CHECK(std::vector{config.layer_count, config.head_count, config.hidden_size, config.intermediate_size,
                    config.context_length,
                    config.vocab_size} == std::vector<std::size_t>{12, 12, 768, 3072, 1024, 50257});
  CHECK(config.activation == Activation::gelu_tanh);
}

TEST_CASE("a config may use generic names", "[config]") {
  const Config config = parse_config_members(
      R"("num_hidden_layers": 48, "num_attention_heads": 25, "hidden_size": 1600, "max_position_embeddings": 2048)");
  CHECK(std::vector{config.layer_count, config.head_count, config.intermediate_size, config.context_length} ==
        std::vector<std::size_t>{48, 25, 6400, 2048});
}

TEST_CASE("an unsupported or invalid config is rejected by key", "[config]") {
  const std::vector<std::pair<std::string, std::string>> fields = {{"model_type", R"("llama")"},
                                                                   {"activation_function", R"("silu")"},
                                                                   {"activation_function", "3"},
                                                                   {"add_cross_attention", "true"},
                                                                   {"pruned_heads", R"({"0": [1]})"},
                                                                   {"quantization_config", R"({"bits": 4})"},
                                                                   {"n_layer", "0"},
                                                                   {"n_layer", "-1"},
                                                                   {"n_layer", "1.5"},
                                                                   {"n_layer", R"("12")"},
                                                                   {"n_layer", "1000000"},
                                                                   {"n_head", "0"},
                                                                   {"n_embd", "770"},
                                                                   {"n_embd", "18446744073709551615"},
                                                                   {"n_inner", "1e300"},
                                                                   {"n_positions", "4294967296"},
                                                                   {"vocab_size", "[]"},
                                                                   {"layer_norm_epsilon", "-1"},
                                                                   {"layer_norm_epsilon", R"("small")"},
                                                                   {"scale_attn_weights", "1"}};
  for (const auto& field : fields)
    CHECK_FAILS(parse_config_members('"' + field.first + "\":" + field.second), field.first);
}

TEST_CASE("a config must be one JSON object within the size and depth limits", "[config]") {
  CHECK_FAILS(parse_config("", "config.json"), "config.json is not valid JSON");
  CHECK_FAILS(parse_config("{} {}", "config.json"), "not valid JSON");
  CHECK_FAILS(parse_config(std::string("{}\0{", 4), "config.json"), "NUL");
  CHECK_FAILS(parse_config("[]", "config.json"), "must be an object");
  CHECK_FAILS(parse_config("\xFF\xFE{", "config.json"), "UTF-16");
  CHECK_FAILS(parse_config_members(R"("n_layer": 1e999)"), "not valid JSON");
  CHECK_FAILS(parse_config_members(std::string(17 << 20, ' ')), "limit");
  const auto make_nested_json = [](std::size_t depth) {
    return R"("x":)" + std::string(depth, '[') + std::string(depth, ']');
  };
  CHECK_NOTHROW(parse_config_members(make_nested_json(127)));
  CHECK_FAILS(parse_config_members(make_nested_json(128)), "deeper");
  CHECK_FAILS(parse_config_members(make_nested_json(100000)), "deeper");
  CHECK_NOTHROW(parse_config_members(R"("x": "\")" + std::string(1000, '[') + '"'));
  CHECK_NOTHROW(parse_config("\xEF\xBB\xBF{}", "config.json"));
}

}  // namespace gpt2::test
