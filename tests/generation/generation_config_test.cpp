#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "gpt2/generate.hpp"
#include "support/catch.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

const Arguments kGenerateCommand = {"generate", "abc", "--seed", "1"};

/// Returns generate's JSON output on a tiny model with `config` as its generation_config.json.
Json generate_with_config(const std::string& config, const Arguments& arguments) {
  const TinyModel model;
  write_bytes(model.directory / "generation_config.json", config);
  return CliRunner(model.path()).get_json(kGenerateCommand + arguments);
}

}  // namespace

TEST_CASE("GPT-2 matches transformers under a generation_config.json", "[generate][real]") {
  const auto stock_directory = find_real_model();
  if (!stock_directory) return;
  const TempDirectory directory;
  for (const char* name : {"config.json", "tokenizer.json"})
    write_bytes(directory / name, read_bytes(*stock_directory / name));
  Engine engine{Model(*stock_directory)};
  const auto generate_text = [&](const char* json, const char* prompt = "The river bank was") {
    Json config = {{"do_sample", false}, {"max_new_tokens", 6}};
    config.merge_patch(Json::parse(json));
    write_bytes(directory / "generation_config.json", config.dump());
    return generate(engine, Tokenizer(directory.path()), prompt, load_generation_defaults(directory.path())).text;
  };
  CHECK(generate_text("{}") == " a major source of water for");
  CHECK(generate_text(R"({"suppress_tokens": [257, 262, 21050, 99999]})") == " built in 1848 and was");
  CHECK(generate_text(R"({"begin_suppress_tokens": [257, 262, 21050, 3170]})") == " once a place of great beauty");
  CHECK(generate_text(R"({"bad_words_ids": [[257], [286, 262], [21050]]})") == " built in the early 1800s");
  CHECK(generate_text(R"({"max_new_tokens": null, "max_length": 7})") == " a major source");
  CHECK(generate_text(R"({"min_length": 10})", "Thanks for reading!\n\nAdvertisements") == "\n\nShare this: Twitter");
  CHECK(generate_text(R"({"num_beams": 3, "max_new_tokens": 14, "eos_token_id": [13, 50256]})") ==
        " built in the late 19th century.");
  CHECK(generate_text(R"({"num_beams": 2, "max_new_tokens": 14, "eos_token_id": [13, 11, 262], "length_penalty": 2,
                          "early_stopping": true})") == " built in the");
  CHECK(generate_text(R"({"num_beams": 2, "max_new_tokens": 14, "eos_token_id": [13, 11, 262], "length_penalty": 2,
                          "early_stopping": "never"})") ==
        " built in 1848 and was named after a river in India named after");
}

TEST_CASE("generation_config.json sets defaults, and options override them", "[cli]") {
  // The config with the first options must equal the second options without a config.
  const auto [config, overrides, equivalent] = GENERATE(table<std::string, Arguments, Arguments>({
      {R"({"_from_model_config": true, "use_cache": false, "typical_p": 1.0, "top_k": null})", {}, {}},
      {R"({"do_sample": false, "temperature": 0.7})", {}, {"--temperature", "0"}},
      {R"({"do_sample": false, "top_k": 5})", {"--temperature", "2"}, {"--temperature", "2", "--top-k", "5"}},
      {R"({"do_sample": true})", {}, {"--temperature", "1"}},
      {R"({"do_sample": true, "temperature": 1.5, "top_k": 0, "top_p": 0.5, "min_p": 0.25})",
       {},
       {"--temperature", "1.5", "--top-k", "0", "--top-p", "0.5", "--min-p", "0.25"}},
      {R"({"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 9})",
       {},
       {"--repetition-penalty", "1.5", "--no-repeat-ngram", "2", "--min-tokens", "9"}},
      {R"({"max_new_tokens": 5, "max_length": 4})", {}, {"-n", "5"}},
      {R"({"max_length": 8})", {}, {"-n", "5"}},
      {R"({"max_length": 2})", {"-n", "7"}, {"-n", "7"}},
      {R"({"num_beams": 3, "length_penalty": 2})", {"-n", "7"}, {"-n", "7", "--beams", "3", "--length-penalty", "2"}},
      {R"({"num_beams": 3})", {"--temperature", "2"}, {"--temperature", "2"}},
      {R"({"num_beams": 3, "do_sample": true})", {"--beams", "1"}, {"--temperature", "1"}},
      {R"({"num_beams": 3, "do_sample": true})", {"-n", "7", "--beams", "2"}, {"-n", "7", "--beams", "2"}},
      {R"({"num_return_sequences": 3, "do_sample": true})", {"-n", "7", "--beams", "2"}, {"-n", "7", "--beams", "2"}},
      {R"({"typical_p": 0.5})", {"--temperature", "0"}, {"--temperature", "0"}},
      {R"({"stop_strings": ["a", "e"]})", {}, {"--stop", "a", "--stop", "e"}},
      {R"({"stop_strings": "a"})", {"--stop", "zz"}, {"--stop", "zz"}},
  }));
  INFO(config);
  const Json actual = generate_with_config(config, overrides);
  const Json expected = generate_with_config("{}", equivalent);
  CHECK(actual["ids"] == expected["ids"]);
  CHECK(actual["text"] == expected["text"]);
}

TEST_CASE("token constraints of generation_config.json apply in each decoding mode", "[cli]") {
  const Arguments mode = GENERATE(Arguments{}, Arguments{"--beams", "2"}, Arguments{"--precision", "int8"});
  ConstantLogitModel model('x', 60);
  model.weights.at("lm_head.weight").values['y' * model.options.hidden_size] = 30;
  model.save();
  const auto generate_text = [&](const char* config, const Arguments& arguments = {}) {
    write_bytes(model.directory / "generation_config.json", config);
    return CliRunner(model.path()).get_json(kGenerateCommand + Arguments{"-n", "3"} + mode + arguments)["text"];
  };
  CHECK(generate_text(R"({"suppress_tokens": [120]})") == "yyy");
  CHECK(generate_text(R"({"begin_suppress_tokens": [120]})") == "yxx");
  CHECK(generate_text(R"({"bad_words_ids": [[120, 120]]})") == "xyx");
  CHECK(generate_text(R"({"bad_words_ids": [[120]]})", {"--ban", "y"}) == "xxx");
  CHECK(generate_text(R"({"eos_token_id": [120, 268], "min_length": 5})") == "yyx");
}

TEST_CASE("config.json supplies the defaults only when generation_config.json is absent", "[generate]") {
  const TempDirectory directory;
  write_bytes(directory / "config.json",
              R"({"top_k": 7, "max_length": 20, "task_specific_params": {"text-generation": {"top_p": 0.5}}})");
  CHECK(load_generation_defaults(directory / "model.safetensors").sampler.top_k == 7);
  CHECK(load_generation_defaults(directory.path()).sampler.top_p == 1);
  CHECK(load_generation_defaults(directory.path()).max_tokens == 64);
  write_bytes(directory / "generation_config.json", "{}");
  CHECK(load_generation_defaults(directory.path()).sampler.top_k == 50);
}

TEST_CASE("an unsupported or invalid key is rejected by name, but only when generating", "[cli]") {
  const auto [config, message] = GENERATE(table<std::string, std::string>({
      {R"({"sequence_bias": [[[5], 2.0]]})", "sequence_bias ("},
      {R"({"forced_eos_token_id": 268})", "forced_eos_token_id (268) is not supported"},
      {R"({"do_sample": true, "typical_p": 0.5})", "typical_p (0.5) is not supported"},
      {R"({"do_sample": false, "penalty_alpha": 0.5})", "penalty_alpha (0.5) is not supported"},
      {R"({"do_sample": true, "num_beams": 2})", "do_sample (true) is not supported in beam search"},
      {R"({"top_k": -1})", "top_k is -1"},
      {R"({"temperature": "hot"})", "temperature must be a number"},
      {R"({"bad_words_ids": [5]})", "bad_words_ids must be a list"},
      {R"({"bad_words_ids": [[269]]})", "bad_words_ids has an id outside"},
      {R"({"max_length": 3})", "reaches max_length (3)"},
  }));
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Json expected = gpt2.get_json({"score", "abc"});
  write_bytes(model.directory / "generation_config.json", config);
  gpt2.check_rejected(1, kGenerateCommand, message);
  CHECK(gpt2.get_json({"score", "abc"}) == expected);
}

}  // namespace gpt2::test
