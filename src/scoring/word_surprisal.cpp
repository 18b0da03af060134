// A GPT-2 token includes the space before its word, so the sum over a word's tokens includes the surprisal of the
// previous word's end and omits its own. This is the correction of Pimentel and Meister (2024):
//
//     corrected = sum + log P(a word ends before it) - log P(a word ends after it)

#include "scoring/word_surprisal.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "util/utf8.hpp"

namespace gpt2 {
namespace {

class WordScorer {
 public:
  WordScorer(const Tokenizer& tokenizer, const EncodedDocument& input, const Scores& scores)
      : tokenizer_(tokenizer), input_(input), text_(input.document.text), scores_(scores) {}

  [[nodiscard]] WordScore score_word(const Word& word) const {
    WordScore result{.word = word.text, .offsets = word.offsets, .shares_token = word.shares_token};
    const std::size_t first = word.token_begin;
    if (first == word.token_end) return result;
    const bool starts_in_context = input_.document.context_tokens > 0 && first == input_.context_token_count &&
                                   get_range(first).begin > word.range.begin;
    if (starts_in_context) return result;

    double nats = 0;
    for (std::size_t token = first; token < word.token_end; ++token) nats -= scores_.logprobs[token];
    if (std::isnan(nats)) return result;
    result.surprisal_bits = static_cast<float>(nats / std::numbers::ln2);
    if (result.shares_token || !is_whitespace_delimited(word)) return result;
    nats += std::log(get_word_start_probability(first)) - std::log(get_word_end_probability(word.token_end - 1));
    if (!std::isnan(nats)) result.corrected_bits = static_cast<float>(std::max(0.0, nats) / std::numbers::ln2);
    return result;
  }

 private:
  [[nodiscard]] ByteRange get_range(std::size_t token) const {
    return input_.ranges[token - input_.context_token_count];
  }
  [[nodiscard]] bool is_special(std::size_t token) const { return tokenizer_.is_special(input_.ids[token]); }

  /// The correction applies only to a word with whitespace or a document boundary on both sides.
  [[nodiscard]] bool is_whitespace_delimited(const Word& word) const {
    const std::size_t first = word.token_begin;
    const bool is_start_delimited = first == input_.context_token_count || is_special(first - 1) ||
                                    is_whitespace(decode_last_character(text_.substr(0, word.range.begin)).code);
    const bool is_end_delimited = word.token_end == input_.ids.size() || is_special(word.token_end) ||
                                  find_run_end(text_, word.range.end, true) > word.range.end;
    return is_start_delimited && is_end_delimited;
  }

  /// Returns the run of whitespace at the start of `token`.
  [[nodiscard]] std::string_view get_leading_whitespace(std::size_t token) const {
    if (token == input_.ids.size()) return {};
    const std::size_t begin = get_range(token).begin;
    return text_.substr(begin, find_run_end(text_, begin, true) - begin);
  }

  /// The probability that a word ends after `token`. It includes the actual next token, so no surprisal is negative.
  [[nodiscard]] float get_word_end_probability(std::size_t token) const {
    const Scores::BoundaryProbabilities& boundary = scores_.boundaries[token];
    const bool has_other_whitespace =
        get_leading_whitespace(token + 1).find_first_not_of(' ') != std::string_view::npos;
    float probability = boundary.space_or_eos + (has_other_whitespace ? boundary.other_whitespace : 0);
    if (token + 1 == input_.ids.size()) return probability;
    const Token next = input_.ids[token + 1];
    const bool is_counted = starts_with_space(tokenizer_, next) || is_special_eos(tokenizer_, next) ||
                            (has_other_whitespace && starts_with_other_whitespace(tokenizer_, next));
    if (!is_counted) probability += std::exp(scores_.logprobs[token + 1]);
    return probability;
  }

  /// The probability of a word boundary before token `first`. A document's first word has no space before it.
  [[nodiscard]] float get_word_start_probability(std::size_t first) const {
    const bool is_first_word = is_special(first - 1) || get_leading_whitespace(first).empty();
    if (!is_first_word || starts_with_space(tokenizer_, input_.ids[first])) return get_word_end_probability(first - 1);
    return std::max({1 - scores_.boundaries[first - 1].space, 1e-7F, std::exp(scores_.logprobs[first])});
  }

  const Tokenizer& tokenizer_;
  const EncodedDocument& input_;
  std::string_view text_;
  const Scores& scores_;
};

}  // namespace

std::vector<WordScore> score_words(const Tokenizer& tokenizer, const EncodedDocument& encoded, const Scores& scores) {
  const WordScorer scorer(tokenizer, encoded, scores);
  std::vector<WordScore> words;
  for (const Word& word : segment_words(tokenizer, encoded)) words.push_back(scorer.score_word(word));
  return words;
}

bool starts_with_space(const Tokenizer& tokenizer, Token token) {
  return tokenizer.get_token_bytes(token).starts_with(' ');
}

bool starts_with_other_whitespace(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.get_token_bytes(token);
  return !bytes.empty() && bytes[0] != ' ' && is_whitespace(decode_first_character(bytes).code);
}

bool is_special_eos(const Tokenizer& tokenizer, Token token) {
  // An EOS token that is not special, such as a period, is not a word boundary.
  return tokenizer.is_special(token) && std::ranges::count(tokenizer.end_tokens(), token) > 0;
}

}  // namespace gpt2
