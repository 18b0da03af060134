#include "tokenizer/pre_tokenizer.hpp"

#include <utf8proc.h>

#include <array>

#include "util/utf8.hpp"

namespace gpt2 {
namespace {

enum class CharacterClass : std::uint8_t { letter, number, space, other, not_ascii };

CharacterClass classify_code_point(std::int32_t code) {
  const auto category = utf8proc_category(code);
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) return CharacterClass::letter;
  if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) return CharacterClass::number;
  return is_whitespace(code) ? CharacterClass::space : CharacterClass::other;
}

const std::array<CharacterClass, 256> kByteClasses = [] {
  std::array<CharacterClass, 256> classes{};
  for (int byte = 0; byte < 256; ++byte)
    classes[byte] = byte < 0x80 ? classify_code_point(byte) : CharacterClass::not_ascii;
  return classes;
}();

struct ClassifiedCharacter {
  CharacterClass category;
  std::size_t byte_count;
};

inline ClassifiedCharacter classify_character(std::string_view text, std::size_t offset) {
  const CharacterClass category = kByteClasses[static_cast<unsigned char>(text[offset])];
  if (category != CharacterClass::not_ascii) [[likely]] {
    return {category, 1};
  }
  const Character character = decode_first_character(text.substr(offset));
  return {classify_code_point(character.code), character.bytes};
}

}  // namespace

std::size_t match_first_word(std::string_view text) {
  if (text[0] == '\'') {
    for (const std::string_view contraction : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (text.starts_with(contraction)) return contraction.size();
    }
  }

  // An optional space precedes a run of any character class.
  std::size_t end = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const CharacterClass category = classify_character(text, end).category;
  std::size_t last_start = end;
  while (end < text.size()) {
    const ClassifiedCharacter next = classify_character(text, end);
    if (next.category != category) break;
    last_start = end;
    end += next.byte_count;
  }
  // A run of whitespace leaves its last character to the word that follows.
  return category == CharacterClass::space && end < text.size() && last_start > 0 ? last_start : end;
}

}  // namespace gpt2
