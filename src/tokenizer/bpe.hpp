#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tokenizer/definition.hpp"

namespace gpt2 {

/// Byte-pair encoding: starts with one token per byte, and repeatedly merges the adjacent pair of lowest rank.
class Bpe {
 public:
  explicit Bpe(const TokenizerDefinition& definition);

  /// Appends the tokens of `word`, in O(n log n). Not thread-safe.
  void encode(std::string_view word, Tokens& out);

  /// Moves out the bytes of each id, which are empty for an unused id.
  std::vector<std::string> release_token_bytes() { return std::move(token_bytes_); }

 private:
  struct Merge {
    Token left = -1;
    Token right = -1;
    std::uint32_t rank = 0;
    Token result = -1;
  };
  /// A node in the linked list of the word's tokens, stored at the index of its first byte.
  struct Symbol {
    Token token;
    std::uint32_t previous;
    std::uint32_t next;
    const Merge* next_merge;
  };
  /// An entry of the direct-mapped cache of short words.
  struct CacheEntry {
    std::array<std::uint64_t, 2> word{};  // The word's bytes, with its length in the last byte.
    std::array<Token, 4> tokens{};        // The word's token ids, padded with -1.
  };

  Merge& find_slot(Token left, Token right);
  void apply_merges(std::string_view word, Tokens& out);

  std::vector<std::string> token_bytes_;
  std::array<Token, 256> byte_tokens_{};
  std::vector<Merge> merges_;  // A hash table with open addressing.
  std::vector<CacheEntry> word_cache_;
  std::vector<Symbol> symbols_;
  std::vector<std::uint64_t> queue_;  // A min-heap of rank << 32 | position.
};

}  // namespace gpt2
