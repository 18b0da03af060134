#include <utility>

#include "gpt2/document.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

class WordSegmenter {
 public:
  WordSegmenter(const Tokenizer& tokenizer, const EncodedDocument& input)
      : tokenizer_(tokenizer), input_(input), text_(input.document.text), next_token_(input.context_token_count) {}

  std::vector<Word> segment() {
    for (const TextSpan& span : input_.document.spans) add_word(span.text, span.range);
    if (!words_.empty()) return std::move(words_);
    std::size_t begin_offset = 0;
    for (std::size_t token = input_.context_token_count; token < input_.ids.size(); ++token) {
      if (is_special(token))
        split_at_whitespace(std::exchange(begin_offset, get_range(token).end), get_range(token).begin);
    }
    split_at_whitespace(begin_offset, text_.size());
    return std::move(words_);
  }

 private:
  [[nodiscard]] ByteRange get_range(std::size_t token) const {
    return input_.ranges[token - input_.context_token_count];
  }
  [[nodiscard]] bool is_special(std::size_t token) const { return tokenizer_.is_special(input_.ids[token]); }

  void split_at_whitespace(std::size_t begin_offset, std::size_t end_offset) {
    const std::string_view segment = text_.substr(0, end_offset);
    for (std::size_t begin = find_run_end(segment, begin_offset, true); begin < end_offset;) {
      const std::size_t end = find_run_end(segment, begin, false);
      add_word(text_.substr(begin, end - begin), {begin, end});
      begin = find_run_end(segment, end, true);
    }
  }

  void add_word(std::string_view text, ByteRange range) {
    Word& word = words_.emplace_back(Word{std::string(text),
                                          words_.size(),
                                          range,
                                          {count_characters_before(range.begin), count_characters_before(range.end)},
                                          next_token_,
                                          next_token_});
    if (range.begin == range.end) return;
    for (; next_token_ < input_.ids.size() && get_range(next_token_).begin < range.end; ++next_token_) {
      if (is_special(next_token_) && get_range(next_token_).end <= range.begin) word.token_begin = next_token_ + 1;
    }
    word.token_end = next_token_;
    const bool shares_start =
        word.token_begin > input_.context_token_count && get_range(word.token_begin - 1).end > range.begin;
    const bool shares_end = next_token_ > input_.context_token_count &&
                            get_range(next_token_ - 1).end > find_run_end(text_, range.end, true);
    word.shares_token = shares_start || shares_end;
  }

  std::size_t count_characters_before(std::size_t byte) {
    for (; counted_bytes_ < std::min(byte, text_.size()); ++counted_bytes_)
      character_count_ += is_continuation_byte(text_[counted_bytes_]) ? 0 : 1;
    return character_count_;
  }

  const Tokenizer& tokenizer_;
  const EncodedDocument& input_;
  std::string_view text_;
  std::vector<Word> words_;
  std::size_t next_token_;  // The first token that is not assigned to a word yet.
  std::size_t counted_bytes_ = 0;
  std::size_t character_count_ = 0;
};

}  // namespace

std::vector<Word> segment_words(const Tokenizer& tokenizer, const EncodedDocument& encoded) {
  return WordSegmenter(tokenizer, encoded).segment();
}

}  // namespace gpt2
