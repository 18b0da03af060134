// Validates and tokenizes the records of an experiment.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "gpt2/corpus.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

std::vector<Tokens> encode_answers(const Config& config, const Tokenizer& tokenizer,
                                   const std::vector<std::string>& texts, Metric metric) {
  std::vector<Tokens> answers;
  for (const std::string& answer : texts) {
    Tokens tokens = tokenizer.encode(answer, SpecialTokens::parse, nullptr, TextPart::continuation);
    if (tokens.empty() || (tokens.size() > 1 && metric == Metric::logit)) {
      fail<UsageError>(
          "'{}' must be one token, but is {}: {}; a word usually starts with a space; for a multi-token answer, set "
          "metric to logprob",
          answer, tokens.size(), tokenizer.format_tokens(tokens));
    }
    check_tokens(config, tokens);
    if (std::ranges::count(answers, tokens) == 0) answers.push_back(std::move(tokens));
  }
  return answers;
}

[[noreturn]] void reject_fields(const PromptPair& record, std::string_view cause) {
  fail("{}; the record's fields are '{}'", cause, fmt::join(record.field_names, "', '"));
}

/// Fills in the record from the options. Throws if both have a value, or if a field's name seems to be misspelled.
void merge_options(PromptPair& record, const PromptPairOptions& options, std::size_t index) {
  const auto check_field = [&](std::string_view name, bool is_in_record, bool is_in_options,
                               std::initializer_list<std::string_view> misspellings) {
    if (is_in_record && is_in_options)
      reject_fields(record, fmt::format("'{}' is both an option and a field; remove one", name));
    for (const std::string& field : is_in_record || is_in_options ? std::vector<std::string>() : record.field_names) {
      if (std::ranges::count(misspellings, to_lower_ascii(trim(field))) > 0)
        reject_fields(record,
                      fmt::format("there is no field '{}'; rename '{}' to '{}', or to another name if it is unrelated",
                                  name, field, name));
    }
  };
  if (options.uses_corrupt)
    check_field("corrupt", record.corrupt.has_value(), !options.corrupt.empty(),
                {"corrupted", "corrupt_prompt", "corrupted_prompt", "corrupt_text"});
  check_field("target", !record.target.empty(), !options.target.empty(), {"targets"});
  check_field("versus", !record.versus.empty(), !options.versus.empty(), {"vs", "vs."});
  if (index < options.corrupt.size()) record.corrupt = {options.corrupt[index]};
  if (record.target.empty()) record.target = options.target;
  if (record.versus.empty()) record.versus = options.versus;
  if (options.uses_corrupt && !record.corrupt && std::ranges::count(record.field_names, "clean", to_lower_ascii) > 0)
    reject_fields(record, "there is a field 'clean' but no field 'corrupt'; for zero ablation, name it 'text'");
}

/// A mean over records that differ in these fields would mix different metrics.
void check_same_fields(const PromptPair& record, const TokenizedPair& first, Metric metric) {
  const auto check_field = [&](std::string_view name, bool is_present, bool is_present_in_first) {
    if (is_present != is_present_in_first)
      reject_fields(record,
                    fmt::format("some records have '{}' and some do not; set it in all records or in none", name));
  };
  check_field("corrupt", record.corrupt.has_value(), !first.corrupt.empty());
  if (metric == Metric::kl) return;
  check_field("target", !record.target.empty(), !first.target.empty());
  check_field("versus", !record.versus.empty(), !first.versus.empty());
}

}  // namespace

TokenizedPair tokenize_pair(const Config& config, const Tokenizer& tokenizer, PromptPair record, Metric metric,
                            const TextOptions& options) {
  TokenizedPair pair{encode(tokenizer, std::move(record.clean), options),
                     record.corrupt ? encode(tokenizer, std::move(*record.corrupt), options).ids : Tokens(),
                     encode_answers(config, tokenizer, record.target, metric),
                     encode_answers(config, tokenizer, record.versus, metric)};
  const Tokens& clean = pair.clean.ids;
  if (record.corrupt && clean.size() != pair.corrupt.size()) {
    fail<UsageError>(
        "the prompts must have the same token count, but the clean one has {}: {} and the corrupt one has {}: {}",
        clean.size(), tokenizer.format_tokens(clean), pair.corrupt.size(), tokenizer.format_tokens(pair.corrupt));
  }
  std::size_t max_answer_size = 1;
  for (const auto* answers : {&pair.target, &pair.versus}) {
    for (const Tokens& answer : *answers) max_answer_size = std::max(max_answer_size, answer.size());
  }
  if (clean.empty() || clean.size() + max_answer_size - 1 > config.context_length)
    fail("the prompt has {} tokens, but must have from 1 to {}", clean.size(),
         config.context_length + 1 - std::min(max_answer_size, config.context_length));
  check_tokens(config, clean);
  check_tokens(config, pair.corrupt);
  return pair;
}

std::vector<TokenizedPair> read_pairs(Corpus& corpus, const Config& config, const Tokenizer& tokenizer,
                                      const PromptPairOptions& options) {
  std::vector<TokenizedPair> pairs;
  while (std::optional<PromptPair> record = corpus.read_prompt_pair()) {
    corpus.run_with_location(record->clean.line, [&] {
      if (!options.corrupt.empty() && pairs.size() == options.corrupt.size())
        fail<UsageError>("the corrupt prompt count ({}) must equal the clean prompt count (at least {})",
                         options.corrupt.size(), pairs.size() + 1);
      merge_options(*record, options, pairs.size());
      if (!pairs.empty()) check_same_fields(*record, pairs[0], options.metric);
      pairs.push_back(tokenize_pair(config, tokenizer, std::move(*record), options.metric, options.text));
    });
  }
  if (pairs.empty()) fail<UsageError>("the input contains no prompts");
  if (options.corrupt.size() > pairs.size())
    fail<UsageError>("the corrupt prompt count ({}) must equal the clean prompt count ({})", options.corrupt.size(),
                     pairs.size());
  return pairs;
}

}  // namespace gpt2
