#pragma once

// A tokenizer's settings are spread over six files, which often disagree. The precedence is that of transformers 5.

#include "tokenizer/definition.hpp"

namespace gpt2 {

constexpr const char* kEndOfText = "<|endoftext|>";

/// The parsed configuration files of a model directory. A missing file is an empty object.
struct TokenizerFiles {
  explicit TokenizerFiles(Path model_directory) : directory(std::move(model_directory)) {}

  Json read_json(const char* file_name);
  /// Parses a token that is written as a string, or as an object with `content` and flags.
  [[nodiscard]] AddedToken parse_added_token(const Json& entry, bool is_special) const;
  [[noreturn]] void throw_unsupported(std::string_view setting, const Json& value) const;

  Path directory;
  std::string raw_text;  ///< The concatenated text of the files read so far, for the key order that parsing loses.
  Json model_config = read_json("config.json");
  Json tokenizer_config = read_json("tokenizer_config.json");  ///< special_tokens_map.json is merged into it.
  Json tokenizer_json;                                         ///< tokenizer.json without its vocabulary, or null.
  bool is_generic_class = false;  ///< Whether the class is PreTrainedTokenizerFast rather than GPT2Tokenizer.
  bool has_explicit_bos = false;  ///< Whether a file sets `bos_token`.
};

/// Fills `definition.added_tokens`, and completes the named special tokens in `files.tokenizer_config`.
void load_added_tokens(TokenizerFiles& files, TokenizerDefinition& definition);
/// Sets the BOS and EOS members of `definition`. It points `files` to the config files in `model_directory`.
void resolve_bos_and_eos(TokenizerFiles& files, const Path& model_directory, TokenizerDefinition& definition);

}  // namespace gpt2
