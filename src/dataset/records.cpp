#include "dataset/records.hpp"

#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {

void check_encoding(std::string_view text, std::size_t offset, const std::string& location, bool allow_nul) {
  if (offset == 0 && (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")))
    fail("{} is UTF-16, not UTF-8 (byte 0); save it as UTF-8", location);
  if (offset == 0 && text.starts_with("\x1F\x8B"))
    fail("{} is gzipped; pass its path directly, or pipe it through zcat", location);
  if (offset == 0 && text.starts_with("PK\x03\x04"))
    fail("{} is a workbook or a zip archive; save it as CSV in UTF-8", location);
  if (const auto invalid = find_invalid_utf8(text))
    fail("{} is not UTF-8 at byte {}; save it as UTF-8", location, offset + *invalid);
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos && !allow_nul)
    fail("{} has a NUL at byte {}, as UTF-16 and binary files do; save it as UTF-8, or set the raw option", location,
         offset + nul);
}

std::optional<std::size_t> find_field(const Fields& fields, std::string_view name) {
  const auto normalize_name = [](std::string_view text) {
    text.remove_prefix(find_run_end(text, 0, true));
    while (!text.empty() && is_whitespace(decode_last_character(text).code))
      text.remove_suffix(decode_last_character(text).bytes);
    return fold_case(text);
  };
  for (const bool is_exact : {true, false}) {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (is_exact ? fields[i].name != name : normalize_name(fields[i].name) != normalize_name(name)) continue;
      if (found) fail("the field name '{}' is ambiguous among {}; rename one", name, format_field_names(fields));
      found = i;
    }
    if (found) return found;
  }
  return std::nullopt;
}

std::string format_field_names(const Fields& fields) {
  constexpr std::size_t kMaxListedFields = 30;
  std::string list;
  for (const Field& field : std::span(fields).first(std::min(fields.size(), kMaxListedFields)))
    list += fmt::format("{}'{}'", list.empty() ? "" : ", ", repair_utf8(field.name.substr(0, 40)));
  return fields.empty() ? "none" : list + (fields.size() > kMaxListedFields ? " and more" : "");
}

}  // namespace gpt2
