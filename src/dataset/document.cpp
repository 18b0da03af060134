#include "gpt2/document.hpp"

#include <algorithm>
#include <utility>

#include "dataset/joining.hpp"
#include "util/fail.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

bool requires_bos(BosPolicy policy, const EncodedDocument& encoded, std::string_view prefix) {
  return policy == BosPolicy::always || (policy == BosPolicy::if_empty && encoded.ids.empty()) ||
         (policy == BosPolicy::if_no_prefix && prefix.find_first_not_of(' ') == std::string::npos);
}

}  // namespace

EncodedDocument encode(const Tokenizer& tokenizer, Document document, const TextOptions& options) {
  EncodedDocument result;
  if (!document.spans.empty()) join_spans(document, options.join);
  std::string prefix = document.prefix;
  if (document.ids && !prefix.empty()) prefix += options.join.value_or("");  // Token ids include their spaces.
  const std::string spaces = document.ids ? "" : join_prefix(prefix, document.text, options.join);
  result.leading_space_count = spaces.size();
  result.ids = tokenizer.encode(prefix, options.special, nullptr, TextPart::sequence_start);
  result.context_token_count = result.ids.size();

  Tokens text_ids;
  if (document.ids) {
    text_ids = *document.ids;
    static_cast<void>(tokenizer.decode(text_ids));  // Throws for an id outside the vocabulary.
    document.text.clear();
    for (const Token id : text_ids) {
      result.ranges.push_back({document.text.size(), document.text.size() + tokenizer.get_token_bytes(id).size()});
      document.text += tokenizer.get_token_bytes(id);
    }
  } else {
    text_ids =
        tokenizer.encode(spaces.empty() ? std::string_view(document.text) : spaces + document.text, options.special,
                         &result.ranges, prefix.empty() ? TextPart::sequence_start : TextPart::continuation);
    const auto to_text_offset = [&](std::size_t offset) { return offset - std::min(offset, spaces.size()); };
    for (ByteRange& range : result.ranges) range = {to_text_offset(range.begin), to_text_offset(range.end)};
  }
  result.ids.insert(result.ids.end(), text_ids.begin(), text_ids.end());
  if (document.context_tokens > text_ids.size())
    fail<UsageError>("context_tokens is {}, but the text has {} tokens", document.context_tokens, text_ids.size());
  result.context_token_count += document.context_tokens;
  result.ranges.erase(result.ranges.begin(),
                      result.ranges.begin() + static_cast<std::ptrdiff_t>(document.context_tokens));

  const bool is_added_by_model = tokenizer.adds_bos() && !document.ids && options.bos != BosPolicy::never;
  document.has_bos = is_added_by_model || requires_bos(options.bos, result, prefix);
  if (is_added_by_model || (*document.has_bos && (result.ids.empty() || result.ids[0] != tokenizer.bos_token()))) {
    result.ids.insert(result.ids.begin(), tokenizer.bos_token());
    ++result.context_token_count;
  }
  result.document = std::move(document);
  return result;
}

std::vector<std::array<std::size_t, 2>> EncodedDocument::compute_character_offsets() const {
  const std::string& text = document.text;
  const auto is_inside_character = [&](std::size_t offset) {
    return offset < text.size() && is_continuation_byte(text[offset]);
  };
  std::vector<std::array<std::size_t, 2>> offsets(context_token_count);
  std::size_t offset = 0;
  std::size_t character_count = 0;  // The number of characters that start before `offset`.
  const auto advance_to = [&](std::size_t end_offset) {
    for (; offset < end_offset; ++offset) character_count += is_inside_character(offset) ? 0 : 1;
    return character_count;
  };
  for (const ByteRange& range : ranges) {
    const std::size_t first = advance_to(range.begin);
    offsets.push_back({first - (first > 0 && is_inside_character(range.begin) ? 1 : 0), advance_to(range.end)});
  }
  return offsets;
}

std::vector<Document> create_documents(const std::vector<std::string>& texts) {
  std::vector<Document> documents;
  documents.reserve(texts.size());
  for (const std::string& text : texts) documents.push_back({text, documents.size() + 1});
  return documents;
}

}  // namespace gpt2
