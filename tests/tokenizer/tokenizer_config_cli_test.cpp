// How a model's configuration files determine token ids, BOS and EOS. The goldens come from AutoTokenizer, through the
// scripts in scripts/reference.

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

using Ids = std::vector<int>;
using OrderedJson = nlohmann::ordered_json;  // The order of a config file's keys can determine ids.

constexpr int kDefaultId = 50256;  // transformers' default bos_token_id and eos_token_id.

TinyOptions create_minimal_options(std::size_t vocab_size) {
  return {.layer_count = 1, .head_count = 1, .hidden_size = 4, .intermediate_size = 4, .vocab_size = vocab_size};
}

/// A model whose files a test replaces.
class ModelFixture {
 public:
  explicit ModelFixture(std::size_t vocab_size) : model_(create_minimal_options(vocab_size)), gpt2_(model_.path()) {}

  [[nodiscard]] const CliRunner& gpt2() const { return gpt2_; }
  void write(const std::string& name, const std::string& bytes) const { write_bytes(model_.directory / name, bytes); }
  void remove(const std::string& name) const { std::filesystem::remove(model_.directory / name); }

  /// Writes config.json, with no token ids but those in `settings`.
  void write_config(const OrderedJson& settings) const {
    OrderedJson config = OrderedJson::parse(create_tiny_config(model_.options));
    config.erase("eos_token_id");
    config.update(settings);
    write("config.json", config.dump());
  }

  /// Returns the output of `generate` for a model that always predicts `id`.
  [[nodiscard]] Json generate_forced_token(int id, const Arguments& arguments) const {
    TinyWeights weights = model_.weights;
    weights["ln_f.weight"].values = {0, 0, 0, 0};
    weights["ln_f.bias"].values = {1, 0, 0, 0};
    weights["wte.weight"].values.at(id * model_.options.hidden_size) = 20;
    write("model.safetensors", serialize_safetensors(weights, model_.options));
    return gpt2_.get_json(Arguments{"generate", "-n", "2", "--temperature", "0"} + arguments);
  }

  void check_bos(int id) const {
    const Ids expected = {id, kTinyHello};
    CHECK(gpt2_.get_json({"tokenize", "Hello", "--bos"})["ids"] == expected);
    CHECK(gpt2_.get_json({"score", "Hello", "--bos"})["ids"] == expected);
    CHECK(gpt2_.get_json({"score", "Hello", "--by", "word"})["ids"] == expected);
    CHECK(gpt2_.get_json({"generate", "Hello", "--bos", "-n", "1"})["prompt_ids"] == expected);
    CHECK(gpt2_.get_json({"generate", "", "-n", "1"})["prompt_ids"] == Ids{id});
  }

  void check_eos(const Ids& eos_ids, const Ids& non_eos_ids) const {
    for (const int id : eos_ids) {
      INFO("should stop at " << id);
      check_json_subset(generate_forced_token(id, {"Hello"}),
                        {{"finish", "eos"}, {"ids", id == '.' ? Ids{id} : Ids{}}});
    }
    for (const int id : non_eos_ids) {
      INFO("should not stop at " << id);
      check_json_subset(generate_forced_token(id, {"Hello"}), {{"finish", "length"}, {"ids", Ids{id, id}}});
    }
  }

 private:
  TinyModel model_;
  CliRunner gpt2_;
};

// The goldens.

std::string read_golden(const std::string& name) {
  return read_bytes(std::filesystem::path(GPT2_TESTS_DIR) / "golden" / "settings" / name);
}

OrderedJson patch_vocabulary(const OrderedJson& changes) {
  static const OrderedJson tiny = OrderedJson::parse(create_tiny_vocab_json());
  OrderedJson entries = tiny;
  entries.merge_patch(changes);
  return entries;
}

std::string expand_golden_file(const std::string& name, OrderedJson value) {
  if (name == "merges.txt") {
    const std::vector<std::string> lines = split_lines(create_tiny_merges_txt());
    std::string text;
    for (int line = 0; line <= value.get<int>(); ++line) text += lines.at(line) + "\n";
    return text;
  }
  if (name == "vocab.json") return patch_vocabulary(value).dump();
  if (name == "tokenizer.json") {
    static const OrderedJson merges = OrderedJson::parse(create_tiny_tokenizer_json())["model"]["merges"];
    OrderedJson& model = value["model"];
    model.update({{"type", "BPE"}, {"vocab", patch_vocabulary(model["vocab"])}, {"merges", merges}});
  }
  return value.dump();
}

void write_golden_files(const ModelFixture& fixture, const OrderedJson& files) {
  fixture.remove("tokenizer.json");
  for (const auto& file : files.items()) fixture.write(file.key(), expand_golden_file(file.key(), file.value()));
  OrderedJson config = files["config.json"];
  config["eos_token_id"] = kDefaultId;
  fixture.write_config(config);
}

/// config.json has no valid token id here, so the tokenizer's BOS and EOS apply.
void check_bos_and_eos(const ModelFixture& fixture, const Json& golden) {
  const Json& inserted = golden["ids"].back();  // The last text is empty.
  const Json bos_id = Json::array({golden["bos"]});
  if (!golden["bos"].is_null() && (inserted.empty() || inserted == bos_id)) {
    CHECK(fixture.gpt2().get_json({"generate", "", "-n", "1"})["prompt_ids"] == bos_id);
  }
  if (!golden["eos"].is_null()) CHECK(fixture.generate_forced_token(golden["eos"], {"--ids", "0"})["finish"] == "eos");
}

// Fixtures for BOS and EOS.

constexpr int kCustomBos = 269;  // "<|begin|>"
constexpr int kCustomEos = 270;  // "<|end|>"

Json create_added_token(int id, const std::string& content) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

/// The tiny tokenizer with "<|begin|>" and "<|end|>" added.
std::string create_tokenizer_with_custom_bos_eos() {
  Json tokenizer = Json::parse(create_tiny_tokenizer_json());
  tokenizer["added_tokens"] = {create_added_token(kTinyEndOfText, "<|endoftext|>"),
                               create_added_token(kCustomBos, "<|begin|>"), create_added_token(kCustomEos, "<|end|>")};
  return tokenizer.dump();
}

/// The tiny tokenizer, padded with regular tokens so that `last_piece` has kDefaultId.
std::string create_large_tokenizer(const std::string& last_piece, bool is_added) {
  std::string entries;
  for (int id = kTinyVocabSize; id < kDefaultId; ++id) {
    entries += "\"w" + std::to_string(id) + "\":" + std::to_string(id) + ",";
  }
  entries += Json(last_piece).dump() + ":" + std::to_string(kDefaultId) + ",";
  std::string tokenizer =
      create_tiny_tokenizer_json(true, is_added ? "," + create_added_token(kDefaultId, last_piece).dump() : "");
  const std::string vocab_marker = R"("vocab":{)";
  return tokenizer.insert(tokenizer.find(vocab_marker) + vocab_marker.size(), entries);
}

/// The contents of the JSON files, where "" is a missing file.
struct ConfigFiles {
  std::string config = "{}";
  std::string generation{};
  std::string tokenizer_config{};
  std::string special_tokens{};

  void write_to(const ModelFixture& fixture) const {
    fixture.write_config(OrderedJson::parse(config));
    if (!generation.empty()) fixture.write("generation_config.json", generation);
    if (!tokenizer_config.empty()) fixture.write("tokenizer_config.json", tokenizer_config);
    if (!special_tokens.empty()) fixture.write("special_tokens_map.json", special_tokens);
  }
};

const std::string kDefaults = R"({"bos_token_id": 50256, "eos_token_id": 50256})";
const std::string kCustomIds = R"({"bos_token_id": 269, "eos_token_id": 270})";
const std::string kCustomNames = R"({"bos_token": "<|begin|>", "eos_token": "<|end|>"})";

}  // namespace

TEST_CASE("each golden configuration gives AutoTokenizer's ids, or an error that names the setting",
          "[cli][settings]") {
  static const std::vector<std::string> lines = split_lines(read_golden("directories.jsonl"));
  REQUIRE(lines.size() >= 200);
  const std::string& line = lines[GENERATE(range(std::size_t{0}, lines.size()))];
  const Json golden = Json::parse(line);
  const OrderedJson files = OrderedJson::parse(line)["files"];
  const ModelFixture fixture(320);
  write_golden_files(fixture, files);

  const ProcessResult result =
      fixture.gpt2().run({"tokenize", "--jsonl", "--json", "--quiet"}, read_golden("texts.jsonl"));
  INFO("seed " << golden["seed"] << ": " << files << "\nmay reject " << golden["may_refuse"] << "\n"
               << result.stderr_text);
  if (result.status != 0) {
    const auto is_named = [&](const Json& name) { return contains(result.stderr_text, name.get<std::string>()); };
    CHECK(result.status == 1);
    CHECK(result.stdout_text.empty());
    CHECK(std::any_of(golden["may_refuse"].begin(), golden["may_refuse"].end(), is_named));
    return;
  }
  Json ids = Json::array();
  for (const Json& record : parse_json_lines(result.stdout_text)) ids.push_back(record["ids"]);
  REQUIRE(ids == golden["ids"]);
  check_bos_and_eos(fixture, golden);
}

TEST_CASE("add_prefix_space in tokenizer_config.json overrides tokenizer.json in every command", "[cli][settings]") {
  const ModelFixture fixture(kTinyVocabSize);
  fixture.write("tokenizer_config.json", R"({"add_prefix_space": true})");
  const Ids expected = {258, ' ', kTinyHello};  // " the", " ", "Hello"
  CHECK(fixture.gpt2().get_json({"tokenize", "the Hello"})["ids"] == expected);
  CHECK(fixture.gpt2().get_json({"score", "the Hello"})["ids"] == expected);
  CHECK(fixture.gpt2().get_json({"generate", "the Hello", "-n", "1"})["prompt_ids"] == expected);
}

TEST_CASE("BOS comes from the tokenizer config, then the model configs, then the vocabulary", "[cli][settings]") {
  struct Case {
    std::string name;
    ConfigFiles files;
    int bos_id;
  };
  const std::vector<Case> cases = {
      {"all files agree", {kCustomIds, kCustomIds, kCustomNames}, kCustomBos},
      {"config.json alone", {kCustomIds}, kCustomBos},
      {"an explicit regular token", {R"({"bos_token_id": 10})"}, '\n'},
      {"id 0", {R"({"bos_token_id": 0, "eos_token_id": 270})"}, 0},
      {"generation_config.json over config.json", {R"({"bos_token_id": 268})", kCustomIds}, kCustomBos},
      {"a generation_config.json without BOS", {kCustomIds, R"({"eos_token_id": 270})"}, kCustomBos},
      {"a generation_config.json with a null BOS", {kCustomIds, R"({"bos_token_id": null})"}, kCustomBos},
      {"a name over both configs", {R"({"bos_token_id": 268})", R"({"bos_token_id": 270})", kCustomNames}, kCustomBos},
      {"a name over the defaults", {kDefaults, kDefaults, kCustomNames}, kCustomBos},
      {"end-of-text by name", {kCustomIds, "", R"({"bos_token": "<|endoftext|>"})"}, kTinyEndOfText},
      {"special_tokens_map.json alone", {kDefaults, "", "", kCustomNames}, kCustomBos},
      {"special_tokens_map.json last", {kDefaults, "", R"({"bos_token": "<|end|>"})", kCustomNames}, kCustomBos},
      {"a name in a dict", {kDefaults, "", "", R"({"bos_token": {"content": "<|begin|>"}})"}, kCustomBos},
      {"a name that adds a token", {kDefaults, "", R"({"bos_token": "<new>"})"}, 271},
      {"a tokenizer config without BOS", {kCustomIds, "", R"({"eos_token": "<|end|>"})"}, kCustomBos},
      {"a tokenizer config with a null BOS", {kCustomIds, "", R"({"bos_token": null})"}, kCustomBos},
      {"a stale default id", {kDefaults, kDefaults}, kTinyEndOfText},
      {"end-of-text over EOS", {R"({"eos_token_id": 270})"}, kTinyEndOfText},
      {"null ids", {R"({"bos_token_id": null, "eos_token_id": null})"}, kTinyEndOfText},
  };
  const Case test_case = GENERATE_COPY(from_range(cases));
  INFO(test_case.name);
  const ModelFixture fixture(272);
  fixture.write("tokenizer.json", create_tokenizer_with_custom_bos_eos());
  test_case.files.write_to(fixture);
  fixture.check_bos(test_case.bos_id);
}

TEST_CASE("without BOS or <|endoftext|>, a sequence starts with the first EOS token", "[cli][settings]") {
  Json tokenizer = Json::parse(create_tiny_tokenizer_json());
  tokenizer["model"]["vocab"].erase("<|endoftext|>");
  tokenizer["added_tokens"] = {create_added_token(268, "<a>"), create_added_token(269, "<b>")};
  const ModelFixture fixture(270);
  fixture.write("tokenizer.json", tokenizer.dump());
  // GPT2Tokenizer would add "<|endoftext|>".
  const ConfigFiles files =
      GENERATE(ConfigFiles{R"({"eos_token_id": [269, 268]})", "", R"({"tokenizer_class": "PreTrainedTokenizerFast"})"},
               ConfigFiles{kDefaults, "", R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<b>"})"});
  INFO(files.config);
  files.write_to(fixture);
  fixture.check_bos(269);
}

TEST_CASE("add_bos_token adds BOS exactly once in every command", "[cli][settings]") {
  const ModelFixture fixture(270);
  fixture.remove("tokenizer.json");
  fixture.write("vocab.json", create_tiny_vocab_json());
  fixture.write("merges.txt", create_tiny_merges_txt());
  fixture.write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<|begin|>"})");
  const Ids expected = {kCustomBos, kTinyHello};
  CHECK(fixture.gpt2().get_json({"tokenize", "Hello"})["ids"] == expected);
  CHECK(fixture.gpt2().get_json({"score", "Hello"})["ids"] == expected);
  CHECK(fixture.gpt2().get_json({"generate", "Hello", "-n", "1"})["prompt_ids"] == expected);
  fixture.check_bos(kCustomBos);
}

TEST_CASE("EOS comes from generation_config.json, then config.json, then the tokenizer", "[cli][settings]") {
  struct Case {
    std::string name;
    ConfigFiles files;
    Ids eos_ids;
  };
  const std::string end_of_text = R"({"eos_token_id": 268})";
  const std::string null_eos = R"({"eos_token_id": null})";
  const std::vector<Case> cases = {
      {"all files agree", {kCustomIds, kCustomIds, kCustomNames}, {kCustomEos}},
      {"a list with a period", {end_of_text, R"({"eos_token_id": [268, 46]})"}, {kTinyEndOfText, '.'}},
      {"a number replaces config.json's", {end_of_text, R"({"eos_token_id": 46})"}, {'.'}},
      {"a list in config.json", {R"({"eos_token_id": [270, 46]})"}, {kCustomEos, '.'}},
      {"a generation_config.json without EOS", {kCustomIds, R"({"bos_token_id": 269})"}, {kCustomEos}},
      {"a generation_config.json with a null EOS", {kCustomIds, null_eos}, {kCustomEos}},
      {"an id over a name", {end_of_text, "", kCustomNames}, {kTinyEndOfText}},
      {"a stale default id", {kDefaults}, {kTinyEndOfText}},
      {"a default in a list", {kDefaults, R"({"eos_token_id": [50256, 46]})"}, {'.'}},
      {"a name over the defaults", {kDefaults, kDefaults, kCustomNames}, {kCustomEos}},
      {"special_tokens_map.json over the default", {kDefaults, "", "", kCustomNames}, {kCustomEos}},
      {"no id at all", {"{}", "", kCustomNames}, {kCustomEos}},
      {"null", {null_eos}, {}},
      {"null beside a name", {null_eos, "{}", kCustomNames}, {}},
      {"generation_config.json over null", {null_eos, kCustomIds}, {kCustomEos}},
  };
  const Case test_case = GENERATE_COPY(from_range(cases));
  INFO(test_case.name);
  const ModelFixture fixture(271);
  fixture.write("tokenizer.json", create_tokenizer_with_custom_bos_eos());
  test_case.files.write_to(fixture);
  Ids non_eos_ids = {'.', kTinyEndOfText, kCustomBos, kCustomEos};
  for (const int eos_id : test_case.eos_ids) std::erase(non_eos_ids, eos_id);
  fixture.check_eos(test_case.eos_ids, non_eos_ids);
}

TEST_CASE("beam search and --ignore-eos use the EOS tokens of generation_config.json", "[cli][settings]") {
  const ModelFixture fixture(kTinyVocabSize);
  fixture.write("generation_config.json", R"({"eos_token_id": [268, 46]})");
  check_json_subset(fixture.generate_forced_token('.', {"Hello", "--beams", "2"}),
                    {{"finish", "eos"}, {"ids", Ids{'.'}}, {"text", "."}});
  check_json_subset(fixture.generate_forced_token('.', {"Hello", "--ignore-eos"}),
                    {{"finish", "length"}, {"ids", Ids{'.', '.'}}});
}

TEST_CASE("token ids work with an unsupported tokenizer, and text is rejected with the cause", "[cli][settings]") {
  const auto [patch, cause] = GENERATE(table<std::string, std::string>(
      {{R"({"model": {"type": "WordPiece"}})", "model.type"},
       {R"({"model": {"type": "Unigram", "merges": null, "vocab": [["a", -1.5]]}})", "model.vocab"},
       {R"({"post_processor": {"type": "BertProcessing"}})", "post_processor"}}));
  const ModelFixture fixture(kTinyVocabSize);
  const Json expected = fixture.gpt2().get_json({"score", "--ids", "5,200,262"})["logprob"];
  Json tokenizer = Json::parse(create_tiny_tokenizer_json());
  tokenizer.merge_patch(Json::parse(patch));
  fixture.write("tokenizer.json", tokenizer.dump());
  CHECK(fixture.gpt2().get_json({"score", "--ids", "5,200,262"})["logprob"] == expected);
  check_json_subset(fixture.generate_forced_token(kTinyEndOfText, {"--ids", "5"}), {{"finish", "eos"}, {"ids", Ids{}}});
  fixture.gpt2().check_rejected(1, {"score", "Hello there"}, cause);
}

TEST_CASE("id 50256 is neither BOS nor EOS when it is a regular token", "[cli][settings]") {
  const ModelFixture fixture(kDefaultId + 1);
  fixture.write("tokenizer.json", create_large_tokenizer("gazed", false));
  const ConfigFiles files = GENERATE(ConfigFiles{kDefaults}, ConfigFiles{kDefaults, kDefaults}, ConfigFiles{"{}"},
                                     ConfigFiles{kDefaults, R"({"eos_token_id": [50256, 268]})"});
  INFO(files.config << " " << files.generation);
  files.write_to(fixture);
  fixture.check_bos(kTinyEndOfText);
  fixture.check_eos({kTinyEndOfText}, {kDefaultId});
}

TEST_CASE("id 50256 is BOS and EOS when it is an added token", "[cli][settings]") {
  const ModelFixture fixture(kDefaultId + 1);
  fixture.write("tokenizer.json", create_large_tokenizer("<|end|>", true));
  ConfigFiles{kDefaults}.write_to(fixture);
  fixture.check_bos(kDefaultId);
  fixture.check_eos({kDefaultId}, {kTinyEndOfText});
}

}  // namespace gpt2::test
