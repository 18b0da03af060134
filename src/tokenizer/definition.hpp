#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpt2/config.hpp"
#include "gpt2/error.hpp"
#include "gpt2/types.hpp"
#include "io/json_reader.hpp"
#include "util/utf8.hpp"

namespace gpt2 {

using Piece = std::pair<std::string, Token>;  ///< A vocabulary entry and its id.

/// A token that is matched in the text before BPE, such as "<|endoftext|>". The flags are those of tokenizer.json.
struct AddedToken {
  std::string text;
  Token id = -1;
  bool is_special = false;
  bool is_normalized = false;  ///< Whether it is matched in the normalized text, after the other added tokens.
  bool lstrip = false;         ///< Whether the match includes the whitespace before it.
  bool rstrip = false;
  bool single_word = false;  ///< Whether it matches only at word boundaries.

  bool operator==(const AddedToken&) const = default;
};

/// Everything that determines a model's token ids. Pieces and merges are in the files' byte-level encoding, with one
/// printable character per byte.
struct TokenizerDefinition {
  std::vector<Piece> pieces{};
  std::vector<std::pair<std::string, std::string>> merges{};  ///< The BPE merge pairs, sorted by rank.
  std::vector<AddedToken> added_tokens{};
  std::vector<NormalForm> normal_forms{};  ///< The Unicode normalizations, in the order that they apply.
  bool add_prefix_space = false;
  bool split_special_tokens = false;  ///< Whether special tokens in the input are always encoded as plain text.
  std::optional<Token> bos_token{};
  bool adds_bos = false;  ///< Whether BOS precedes every sequence.
  Tokens eos_tokens{};
  std::string source;  ///< The file or directory, for error messages.
};

/// The files describe a tokenizer other than GPT-2's byte-level BPE. The model can still run on token ids.
class UnsupportedTokenizer : public Error {
 public:
  using Error::Error;
};

/// Reads the pieces and merges into `definition`, and returns the rest of the file.
Json parse_tokenizer_json(std::string_view json, TokenizerDefinition& definition);
void parse_vocab_and_merges(std::string_view vocab, std::string_view merges, TokenizerDefinition& definition);

/// Reads the files that transformers' AutoTokenizer and `generate` read. Without a vocabulary, there are no pieces.
TokenizerDefinition load_tokenizer_definition(const ModelFiles& model, bool loads_vocabulary = true);

bool has_vocabulary_files(const Path& directory);
constexpr std::string_view kTokenizerAdvice =
    "name the model that it was trained from, as in --tokenizer openai-community/gpt2";

}  // namespace gpt2
