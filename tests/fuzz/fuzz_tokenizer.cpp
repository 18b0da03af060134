#include "fuzz.hpp"
#include "tokenizer/bpe.hpp"
#include "tokenizer/pre_tokenizer.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

/// The input is a string and tokenizer.json, or a string, vocab.json and merges.txt, separated by ~.
void gpt2::fuzz(std::string_view input) {
  const auto parts = split(input, '~');
  if (parts.size() < 2) return;
  TokenizerDefinition definition;
  if (parts.size() == 2) parse_tokenizer_json(parts[1], definition);
  if (parts.size() > 2) parse_vocab_and_merges(parts[1], parts[2], definition);
  if (definition.pieces.empty()) return;
  Bpe bpe(definition);
  const std::vector<std::string> token_bytes = bpe.release_token_bytes();

  const std::string text = repair_utf8(parts[0]);
  require(!find_invalid_utf8(text));
  Tokens tokens;
  for (std::string_view remaining = text; !remaining.empty();) {
    const std::size_t length = match_first_word(remaining);
    require(length > 0 && length <= remaining.size());
    bpe.encode(remaining.substr(0, length), tokens);
    remaining.remove_prefix(length);
  }
  std::string joined;
  for (const Token token : tokens) joined += token_bytes.at(token);
  require(joined == text);
}
