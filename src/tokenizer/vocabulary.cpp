// Reads the pieces and merges from tokenizer.json, or from vocab.json and merges.txt.

#include <algorithm>
#include <cmath>

#include "tokenizer/definition.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

void check_entry_count(std::size_t entry_count, const std::string& source) {
  if (entry_count >= kMaxVocabSize) fail("{} has more than the limit of {} tokens or merges", source, kMaxVocabSize);
}

/// Reserves the pieces and merges to avoid reallocations, which slow start-up.
void reserve_vocabulary(TokenizerDefinition& definition) {
  constexpr std::size_t kTypicalVocabSize = 1 << 16;
  definition.pieces.reserve(kTypicalVocabSize);
  definition.merges.reserve(kTypicalVocabSize);
}

void add_piece(TokenizerDefinition& definition, const JsonLeaf& leaf) {
  check_entry_count(definition.pieces.size(), definition.source);
  if (leaf.depth != 1) {
    fail<UnsupportedTokenizer>("{}: model.vocab does not map each piece to a token id; only BPE is supported",
                               definition.source);
  }
  if (leaf.number < 0 || leaf.number >= kMaxVocabSize || leaf.number != std::floor(leaf.number)) {
    fail("{} has a token id that is not a non-negative integer below the limit of {}", definition.source,
         kMaxVocabSize);
  }
  definition.pieces.emplace_back(std::move(*leaf.key), static_cast<Token>(leaf.number));
}

void add_merge(TokenizerDefinition& definition, std::string_view line) {
  check_entry_count(definition.merges.size(), definition.source);
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos)
    fail("{}: merge {} is not two pieces", definition.source, definition.merges.size() + 1);
  definition.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
}

/// A merge is written "a b" or ["a", "b"].
void add_merge(TokenizerDefinition& definition, const JsonLeaf& leaf) {
  if (leaf.text == nullptr) fail("{}: merge {} is not a string", definition.source, leaf.element_index + 1);
  if (leaf.depth == 1) return add_merge(definition, *leaf.text);
  check_entry_count(definition.merges.size(), definition.source);
  if (leaf.element_index >= definition.merges.size()) {
    definition.merges.emplace_back(std::move(*leaf.text), "");
  } else {
    definition.merges.back().second = std::move(*leaf.text);
  }
}

}  // namespace

Json parse_tokenizer_json(std::string_view json, TokenizerDefinition& definition) {
  reserve_vocabulary(definition);
  const auto is_streamed = [](std::span<const std::string> path) {
    return path.size() == 2 && path[0] == "model" && (path[1] == "vocab" || path[1] == "merges");
  };
  return walk_json(json, definition.source, is_streamed, [&](const JsonLeaf& leaf) {
    leaf.container_key == "vocab" ? add_piece(definition, leaf) : add_merge(definition, leaf);
  });
}

void parse_vocab_and_merges(std::string_view vocab, std::string_view merges, TokenizerDefinition& definition) {
  reserve_vocabulary(definition);
  walk_json(
      vocab, "vocab.json in " + definition.source, [](std::span<const std::string> /*path*/) { return true; },
      [&](const JsonLeaf& leaf) { add_piece(definition, leaf); });
  check_entry_count(std::ranges::count(merges, '\n'), definition.source);
  for (const std::string_view line : split(strip_byte_order_mark(merges), '\n')) {
    // A merge may also begin with '#'.
    if (!trim(line).empty() && !line.starts_with("#version")) add_merge(definition, trim(line));
  }
}

}  // namespace gpt2
