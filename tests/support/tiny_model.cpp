#include "support/tiny_model.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

namespace gpt2::test {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kMerges = {{{" ", "t"},
                                                                                    {"h", "e"},
                                                                                    {" t", "he"},
                                                                                    {"l", "l"},
                                                                                    {"H", "e"},
                                                                                    {"He", "ll"},
                                                                                    {"Hell", "o"},
                                                                                    {"i", "n"},
                                                                                    {" ", "a"},
                                                                                    {"\n", "\n"},
                                                                                    {"#", "#"},
                                                                                    {"\xC3", "\xA9"}}};

void append_item(std::string& list, const std::string& item) { list += (list.empty() ? "" : ",") + item; }

/// GPT-2's byte-level encoding: a printable byte is itself, and the others are code points from U+0100.
std::string encode_piece(std::string_view bytes) {
  const auto is_printable = [](unsigned byte) { return (byte > 32 && byte < 127) || (byte > 160 && byte != 173); };
  std::string text;
  for (const unsigned char byte : bytes) {
    unsigned code = byte;
    if (!is_printable(byte)) {
      code = 256;
      for (unsigned lower_byte = 0; lower_byte < byte; ++lower_byte) code += is_printable(lower_byte) ? 0 : 1;
    }
    if (code >= 128) text += static_cast<char>(0xC0 | code >> 6);
    text += static_cast<char>(code >= 128 ? 0x80 | (code & 63) : code);
  }
  return text;
}

std::string quote_json(const std::string& text) { return (text == "\"" || text == "\\" ? "\"\\" : "\"") + text + '"'; }

/// Clears the mantissa bits that `type` lacks. For F16, `value` must not exceed its range.
float truncate_to_dtype(float value, const std::string& type) {
  if (type == "F32") return value;
  if (type == "F16" && std::abs(value) < 0x1p-14F) return 0;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & (type == "F16" ? 0xFFFFE000U : 0xFFFF0000U));
}

void append_value(std::string& data, float value, const std::string& type) {
  auto bits = std::bit_cast<std::uint32_t>(value);
  int bytes = type == "F32" || type == "I32" ? 4 : 2;
  if (type == "BF16") bits >>= 16;
  if (type == "F16" && value != 0) bits = (bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
  if (type == "BOOL") {
    bits = value != 0 ? 1 : 0;
    bytes = 1;
  }
  for (int byte = 0; byte < bytes; ++byte) data += static_cast<char>(bits >> 8 * byte);
}

std::string get_stored_name(const std::string& name, const TinyOptions& options) {
  return name.starts_with("lm_head") ? name : options.prefix + name;
}

}  // namespace

TinyWeights create_tiny_weights(const TinyOptions& options) {
  std::mt19937 random(options.seed);  // The standard fixes its output, but not that of its distributions.
  TinyWeights weights;
  const auto add = [&](const std::string& name, const std::vector<std::size_t>& shape, double half_range,
                       double mean = 0) {
    TinyTensor& tensor = weights[name] = {shape, {}, options.dtype};
    tensor.values.resize(shape[0] * (shape.size() > 1 ? shape[1] : 1));
    for (float& value : tensor.values) {
      const double uniform = static_cast<double>(random()) * 0x1p-31 - 1;
      value = truncate_to_dtype(static_cast<float>(mean + half_range * uniform), options.dtype);
    }
  };
  const auto add_norm = [&](const std::string& name) {
    add(name + ".weight", {options.hidden_size}, 0.3, 1);
    add(name + ".bias", {options.hidden_size}, 0.2);
  };
  const auto add_linear = [&](const std::string& name, std::size_t inputs, std::size_t outputs) {
    add(name + ".weight", {inputs, outputs}, 2 / std::sqrt(static_cast<double>(inputs)));
    add(name + ".bias", {outputs}, 0.2);
  };

  add("wte.weight", {options.vocab_size, options.hidden_size}, options.embedding_scale);
  add("wpe.weight", {options.context_length, options.hidden_size}, 0.5);
  for (std::size_t layer = 0; layer < options.layer_count; ++layer) {
    const std::string block = fmt::format("h.{}.", layer);
    add_norm(block + "ln_1");
    add_linear(block + "attn.c_attn", options.hidden_size, 3 * options.hidden_size);
    add_linear(block + "attn.c_proj", options.hidden_size, options.hidden_size);
    add_norm(block + "ln_2");
    add_linear(block + "mlp.c_fc", options.hidden_size, options.intermediate_size);
    add_linear(block + "mlp.c_proj", options.intermediate_size, options.hidden_size);
    if (!options.has_mask_tensors) continue;
    const std::size_t mask_size = options.context_length;
    weights[block + "attn.bias"] = {{1, 1, mask_size, mask_size}, std::vector<float>(mask_size * mask_size, 1), "BOOL"};
    weights[block + "attn.masked_bias"] = {{}, {-1e4F}};
  }
  add_norm("ln_f");
  if (!options.tie_word_embeddings)
    add("lm_head.weight", {options.vocab_size, options.hidden_size}, options.embedding_scale);
  return weights;
}

std::string create_tiny_config(const TinyOptions& options) {
  return fmt::format(
      R"({{"model_type":"gpt2","n_layer":{},"n_head":{},"n_embd":{},"n_inner":{},"n_positions":{},"vocab_size":{},)"
      R"("activation_function":"{}","layer_norm_epsilon":{},"scale_attn_weights":{},)"
      R"("scale_attn_by_inverse_layer_idx":{},"tie_word_embeddings":{},"eos_token_id":{}}})",
      options.layer_count, options.head_count, options.hidden_size, options.intermediate_size, options.context_length,
      options.vocab_size, options.activation, options.epsilon, options.scale_by_head_size, options.scale_by_layer,
      options.tie_word_embeddings, options.eos_token_id);
}

std::string serialize_safetensors(const std::string& header, const std::string& data) {
  std::string file;
  for (int byte = 0; byte < 8; ++byte) file += static_cast<char>(std::uint64_t{header.size()} >> 8 * byte);
  return file + header + data;
}

std::string serialize_safetensors(const TinyWeights& weights, const TinyOptions& options) {
  std::string entries = R"("__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, tensor] : weights) {
    const std::size_t begin = data.size();
    for (const float value : tensor.values) append_value(data, value, tensor.dtype);
    std::string shape;
    for (const std::size_t size : tensor.shape) append_item(shape, std::to_string(size));
    append_item(entries, fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                     get_stored_name(name, options), tensor.dtype, shape, begin, data.size()));
  }
  return serialize_safetensors("{" + entries + "}" + std::string(options.header_padding, ' '), data);
}

std::string create_tiny_vocab_json() {
  std::string entries;
  int id = 0;
  const auto add = [&](const std::string& bytes) {
    append_item(entries, fmt::format("{}:{}", quote_json(encode_piece(bytes)), id++));
  };
  for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
  for (const auto& [left, right] : kMerges) add(std::string(left).append(right));
  add("<|endoftext|>");
  return "{" + entries + "}";
}

std::string create_tiny_merges_txt() {
  std::string text = "#version: 0.2\n";
  for (const auto& [left, right] : kMerges) text += fmt::format("{} {}\n", encode_piece(left), encode_piece(right));
  return text;
}

std::string create_tiny_tokenizer_json(bool merges_as_pairs, const std::string& extra_added_tokens) {
  std::string merges;
  for (const auto& [left, right] : kMerges) {
    append_item(merges, merges_as_pairs ? fmt::format(R"(["{}","{}"])", encode_piece(left), encode_piece(right))
                                        : fmt::format(R"("{} {}")", encode_piece(left), encode_piece(right)));
  }
  return fmt::format(
      R"({{"version":"1.0","truncation":null,"added_tokens":[{{"id":{},"content":"<|endoftext|>","special":true}}{}],)"
      R"("normalizer":null,"pre_tokenizer":{{"type":"ByteLevel","add_prefix_space":false,"use_regex":true}},)"
      R"("model":{{"type":"BPE","dropout":null,"vocab":{},"merges":[{}]}}}})",
      kTinyEndOfText, extra_added_tokens, create_tiny_vocab_json(), merges);
}

void TinyModel::save() const {
  write_bytes(directory / "config.json", create_tiny_config(options));
  write_bytes(directory / "tokenizer.json", create_tiny_tokenizer_json());
  if (options.shard_count == 1)
    return write_bytes(directory / "model.safetensors", serialize_safetensors(weights, options));

  const auto get_shard_name = [&](std::size_t shard) {
    return fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, options.shard_count);
  };
  std::vector<TinyWeights> shards(options.shard_count);
  std::string weight_map;
  std::size_t shard_index = 0;
  for (const auto& [name, tensor] : weights) {
    shards[shard_index][name] = tensor;
    append_item(weight_map, fmt::format(R"("{}":"{}")", get_stored_name(name, options), get_shard_name(shard_index)));
    shard_index = (shard_index + 1) % shards.size();
  }
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    write_bytes(directory / get_shard_name(shard), serialize_safetensors(shards[shard], options));
  }
  write_bytes(directory / "model.safetensors.index.json", R"({"metadata":{},"weight_map":{)" + weight_map + "}}");
}

}  // namespace gpt2::test
