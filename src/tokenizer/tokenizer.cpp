#include "gpt2/tokenizer.hpp"

#include <algorithm>
#include <mutex>

#include "io/hash.hpp"
#include "io/json_writer.hpp"
#include "tokenizer/added_tokens.hpp"
#include "tokenizer/bpe.hpp"
#include "tokenizer/pre_tokenizer.hpp"
#include "util/fail.hpp"
#include "util/fork_safety.hpp"

namespace gpt2 {
namespace {

[[noreturn]] void throw_missing_vocabulary(const std::string& directory) {
  fail("{} has no tokenizer (tokenizer.json, or vocab.json and merges.txt); {}, or pass token ids", directory,
       kTokenizerAdvice);
}

std::string hash_definition(const TokenizerDefinition& definition, const std::vector<std::string>& token_bytes) {
  Hash hash;
  for (const std::string& text : token_bytes) hash.add(text);
  for (const auto& [left, right] : definition.merges) hash.add(left).add(right);
  for (const AddedToken& token : definition.added_tokens) {
    hash.add(fmt::format("{} {} {} {} {} {}", token.id, token.is_special, token.is_normalized, token.lstrip,
                         token.rstrip, token.single_word));
  }
  for (const NormalForm form : definition.normal_forms) hash.add(static_cast<std::uint64_t>(form));
  hash.add(fmt::format("{} {} {} {}", definition.add_prefix_space, definition.split_special_tokens, definition.adds_bos,
                       definition.bos_token.value_or(-1)));
  return hash.add_numbers<Token>(definition.eos_tokens).to_hex();
}

/// The encoder's output: the tokens and, if requested, their byte ranges.
struct Encoding {
  Tokens tokens;
  std::vector<ByteRange>* ranges;

  void add(Token token, std::size_t begin, std::size_t end) {
    tokens.push_back(token);
    if (ranges != nullptr) ranges->push_back({begin, end});
  }
};

}  // namespace

/// The pipeline: match the added tokens, normalize the text between them, match the added tokens that are marked
/// `normalized`, pre-tokenize the rest into words, and apply BPE to each word.
struct Tokenizer::Impl {
  explicit Impl(TokenizerDefinition loaded_definition) : definition(std::move(loaded_definition)) {
    if (!definition.pieces.empty()) token_bytes = bpe.emplace(definition).release_token_bytes();
    std::vector<Piece>().swap(definition.pieces);  // `token_bytes` replaces them.
    for (AddedToken token : definition.added_tokens) {
      token_bytes.resize(std::max<std::size_t>(token_bytes.size(), token.id + 1));
      if (token_bytes[token.id].empty()) token_bytes[token.id] = token.text;  // A piece keeps its bytes.
      if (token.is_special) special_ids.push_back(token.id);
      if (token.is_normalized) token.text = normalize_text(token.text);
      (token.is_normalized ? normalized_matcher : raw_matcher).add(token);
    }
    std::ranges::sort(special_ids);
    for (Token id = 0; id < std::ssize(token_bytes); ++id) {
      if (token_bytes[id].empty()) unused_ids.push_back(id);
    }
  }

  [[nodiscard]] std::string normalize_text(std::string_view original) const {
    std::string text(original);
    for (const NormalForm form : definition.normal_forms) text = normalize_unicode(text, form);
    return text;
  }

  /// `text` starts at byte `offset` of the input. `may_add_space` is false only at the start of a continuation.
  void encode_normalized(std::string_view text, std::size_t offset, bool may_add_space, SpecialTokens mode,
                         Encoding& out) {
    normalized_matcher.split(text, mode, [&](ByteRange segment, const AddedToken* added_token) {
      if (added_token != nullptr) return out.add(added_token->id, offset + segment.begin, offset + segment.end);
      std::string_view remaining = text.substr(segment.begin, segment.end - segment.begin);
      std::string with_prefix_space;
      if (definition.add_prefix_space && remaining[0] != ' ' && (may_add_space || segment.begin > 0))
        remaining = with_prefix_space.append(" ").append(remaining);

      const std::size_t first = out.tokens.size();
      while (!remaining.empty()) {
        const std::size_t length = match_first_word(remaining);
        bpe->encode(remaining.substr(0, length), out.tokens);
        remaining.remove_prefix(length);
      }
      for (std::size_t i = first, position = offset + segment.begin; out.ranges != nullptr && i < out.tokens.size();
           ++i) {
        const std::size_t length =
            token_bytes[out.tokens[i]].size() - (i == first && !with_prefix_space.empty() ? 1 : 0);
        out.ranges->push_back({position, position + length});
        position += length;
      }
    });
  }

  void normalize_and_encode(std::string_view text, std::size_t offset, bool may_add_space, SpecialTokens mode,
                            Encoding& out) {
    const std::string normalized_text = definition.normal_forms.empty() ? std::string() : normalize_text(text);
    if (normalized_text.empty() || normalized_text == text)
      return encode_normalized(text, offset, may_add_space, mode, out);
    const std::size_t first = out.tokens.size();
    encode_normalized(normalized_text, 0, may_add_space, mode, out);
    if (out.ranges == nullptr) return;

    // Map the ranges from the normalized text back to the input, one grapheme cluster at a time.
    std::vector<std::size_t> source_offsets;
    for (std::size_t position = 0, length = 0; position < text.size(); position += length) {
      length = get_first_grapheme_length(text.substr(position));
      source_offsets.resize(source_offsets.size() + normalize_text(text.substr(position, length)).size(),
                            offset + position);
    }
    source_offsets.resize(normalized_text.size(), offset + text.size());
    source_offsets.push_back(offset + text.size());
    for (ByteRange& range : std::span(*out.ranges).subspan(first))
      range = {source_offsets[range.begin], source_offsets[range.end]};
  }

  TokenizerDefinition definition;
  ForkSafeMutex mutex;  // Guards the scratch buffers and the word cache of `bpe`.
  std::optional<Bpe> bpe;
  std::vector<std::string> token_bytes;  // Each token's bytes, indexed by token id.
  Tokens special_ids;
  AddedTokenMatcher raw_matcher;
  AddedTokenMatcher normalized_matcher;
  ForkSafeOnce fingerprint_once;
  std::string fingerprint;
  std::exception_ptr load_error;
  Tokens unused_ids;  // The ids below token_bytes.size() that have no bytes.
};

Tokenizer::Tokenizer(const ModelFiles& files) : impl_(std::make_shared<Impl>(load_tokenizer_definition(files))) {
  if (!has_vocabulary()) throw_missing_vocabulary(impl_->definition.source);
}

Tokenizer Tokenizer::load_with_id_fallback(const ModelFiles& files, std::size_t vocab_size) {
  std::shared_ptr<Impl> impl;
  try {
    impl = std::make_shared<Impl>(load_tokenizer_definition(files));
  } catch (const UnsupportedTokenizer&) {
    impl = std::make_shared<Impl>(load_tokenizer_definition(files, false));
    impl->load_error = std::current_exception();
  }
  for (std::size_t id = 0; !impl->bpe && id < vocab_size; ++id) impl->token_bytes.push_back(fmt::format("<{}>", id));
  return Tokenizer(impl);
}

Tokens Tokenizer::encode(std::string_view text, SpecialTokens special, std::vector<ByteRange>* ranges,
                         TextPart part) const {
  if (!text.empty()) check_supported();
  if (!has_vocabulary() && !text.empty()) throw_missing_vocabulary(impl_->definition.source);
  if (text.size() >= INT32_MAX) fail("a string of {} bytes exceeds the tokenizer's limit of 2 GiB", text.size());
  if (const auto invalid = find_invalid_utf8(text)) fail("the text is not UTF-8 at byte {}", *invalid);
  if (impl_->definition.split_special_tokens) special = SpecialTokens::plain;
  const std::lock_guard lock(impl_->mutex);
  Encoding out{{}, ranges};
  out.tokens.reserve(text.size() / 3);
  if (ranges != nullptr) ranges->clear();

  if (part == TextPart::full_sequence && adds_bos()) out.add(bos_token(), 0, 0);
  impl_->raw_matcher.split(text, special, [&](ByteRange segment, const AddedToken* added_token) {
    if (added_token != nullptr) return out.add(added_token->id, segment.begin, segment.end);
    impl_->normalize_and_encode(text.substr(segment.begin, segment.end - segment.begin), segment.begin,
                                part != TextPart::continuation || segment.begin > 0, special, out);
  });
  return std::move(out.tokens);
}

Token Tokenizer::encode_single_token(std::string_view text) const {
  const Tokens tokens = encode(text, SpecialTokens::parse, nullptr, TextPart::continuation);
  if (tokens.size() != 1) {
    fail<UsageError>("'{}' must be one token, but is {}: {}; a word usually starts with a space", text, tokens.size(),
                     format_tokens(tokens));
  }
  return tokens[0];
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string joined;
  for (const Token token : tokens) {
    if (get_token_bytes(token).empty())
      fail("token id {} has no text; this tokenizer's ids range from 0 to {}", token, size() - 1);
    joined += get_token_bytes(token);
  }
  return repair_utf8(joined);
}

std::vector<std::string> Tokenizer::decode_each(std::span<const Token> tokens) const {
  std::vector<std::string> texts;
  texts.reserve(tokens.size());
  for (const Token token : tokens) texts.push_back(repair_utf8(get_token_bytes(token)));
  return texts;
}

std::string Tokenizer::format_tokens(std::span<const Token> tokens) const {
  std::string text;
  JsonWriter(text).value(decode_each(tokens));
  return text;
}

std::string_view Tokenizer::get_token_bytes(Token token) const {
  return token >= 0 && token < std::ssize(impl_->token_bytes) ? impl_->token_bytes[token] : std::string_view();
}

Tokens Tokenizer::list_unused_ids(std::size_t id_count) const {
  Tokens ids(impl_->unused_ids.begin(), std::ranges::lower_bound(impl_->unused_ids, static_cast<Token>(id_count)));
  for (std::size_t id = size(); id < id_count; ++id) ids.push_back(static_cast<Token>(id));
  return ids;
}

void Tokenizer::check_supported() const {
  if (impl_->load_error) std::rethrow_exception(impl_->load_error);
}

std::size_t Tokenizer::size() const { return impl_->token_bytes.size(); }
bool Tokenizer::has_vocabulary() const { return impl_->bpe.has_value(); }
bool Tokenizer::has_bos_token() const { return impl_->definition.bos_token.has_value(); }
bool Tokenizer::adds_bos() const { return impl_->definition.adds_bos; }
const Tokens& Tokenizer::end_tokens() const { return impl_->definition.eos_tokens; }
bool Tokenizer::is_special(Token token) const { return std::ranges::binary_search(impl_->special_ids, token); }

Token Tokenizer::bos_token() const {
  if (!impl_->definition.bos_token) fail("this model has no BOS or EOS token; pass a non-empty input, without BOS");
  return *impl_->definition.bos_token;
}

const std::string& Tokenizer::fingerprint() const {
  impl_->fingerprint_once.call([&] { impl_->fingerprint = hash_definition(impl_->definition, impl_->token_bytes); });
  return impl_->fingerprint;
}

}  // namespace gpt2
