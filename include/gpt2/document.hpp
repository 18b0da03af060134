#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpt2/hooks.hpp"
#include "gpt2/tokenizer.hpp"

namespace gpt2 {

/// A cell of a table, or a member of a JSON record.
struct Field {
  std::string name;
  std::string value;
  bool is_text = true;  ///< Otherwise `value` is JSON, such as a number, with its input spelling.
};
using Fields = std::vector<Field>;

/// A part of a document that is scored separately, such as a word or a multi-word region.
struct TextSpan {
  std::string text;
  std::size_t line = 1;
  std::optional<Fields> meta{};
  ByteRange range{};  ///< Its bytes in the joined text. Set by `encode`.
};

/// One input text with its metadata.
struct Document {
  std::string text{};
  std::size_t line = 1;           ///< The input line, which also selects the random number stream.
  std::optional<Tokens> ids{};    ///< Token ids instead of `text`.
  std::vector<TextSpan> spans{};  ///< Spans instead of `text`, which `encode` sets to their concatenation.
  std::string prefix{};           ///< Context that is not scored.
  std::optional<Fields> meta{};   ///< Passthrough fields, which are copied to the result.
  std::vector<std::string> choices{};
  std::optional<std::size_t> answer{};                ///< The index of the correct choice.
  std::shared_ptr<const IndexList> edit_positions{};  ///< Per-document positions for interventions.
  std::size_t context_tokens = 0;                     ///< The number of leading tokens of `text` that are not scored.
  bool is_answer_assumed_zero_based = false;  ///< Whether `answer` is a numeric label that could also be one-based.
  bool is_interleaved = false;    ///< Whether a later document has input rows before the last row of this one.
  std::optional<bool> has_bos{};  ///< Whether the ids start with BOS under the BosPolicy. Set by `encode`.
};

/// One record of an experiment's input.
struct PromptPair {
  Document clean;
  std::optional<Document> corrupt{};  ///< A counterfactual prompt with the same token count.
  std::vector<std::string> target{};  ///< The alternative target strings.
  std::vector<std::string> versus{};
  std::vector<std::string> field_names{};  ///< The input record's field names, for error messages.
};

/// When `encode` prepends the BOS token. Unless it is `never`, a tokenizer that is configured to add BOS does so too.
enum class BosPolicy { tokenizer_default, always, never, if_no_prefix, if_empty };

struct TextOptions {
  BosPolicy bos = BosPolicy::tokenizer_default;  ///< A document that begins with BOS gets no second one.
  SpecialTokens special = SpecialTokens::parse;
  /// The separator after a prefix and between spans. By default, a space where a detokenizer would put one.
  std::optional<std::string> join{};
};

/// A tokenized document.
struct EncodedDocument {
  Document document;  ///< `text` is set even if the input was ids or spans.
  Tokens ids;
  std::size_t context_token_count = 0;  ///< The number of leading unscored ids, including BOS and the prefix.
  std::vector<ByteRange> ranges;        ///< The bytes of each remaining token in the text.
  std::size_t leading_space_count = 0;  ///< The spaces from joining that were tokenized with the text.

  [[nodiscard]] PositionContext get_position_context() const { return {ids.size() - 1, document.edit_positions.get()}; }
  /// Returns each token's [start, end) in code points. A token with part of a character covers the whole character.
  [[nodiscard]] std::vector<std::array<std::size_t, 2>> compute_character_offsets() const;
};

/// A word of a document, or one of its spans. Its tokens are those that start in it or in the whitespace before it.
struct Word {
  std::string text;
  std::size_t index = 0;                 ///< Among the document's words, or in Document::spans.
  ByteRange range{};                     ///< Its bytes in the document's text.
  std::array<std::size_t, 2> offsets{};  ///< Its [start, end) in code points.
  std::size_t token_begin = 0;           ///< Its tokens are [token_begin, token_end) of EncodedDocument::ids.
  std::size_t token_end = 0;
  bool shares_token = false;  ///< Whether a token spans it and an adjacent word.
};

/// Returns the document's spans, or if it has none, its words, which are delimited by whitespace and special tokens.
std::vector<Word> segment_words(const Tokenizer& tokenizer, const EncodedDocument& encoded);

/// Tokenizes the prefix and the text separately, so that no token spans both.
EncodedDocument encode(const Tokenizer& tokenizer, Document document, const TextOptions& options = {});

/// Returns the next document, or nullopt at the end of the input.
using EncodedDocumentReader = std::function<std::optional<EncodedDocument>()>;

/// Returns one document per text, with line numbers from 1.
std::vector<Document> create_documents(const std::vector<std::string>& texts);

}  // namespace gpt2
