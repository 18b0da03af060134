#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpt2/config.hpp"
#include "gpt2/types.hpp"

namespace gpt2 {

/// Whether a string such as "<|endoftext|>" is encoded as its special token or as plain text.
enum class SpecialTokens { parse, plain };

/// Selects which of BOS and a prefix space are added, for tokenizers that are configured to add them.
enum class TextPart {
  full_sequence,   ///< Adds BOS and the prefix space, as in transformers.
  sequence_start,  ///< Adds only the prefix space.
  continuation,    ///< Adds neither BOS nor the prefix space.
};

/// A token's byte offsets in the input.
struct ByteRange {
  std::size_t begin;
  std::size_t end;
};

/// GPT-2's byte-level BPE, with the ids of transformers' AutoTokenizer, and the model's BOS and EOS tokens. It is
/// thread-safe, and copies share their state.
class Tokenizer {
 public:
  /// `path` is a model directory, or a weights file in it.
  explicit Tokenizer(const std::filesystem::path& path) : Tokenizer(ModelFiles{path}) {}
  /// The checkpoint's config files set the BOS and EOS ids, even if the tokenizer is in another directory.
  explicit Tokenizer(const ModelFiles& files);
  /// Also accepts a missing or unsupported vocabulary. Then `encode` throws, and id 464 decodes to "<464>".
  static Tokenizer load_with_id_fallback(const ModelFiles& files, std::size_t vocab_size);
  /// Throws if `load_with_id_fallback` found an unsupported tokenizer.
  void check_supported() const;

  /// Throws if `text` is not UTF-8. `ranges`, if not null, receives each token's byte range.
  [[nodiscard]] Tokens encode(std::string_view text, SpecialTokens special = SpecialTokens::parse,
                              std::vector<ByteRange>* ranges = nullptr, TextPart part = TextPart::full_sequence) const;
  /// Encodes `text` as a continuation, and throws unless it is exactly one token.
  [[nodiscard]] Token encode_single_token(std::string_view text) const;

  /// Replaces invalid UTF-8 with U+FFFD. Throws for an unused id.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;
  /// Decodes each token separately.
  [[nodiscard]] std::vector<std::string> decode_each(std::span<const Token> tokens) const;
  /// Formats the decoded tokens as a JSON array, for messages.
  [[nodiscard]] std::string format_tokens(std::span<const Token> tokens) const;

  /// A token's bytes, which may be part of a character. Empty for an unused id.
  [[nodiscard]] std::string_view get_token_bytes(Token token) const;
  /// Returns the ids below `id_count` that have no bytes, such as those of an embedding's padding rows.
  [[nodiscard]] Tokens list_unused_ids(std::size_t id_count) const;
  /// One more than the largest id.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] bool has_vocabulary() const;

  [[nodiscard]] bool has_bos_token() const;
  /// Throws if the model has no BOS token. GPT-2's is "<|endoftext|>".
  [[nodiscard]] Token bos_token() const;
  /// Whether the tokenizer is configured to add BOS to every sequence.
  [[nodiscard]] bool adds_bos() const;
  /// The EOS tokens.
  [[nodiscard]] const Tokens& end_tokens() const;
  [[nodiscard]] bool is_special(Token token) const;

  /// A hash of everything that determines the ids, including BOS and EOS.
  [[nodiscard]] const std::string& fingerprint() const;

 private:
  struct Impl;
  explicit Tokenizer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace gpt2
