#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "dataset/records.hpp"
#include "util/utf8.hpp"

namespace gpt2 {

std::vector<std::string_view> find_invisible_characters(std::string_view text) {
  std::vector<std::string_view> descriptions;
  const auto add_description = [&](const char* description) {
    if (std::ranges::count(descriptions, description) == 0) descriptions.emplace_back(description);
  };
  if (text.ends_with(' ') || text.ends_with('\t')) add_description("ends in a space or tab");
  std::int32_t previous_code = 0;
  for (std::size_t offset = 0, previous_offset = 0; offset < text.size();) {
    const auto [code, bytes] =
        (text[offset] & 0x80) == 0 ? Character{text[offset], 1} : decode_first_character(text.substr(offset));
    const auto category = code < 0x80 ? UTF8PROC_CATEGORY_CC : utf8proc_category(code);
    // ZWNJ and ZWJ are normal in emoji, Persian and Indic scripts, but not in Latin text.
    const bool is_orthographic_joiner = (code == 0x200C || code == 0x200D) && previous_code >= 0x600;
    if (category == UTF8PROC_CATEGORY_ZS)
      add_description(code == 0xA0 ? "has a no-break space" : "has an unusual kind of space");
    if (category == UTF8PROC_CATEGORY_CF && !is_orthographic_joiner)
      add_description("has a zero-width character or a soft hyphen");
    const bool may_compose = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
                             (code >= 0x1161 && code <= 0x11C2);  // Hangul vowel and final consonant jamo.
    if (may_compose && previous_code > 0) {
      const std::string composed =
          normalize_unicode(text.substr(previous_offset, offset + bytes - previous_offset), NormalForm::nfc);
      if (decode_first_character(composed).bytes == composed.size())
        add_description("has a decomposed accent or Hangul syllable (Unicode NFD)");
    }
    previous_code = code;
    previous_offset = std::exchange(offset, offset + bytes);
  }
  return descriptions;
}

}  // namespace gpt2
