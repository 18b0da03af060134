#include "tokenizer/added_tokens.hpp"

#include <utf8proc.h>

#include <algorithm>

namespace gpt2 {
namespace {

/// What \w matches in a regular expression: letters, marks, digits and connectors such as '_'.
bool is_word_character(std::int32_t code) {
  const auto category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

bool is_adjacent_to_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word_character(decode_last_character(text.substr(0, range.begin)).code)) ||
         (range.end < text.size() && is_word_character(decode_first_character(text.substr(range.end)).code));
}

}  // namespace

void AddedTokenMatcher::add(const AddedToken& token) {
  std::vector<AddedToken>& tokens = tokens_by_first_byte_[static_cast<unsigned char>(token.text[0])];
  const auto get_size = [](const AddedToken& other) { return other.text.size(); };
  tokens.insert(std::ranges::upper_bound(tokens, token.text.size(), std::greater(), get_size), token);
  is_empty_ = false;
}

void AddedTokenMatcher::split(std::string_view text, SpecialTokens special,
                              const std::function<void(ByteRange, const AddedToken*)>& on_segment) const {
  std::size_t consumed_size = 0;
  for (std::size_t offset = 0; !is_empty_ && offset < text.size(); ++offset) {
    const std::vector<AddedToken>& candidates = tokens_by_first_byte_[static_cast<unsigned char>(text[offset])];
    const auto token = std::ranges::find_if(
        candidates, [&](const AddedToken& candidate) { return text.substr(offset).starts_with(candidate.text); });
    if (token == candidates.end()) continue;
    ByteRange range{offset, offset + token->text.size()};
    offset = range.end - 1;
    if (token->is_special && special == SpecialTokens::plain) continue;
    if (token->single_word && is_adjacent_to_word(text, range)) continue;

    if (token->lstrip && range.end <= consumed_size) continue;  // The previous token's rstrip consumed it.
    while (token->lstrip && range.begin > consumed_size) {
      const Character previous = decode_last_character(text.substr(0, range.begin));
      if (!is_whitespace(previous.code)) break;
      range.begin -= previous.bytes;
    }
    if (token->rstrip) range.end = find_run_end(text, range.end, true);
    if (range.begin > consumed_size) on_segment({consumed_size, range.begin}, nullptr);
    on_segment(range, &*token);
    consumed_size = range.end;
  }
  if (consumed_size < text.size()) on_segment({consumed_size, text.size()}, nullptr);
}

}  // namespace gpt2
