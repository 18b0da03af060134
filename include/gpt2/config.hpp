#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "gpt2/types.hpp"

namespace gpt2 {

constexpr std::size_t kMaxVocabSize = 1 << 20;

/// The local files of a model.
struct ModelFiles {
  std::filesystem::path checkpoint;   ///< A directory, or a weights file with config.json beside it.
  std::filesystem::path adapter{};    ///< The directory of a peft adapter, or empty.
  std::filesystem::path tokenizer{};  ///< The directory of the tokenizer, or empty for the checkpoint's own.
};

/// The hyperparameters in config.json. The defaults are GPT-2 small's.
struct Config {
  std::size_t layer_count = 12;
  std::size_t head_count = 12;
  std::size_t hidden_size = 768;
  std::size_t intermediate_size = 3072;  ///< MLP neurons per layer.
  std::size_t context_length = 1024;
  std::size_t vocab_size = 50257;
  float norm_epsilon = 1e-5F;
  Activation activation = Activation::gelu_tanh;
  bool scale_by_head_size = true;
  bool scale_by_layer = false;
  bool tie_word_embeddings = true;  ///< Whether the LM head shares the token embedding matrix.

  [[nodiscard]] std::size_t head_size() const { return hidden_size / head_count; }
};

/// Parses config.json, and rejects unsupported settings by key. `source` names the file in error messages.
Config parse_config(std::string_view json, const std::string& source);

/// Throws if a token id is outside the vocabulary.
void check_tokens(const Config& config, std::span<const Token> tokens);

}  // namespace gpt2
