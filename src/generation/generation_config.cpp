// Maps the keys of transformers' GenerationConfig to GenerateOptions.

#include "gpt2/generate.hpp"
#include "io/file_format.hpp"
#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

class GenerationConfigReader {
 public:
  explicit GenerationConfigReader(const Path& model_path) {
    const Path directory = get_model_directory(model_path);
    path_ = directory / "generation_config.json";
    const bool is_legacy = !exists(path_);
    if (is_legacy) path_ = directory / "config.json";
    if (exists(path_)) config_ = read_json_object(path_);
    if (is_legacy) {
      // Early versions of transformers wrote their own defaults into every config.json.
      const Json library_defaults = {{"max_length", 20}, {"do_sample", false}, {"temperature", 1}};
      for (const auto& item : library_defaults.items()) {
        if (config_[item.key()] == item.value()) config_.erase(item.key());
      }
    }
    read_supported_keys();
    read_unsupported_keys();
  }

  GenerateOptions options;

 private:
  void read_supported_keys() {
    read("max_new_tokens", options.max_tokens);
    if (!has("max_new_tokens") && read("max_length", options.max_length)) options.max_tokens = *options.max_length;
    if (!read("min_new_tokens", options.min_tokens)) read("min_length", options.min_length);
    read("num_return_sequences", options.samples);
    read("stop_strings", options.stop);
    read("bad_words_ids", options.bad_words_ids);
    read("suppress_tokens", options.suppress_tokens);
    read("begin_suppress_tokens", options.begin_suppress_tokens);

    SamplerOptions& sampler = options.sampler;
    std::optional<bool> do_sample;
    if (read("do_sample", do_sample)) sampler.temperature = 1;
    read("temperature", sampler.temperature);
    if (do_sample == false) sampler.temperature = 0;
    read("top_k", sampler.top_k);
    read("top_p", sampler.top_p);
    read("min_p", sampler.min_p);
    read("repetition_penalty", sampler.repetition_penalty);
    read("no_repeat_ngram_size", sampler.no_repeat_ngram);

    read("num_beams", options.beams);
    read("length_penalty", options.length_penalty);
    read("early_stopping", options.early_stopping);
    if (options.beams > 1) reject_unless("do_sample", false, DecodingMode::beam_search);
  }

  void read_unsupported_keys() {
    for (const char* key :
         {"constraints", "dola_layers", "exponential_decay_length_penalty", "force_words_ids", "forced_bos_token_id",
          "forced_eos_token_id", "max_time", "sequence_bias", "watermarking_config"})
      reject_unless(key, nullptr);
    for (const char* key : {"encoder_repetition_penalty", "guidance_scale"}) reject_unless(key, 1);
    reject_unless("encoder_no_repeat_ngram_size", 0);
    reject_unless("token_healing", false);
    reject_unless("penalty_alpha", 0, DecodingMode::greedy);
    if (!has("do_sample")) reject_unless("penalty_alpha", 0, DecodingMode::sampling);
    for (const char* key : {"epsilon_cutoff", "eta_cutoff"}) reject_unless(key, 0, DecodingMode::sampling);
    reject_unless("top_h", nullptr, DecodingMode::sampling);
    reject_unless("typical_p", 1, DecodingMode::sampling);
    reject_unless("num_beam_groups", 1, DecodingMode::beam_search);
    reject_unless("renormalize_logits", false, DecodingMode::beam_search);
  }

  [[nodiscard]] bool has(const char* key) const { return !get_member(config_, key).is_null(); }

  /// Records `key` as unsupported in `mode`, or in every mode, unless it has `neutral_value`.
  void reject_unless(const char* key, const Json& neutral_value, std::optional<DecodingMode> mode = std::nullopt) {
    if (!has(key) || config_[key] == neutral_value) return;
    const char* context = mode == DecodingMode::beam_search ? " in beam search" : "";
    options.unsupported_settings.push_back(
        {key, mode,
         fmt::format("{}: {} ({}) is not supported{}; remove the key to generate without it", path_.string(), key,
                     format_excerpt(config_[key]), context)});
  }

  /// Stores the value of `key` in `target`. Returns false if it is absent or null.
  template <class Target>
  bool read(const char* key, Target& target) {
    if (!has(key)) return false;
    parse(config_[key], fmt::format("{}: {}", path_.string(), key), target);
    return true;
  }

  static void check_type(bool is_valid, const Json& value, const std::string& name, const char* expected) {
    if (!is_valid) fail("{} must be {}, not {}", name, expected, format_excerpt(value));
  }
  static void parse(const Json& value, const std::string& name, std::size_t& target) {
    target = get_integer_in_range(value, 0, INT64_MAX, name);
  }
  static void parse(const Json& value, const std::string& name, Token& target) {
    target = static_cast<Token>(get_integer_in_range(value, 0, INT32_MAX, name));
  }
  static void parse(const Json& value, const std::string& name, float& target) {
    check_type(value.is_number(), value, name, "a number");
    target = value;
  }
  static void parse(const Json& value, const std::string& name, bool& target) {
    check_type(value.is_boolean(), value, name, "true or false");
    target = value;
  }
  static void parse(const Json& value, const std::string& name, std::string& target) {
    check_type(value.is_string(), value, name, "a string");
    target = value;
  }
  static void parse(const Json& value, const std::string& name, EarlyStopping& target) {
    check_type(value.is_boolean() || value == "never", value, name, R"(true, false or "never")");
    if (value != false) target = value == true ? EarlyStopping::always : EarlyStopping::never;
  }
  template <class Value>
  static void parse(const Json& value, const std::string& name, std::optional<Value>& target) {
    parse(value, name, target.emplace());
  }
  template <class Item>
  static void parse(const Json& value, const std::string& name, std::vector<Item>& target) {
    check_type(value.is_array() || value.is_string(), value, name, "a list");
    for (const Json& item : value) parse(item, name, target.emplace_back());  // A string iterates as one item.
  }

  Path path_;
  Json config_;
};

}  // namespace

GenerateOptions load_generation_defaults(const Path& model_path) { return GenerationConfigReader(model_path).options; }

}  // namespace gpt2
