#include "gpt2/config.hpp"

#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxLayers = 256;
constexpr std::size_t kMaxHiddenSize = 16384;
constexpr std::size_t kMaxIntermediateSize = 65536;
constexpr std::size_t kMaxContextLength = 65536;

/// Type-checked access to config.json. A missing or null field yields the default.
class ConfigFields {
 public:
  ConfigFields(std::string_view text, const std::string& source)
      : json_(parse_json_object(text, source)), source_(source) {}

  [[nodiscard]] Json get_json(const char* key) const { return json_.value(key, Json()); }

  [[nodiscard]] std::size_t get_size(const char* key, std::size_t default_value, std::size_t max_value) const {
    return get_json(key).is_null() ? default_value
                                   : get_integer_in_range(get_json(key), 1, max_value, source_ + ": " + key);
  }

  [[nodiscard]] bool get_bool(const char* key, bool default_value) const {
    if (get_json(key).is_null()) return default_value;
    if (!get_json(key).is_boolean()) reject_key(key, "it must be true or false");
    return get_json(key).get<bool>();
  }

  [[noreturn]] void reject_key(const char* key, std::string_view reason) const {
    fail("{}: {} is {}, but {}", source_, key, format_excerpt(get_json(key)), reason);
  }

 private:
  Json json_;
  std::string source_;
};

Activation read_activation(const ConfigFields& fields) {
  const Json name = fields.get_json("activation_function");
  if (name.is_null()) return Activation::gelu_tanh;
  for (const char* tanh_form : {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"}) {
    if (name == tanh_form) return Activation::gelu_tanh;
  }
  if (name == "gelu" || name == "gelu_python") return Activation::gelu_erf;
  if (name == "relu") return Activation::relu;
  fields.reject_key("activation_function", "only relu and the tanh and erf forms of gelu are supported");
}

void reject_unsupported_architectures(const ConfigFields& fields) {
  if (const Json type = fields.get_json("model_type"); !type.is_null() && type != "gpt2") {
    fields.reject_key("model_type", "only gpt2 models are supported");
  }
  if (fields.get_bool("add_cross_attention", false)) fields.reject_key("add_cross_attention", "it must be false");
  for (const char* key : {"pruned_heads", "quantization_config"}) {
    if (!fields.get_json(key).empty()) fields.reject_key(key, "it is not supported; use the original model");
  }
}

}  // namespace

Config parse_config(std::string_view json, const std::string& source) {
  const ConfigFields fields(json, source);
  reject_unsupported_architectures(fields);

  Config config;
  // As in transformers, the generic key overrides GPT-2's own.
  const auto read_size = [&](std::size_t& size, const char* key, const char* generic_key, std::size_t max_value) {
    size = fields.get_size(generic_key, fields.get_size(key, size, max_value), max_value);
  };
  read_size(config.layer_count, "n_layer", "num_hidden_layers", kMaxLayers);
  read_size(config.head_count, "n_head", "num_attention_heads", kMaxHiddenSize);
  read_size(config.hidden_size, "n_embd", "hidden_size", kMaxHiddenSize);
  read_size(config.context_length, "n_positions", "max_position_embeddings", kMaxContextLength);
  config.intermediate_size = fields.get_size("n_inner", 4 * config.hidden_size, kMaxIntermediateSize);
  config.vocab_size = fields.get_size("vocab_size", config.vocab_size, kMaxVocabSize);
  if (config.hidden_size % config.head_count != 0) {
    fail("{}: n_embd ({}) must be divisible by n_head ({})", source, config.hidden_size, config.head_count);
  }

  if (const Json epsilon = fields.get_json("layer_norm_epsilon"); !epsilon.is_null()) {
    if (!epsilon.is_number() || epsilon < 0 || epsilon > 1)
      fields.reject_key("layer_norm_epsilon", "it must be from 0 to 1");
    config.norm_epsilon = epsilon.get<float>();
  }
  config.activation = read_activation(fields);
  config.scale_by_head_size = fields.get_bool("scale_attn_weights", true);
  config.scale_by_layer = fields.get_bool("scale_attn_by_inverse_layer_idx", false);
  config.tie_word_embeddings = fields.get_bool("tie_word_embeddings", true);
  return config;
}

void check_tokens(const Config& config, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token >= 0 && static_cast<std::size_t>(token) < config.vocab_size) continue;
    fail("token {} has no row in this model's embedding, which covers ids 0 to {}", token, config.vocab_size - 1);
  }
}

}  // namespace gpt2
