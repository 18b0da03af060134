#include "dataset/joining.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Return the first or last code point of `text`, or 0 if it is empty.
std::int32_t get_first_code(std::string_view text) { return text.empty() ? 0 : decode_first_character(text).code; }
std::int32_t get_last_code(std::string_view text) { return text.empty() ? 0 : decode_last_character(text).code; }

bool is_one_of(std::int32_t code, std::u32string_view codes) {
  return codes.find(static_cast<char32_t>(code)) != std::u32string_view::npos;
}

bool is_alphanumeric(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;  // Letters, marks and numbers.
}

bool is_opening_punctuation(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PI || is_one_of(code, U"¿¡");
}

bool is_closing_punctuation(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_PE || category == UTF8PROC_CATEGORY_PF ||
         is_one_of(code, U".,;:!?%‰…。、，．；：！？％،؛؟।");
}

bool is_unspaced_script(std::int32_t code) {
  constexpr std::pair<std::int32_t, std::int32_t> kRanges[] = {
      {0x0E00, 0x109F},    // Thai, Lao, Tibetan, Myanmar
      {0x1780, 0x17FF},    // Khmer
      {0x2E80, 0x312F},    // CJK radicals and punctuation, kana, Bopomofo
      {0x31F0, 0x9FFF},    // Kana extensions, Han
      {0xF900, 0xFAFF},    // Han compatibility
      {0xFF00, 0xFF9F},    // Full-width forms, half-width kana
      {0x20000, 0x3FFFF},  // Han extensions
  };
  return std::ranges::any_of(kRanges, [&](auto range) { return code >= range.first && code <= range.second; });
}

/// Whether both sides of the boundary are in a script without spaces. Quotes belong to no script, and are skipped.
bool is_unspaced_boundary(std::string_view left, std::string_view right) {
  constexpr std::u32string_view kQuotes = U"\"'“”‘’";
  if (is_one_of(get_last_code(left), kQuotes)) left.remove_suffix(decode_last_character(left).bytes);
  if (is_one_of(get_first_code(right), kQuotes)) right.remove_prefix(decode_first_character(right).bytes);
  return is_unspaced_script(get_last_code(left)) && (right.empty() || is_unspaced_script(get_first_code(right)));
}

bool starts_with_clitic(std::string_view piece) {
  std::string start = to_lower_ascii(piece.substr(0, 12));
  if (const std::size_t curly = start.find("’"); curly <= 1) start.replace(curly, std::string_view("’").size(), "'");
  constexpr std::string_view kClitics[] = {"'s", "n't", "'re", "'ve", "'ll", "'d", "'m"};
  return std::ranges::any_of(kClitics, [&](std::string_view clitic) {
    return start.starts_with(clitic) && !is_alphanumeric(get_first_code(std::string_view(start).substr(clitic.size())));
  });
}

class Joiner {
 public:
  explicit Joiner(std::optional<std::string> separator) : separator_(std::move(separator)) {}

  /// Appends `piece`, after its separator. Returns the byte offset of `piece` in `text()`.
  std::size_t append(std::string_view piece);
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] bool binds_to_next() const;
  [[nodiscard]] bool binds_to_previous(std::string_view piece) const;
  void track_quotes(std::size_t begin);

  std::optional<std::string> separator_;
  std::string text_;
  bool is_double_quote_open_ = false;
  bool is_single_quote_open_ = false;
  bool ends_with_opening_quote_ = false;
};

std::size_t Joiner::append(std::string_view piece) {
  if (piece.empty()) return text_.size();
  if (!text_.empty()) text_ += separator_.value_or(binds_to_next() || binds_to_previous(piece) ? "" : " ");
  const std::size_t offset = text_.size();
  text_ += piece;
  track_quotes(offset);
  return offset;
}

bool Joiner::binds_to_next() const {
  const auto [last, byte_count] = decode_last_character(text_);
  const std::int32_t previous = get_last_code(std::string_view(text_).substr(0, text_.size() - byte_count));
  if (is_one_of(last, U"-‐‑/")) return is_alphanumeric(previous);
  if (utf8proc_category(last) == UTF8PROC_CATEGORY_SC) return previous < '0' || previous > '9';  // Not after "5€".
  return is_one_of(last, U" \n\r\v\f\u2028\u2029") || is_opening_punctuation(last) || ends_with_opening_quote_;
}

bool Joiner::binds_to_previous(std::string_view piece) const {
  const std::int32_t first = get_first_code(piece);
  if (starts_with_clitic(piece) || is_unspaced_boundary(text_, piece)) return true;
  if (is_one_of(first, U"\"'’") && is_alphanumeric(get_first_code(piece.substr(decode_first_character(piece).bytes))))
    return false;  // It opens a quotation, or stands for omitted letters as in 'tis.
  if (first == '"') return is_double_quote_open_;
  if (first == '\'') return is_single_quote_open_ || text_.ends_with('s');  // The possessive of a plural.
  return is_whitespace(first) || is_closing_punctuation(first);
}

/// A straight quote opens if it does not follow a word, unless one is open and no word follows it either.
void Joiner::track_quotes(std::size_t begin) {
  const std::string_view text = text_;
  for (std::size_t i = begin; i < text.size(); ++i) {
    const bool follows_opening_quote = std::exchange(ends_with_opening_quote_, false);
    if (text[i] != '"' && text[i] != '\'') continue;
    bool& is_open = text[i] == '"' ? is_double_quote_open_ : is_single_quote_open_;
    const std::int32_t previous = get_last_code(text.substr(0, i));
    const bool precedes_word = is_alphanumeric(get_first_code(text.substr(i + 1)));
    const bool follows_word = i > 0 && !is_whitespace(previous) && !is_opening_punctuation(previous) &&
                              !is_one_of(previous, U":=—") && !follows_opening_quote;
    if (follows_word && precedes_word) {  // An apostrophe, or a double quote with no space on either side.
      if (text[i] == '"') is_open = !is_open;
      continue;
    }
    is_open = ends_with_opening_quote_ = !follows_word && (precedes_word || !is_open);
  }
}

}  // namespace

std::string join_prefix(std::string& prefix, std::string_view text, const std::optional<std::string>& separator) {
  if (prefix.empty() || text.empty()) return {};
  Joiner joiner(separator);
  joiner.append(prefix);
  const std::size_t offset = joiner.append(text);
  prefix = joiner.text().substr(0, offset);
  const std::size_t space_count = prefix.size() - (prefix.find_last_not_of(' ') + 1);
  prefix.resize(prefix.size() - space_count);
  return std::string(space_count, ' ');  // NOLINT(modernize-return-braced-init-list)
}

void join_spans(Document& document, const std::optional<std::string>& separator) {
  Joiner joiner(separator);
  for (TextSpan& span : document.spans) {
    std::string_view trimmed = std::string_view(span.text).substr(find_run_end(span.text, 0, true));
    const std::size_t begin = joiner.append(span.text) + span.text.size() - trimmed.size();
    while (!trimmed.empty() && is_whitespace(decode_last_character(trimmed).code))
      trimmed.remove_suffix(decode_last_character(trimmed).bytes);
    span.range = {begin, begin + trimmed.size()};
  }
  document.text = joiner.text();
}

}  // namespace gpt2
