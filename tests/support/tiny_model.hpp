#pragma once

// Small GPT-2 checkpoints with seeded random weights, written without any of the library's code.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/temp_directory.hpp"

namespace gpt2::test {

/// The tiny tokenizer's ids: each byte is its own value, the merges follow from 256 on, and "<|endoftext|>" is last.
/// The merges make " t", "he", " the", "ll", "He", "Hell", "Hello", "in", " a", "\n\n", "##" and "é".
constexpr int kTinyHello = 262;
constexpr int kTinyEndOfText = 268;
constexpr std::size_t kTinyVocabSize = 269;

struct TinyOptions {
  std::size_t layer_count = 2;
  std::size_t head_count = 3;
  std::size_t hidden_size = 21;
  std::size_t intermediate_size = 37;
  std::size_t context_length = 64;
  std::size_t vocab_size = kTinyVocabSize;
  std::string activation = "gelu_new";
  double epsilon = 1e-5;
  bool scale_by_head_size = true;
  bool scale_by_layer = false;
  bool tie_word_embeddings = true;                            ///< If false, lm_head.weight is a separate tensor.
  std::string eos_token_id = std::to_string(kTinyEndOfText);  ///< eos_token_id, as JSON.
  std::string prefix{};                                       ///< "" or "transformer."
  std::string dtype = "F32";                                  ///< "F32", "F16" or "BF16"
  std::size_t shard_count = 1;
  bool has_mask_tensors = false;   ///< Whether to add a BOOL attn.bias and a scalar attn.masked_bias to each block.
  std::size_t header_padding = 0;  ///< Spaces after the header, which shift the data's alignment.
  float embedding_scale = 0.5F;    ///< A larger value gives a more peaked next-token distribution.
  std::uint32_t seed = 1;
};

struct TinyTensor {
  std::vector<std::size_t> shape;
  std::vector<float> values;  ///< Exactly representable in the dtype.
  std::string dtype = "F32";
};

/// By name, without the prefix.
using TinyWeights = std::map<std::string, TinyTensor>;

TinyWeights create_tiny_weights(const TinyOptions& options);
std::string create_tiny_config(const TinyOptions& options);

/// Serializes a safetensors file.
std::string serialize_safetensors(const std::string& header, const std::string& data);
std::string serialize_safetensors(const TinyWeights& weights, const TinyOptions& options);

/// The tiny tokenizer's files. `extra_added_tokens` has further entries of "added_tokens", each after a comma.
std::string create_tiny_tokenizer_json(bool merges_as_pairs = true, const std::string& extra_added_tokens = "");
std::string create_tiny_vocab_json();
std::string create_tiny_merges_txt();

/// A temporary model directory with config.json, the weights and tokenizer.json.
struct TinyModel {
  explicit TinyModel(TinyOptions model_options = {})
      : options(std::move(model_options)), weights(create_tiny_weights(options)) {
    save();
  }

  /// Rewrites the files after a change to `options` or `weights`. No Model may have them open.
  void save() const;
  [[nodiscard]] const std::filesystem::path& path() const { return directory.path(); }

  TinyOptions options;
  TinyWeights weights;
  TempDirectory directory;
};

}  // namespace gpt2::test
