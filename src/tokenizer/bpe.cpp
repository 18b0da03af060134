#include "tokenizer/bpe.hpp"

#include <algorithm>
#include <bit>

#include "util/fail.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

constexpr std::uint64_t kHashMultiplier = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio
constexpr int kCacheIndexBits = 15;

/// Inverts the byte-level encoding, in which a non-printable byte is the next unused code point from U+0100. Like
/// Hugging Face's decoder, it returns a piece with any other character unchanged.
std::string decode_piece(const std::string& piece) {
  static constexpr auto kByteByCode = [] {
    std::array<int, 0x144> bytes{};
    bytes.fill(-1);
    for (int byte = 0, next_code = 0x100; byte < 0x100; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[is_printable ? byte : next_code++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  for (std::string_view remaining = piece; !remaining.empty();) {
    const auto [code, length] = decode_first_character(remaining);
    if (code < 0 || code >= std::ssize(kByteByCode) || kByteByCode[code] < 0) return piece;
    bytes += static_cast<char>(kByteByCode[code]);
    remaining.remove_prefix(length);
  }
  return bytes;
}

/// Maps pieces to ids with open addressing, since allocating 50,000 map nodes would slow start-up.
class PieceIndex {
 public:
  explicit PieceIndex(const TokenizerDefinition& definition) : slots_(std::bit_ceil(2 * definition.pieces.size() + 1)) {
    for (const auto& piece : definition.pieces) find_slot(piece.first) = &piece;
  }
  Token find_id(std::string_view text) {
    const Piece* piece = find_slot(text);
    return piece != nullptr ? piece->second : -1;
  }

 private:
  const Piece*& find_slot(std::string_view text) {
    for (std::size_t position = std::hash<std::string_view>()(text);; ++position) {
      const Piece*& slot = slots_[position & (slots_.size() - 1)];
      if (slot == nullptr || slot->first == text) return slot;
    }
  }
  std::vector<const Piece*> slots_;
};

}  // namespace

Bpe::Bpe(const TokenizerDefinition& definition)
    : merges_(std::bit_ceil(2 * definition.merges.size() + 1)), word_cache_(1 << kCacheIndexBits) {
  byte_tokens_.fill(-1);
  token_bytes_.resize(std::ranges::max(definition.pieces, {}, &Piece::second).second + 1);
  for (const auto& [piece, id] : definition.pieces) {
    if (!token_bytes_[id].empty()) fail("{} assigns the id {} to two pieces", definition.source, id);
    token_bytes_[id] = decode_piece(piece);
    if (token_bytes_[id].size() == 1) byte_tokens_[static_cast<unsigned char>(token_bytes_[id][0])] = id;
  }

  PieceIndex index(definition);
  std::uint32_t rank = 0;
  for (const auto& [left, right] : definition.merges) {
    const Merge merge{index.find_id(left), index.find_id(right), rank++, index.find_id(left + right)};
    if (merge.left < 0 || merge.right < 0 || merge.result < 0) {
      fail("{}: merge {} uses a piece that is not in the vocabulary", definition.source, rank);
    }
    find_slot(merge.left, merge.right) = merge;
  }
}

Bpe::Merge& Bpe::find_slot(Token left, Token right) {
  const std::uint64_t pair = static_cast<std::uint64_t>(left) << 21 ^ static_cast<std::uint64_t>(right);
  for (std::size_t position = pair * kHashMultiplier >> 40;; ++position) {
    Merge& slot = merges_[position & (merges_.size() - 1)];
    if (slot.result < 0 || (slot.left == left && slot.right == right)) return slot;
  }
}

void Bpe::encode(std::string_view word, Tokens& out) {
  CacheEntry entry;
  if (word.size() >= sizeof entry.word) return apply_merges(word, out);
  for (std::size_t i = 0; i < word.size(); ++i) {
    (i < 8 ? entry.word[0] : entry.word[1]) |= std::uint64_t{static_cast<unsigned char>(word[i])} << i % 8 * 8;
  }
  entry.word[1] |= std::uint64_t{word.size()} << 56;

  CacheEntry& slot =
      word_cache_[(entry.word[0] * kHashMultiplier ^ entry.word[1]) * kHashMultiplier >> (64 - kCacheIndexBits)];
  if (slot.word[0] == entry.word[0] && slot.word[1] == entry.word[1]) {
    for (std::size_t i = 0; i < slot.tokens.size() && slot.tokens[i] >= 0; ++i) out.push_back(slot.tokens[i]);
    return;
  }
  const auto start = std::ssize(out);
  apply_merges(word, out);
  if (std::ssize(out) - start > std::ssize(entry.tokens)) return;
  entry.tokens.fill(-1);
  std::copy(out.begin() + start, out.end(), entry.tokens.begin());
  slot = entry;
}

void Bpe::apply_merges(std::string_view word, Tokens& out) {
  const auto end = static_cast<std::uint32_t>(word.size());
  symbols_.clear();
  for (std::uint32_t position = 0; position < end; ++position) {
    const auto byte = static_cast<unsigned char>(word[position]);
    if (byte_tokens_[byte] < 0) fail("the tokenizer has no token for the byte {:#04x}", byte);
    symbols_.push_back({byte_tokens_[byte], position - 1, position + 1, nullptr});
  }

  const auto enqueue_merge = [&](std::uint32_t position) {
    Symbol& symbol = symbols_[position];
    symbol.next_merge = nullptr;
    if (symbol.next == end) return;
    const Merge& merge = find_slot(symbol.token, symbols_[symbol.next].token);
    if (merge.result < 0) return;
    symbol.next_merge = &merge;
    queue_.push_back(std::uint64_t{merge.rank} << 32 | position);
    std::ranges::push_heap(queue_, std::greater());
  };
  for (std::uint32_t position = 0; position < end; ++position) enqueue_merge(position);

  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_, std::greater());
    const auto position = static_cast<std::uint32_t>(queue_.back());
    const auto rank = static_cast<std::uint32_t>(queue_.back() >> 32);
    queue_.pop_back();
    Symbol& symbol = symbols_[position];
    if (symbol.next_merge == nullptr || symbol.next_merge->rank != rank) continue;  // A stale entry.

    Symbol& right = symbols_[symbol.next];
    right.next_merge = nullptr;
    symbol.token = symbol.next_merge->result;
    symbol.next = right.next;
    if (symbol.next != end) symbols_[symbol.next].previous = position;
    enqueue_merge(position);
    if (position > 0) enqueue_merge(symbol.previous);
  }
  for (std::uint32_t position = 0; position != end; position = symbols_[position].next)
    out.push_back(symbols_[position].token);
}

}  // namespace gpt2
