#include <algorithm>
#include <cmath>

#include "dataset/fields.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Parses a non-negative integer. Accepts "1.0" too, which is how pandas writes a column with missing values.
std::optional<std::size_t> parse_index(std::string_view label) {
  const auto number = parse_number<double>(label);
  if (!number || *number < 0 || *number >= 1e9 || *number != std::floor(*number)) return std::nullopt;
  return static_cast<std::size_t>(*number);
}

std::optional<std::size_t> find_choice_by_text(const std::vector<std::string>& choices, std::string_view label) {
  const auto number = parse_number<double>(label);
  auto found = std::ranges::find(choices, label, trim);
  if (found == choices.end() && number)
    found = std::ranges::find(choices, number, [](const auto& choice) { return parse_number<double>(trim(choice)); });
  return found == choices.end() ? std::nullopt : std::optional<std::size_t>(found - choices.begin());
}

/// Returns the index of the only field name that equals or ends in `label`. "1" matches "option1", not "option11".
std::optional<std::size_t> find_choice_by_field(const std::vector<std::string>& names, std::string_view label,
                                                bool allows_suffix) {
  const auto matches_label = [&](const std::string& name) {
    if (name == label) return true;
    if (!allows_suffix || !name.ends_with(label)) return false;
    const auto previous = static_cast<unsigned char>(name[name.size() - label.size() - 1]);
    return std::isdigit(previous) == 0 && (std::isdigit(label[0]) != 0 || std::isupper(previous) == 0);
  };
  if (names.size() < 2 || std::ranges::count_if(names, matches_label) != 1) return std::nullopt;
  return std::ranges::find_if(names, matches_label) - names.begin();
}

void set_answer(std::size_t index, std::size_t base, Document& document) {
  if (index < base || index - base >= document.choices.size()) {
    fail("answer {} is out of range for {} choices ({}-based); set --answer-type to index, index1 or text", index,
         document.choices.size(), base);
  }
  document.answer = index - base;
}

}  // namespace

void AnswerResolver::resolve_label(const Field& label, const CorpusOptions& options, Document& document) {
  const std::string_view value = trim(label.value);
  const auto numeric_label = parse_index(value);
  const bool is_letter = value.size() == 1 && value[0] >= 'A' && value[0] <= 'Z';
  const auto text_match = find_choice_by_text(document.choices, value);
  const auto field_match = find_choice_by_field(options.choices, numeric_label ? std::to_string(*numeric_label) : value,
                                                numeric_label || is_letter);
  const auto reject_label = [&](std::string_view cause) {
    fail("the label '{}' in the field '{}' {}", repair_utf8(value.substr(0, 60)), label.name, cause);
  };

  if (options.answer_type == AnswerType::text) {
    if (!text_match) reject_label("is not the text of any choice");
    document.answer = text_match;
    return;
  }
  if (numeric_label && options.answer_type)
    return set_answer(*numeric_label, options.answer_type == AnswerType::index1 ? 1 : 0, document);
  const auto index = is_letter ? std::optional<std::size_t>(value[0] - 'A') : numeric_label;
  if (!index || (is_letter && !field_match && text_match && *index >= document.choices.size())) {
    if (!field_match && !text_match) reject_label("is not the index, letter or text of a choice (see --answer-type)");
    return set_answer(field_match ? *field_match : *text_match, 0, document);
  }
  if (!options.answer_type) {
    if (!field_match && text_match && *index < document.choices.size() &&
        document.choices[*index] != document.choices[*text_match])
      reject_label("is both an index and the text of another choice; set --answer-type to index, index1 or text");
    (is_letter ? has_letter_labels_ : has_numeric_labels_) = true;
    if (has_letter_labels_ && has_numeric_labels_)
      reject_label("mixes letters and numbers with earlier labels; set --answer-type to index or index1");
    if (numeric_label && field_match != numeric_label) (field_match ? has_shifted_labels_ : has_index_labels_) = true;
    if (has_shifted_labels_ && has_index_labels_)
      reject_label(
          "mixes zero-based indices and field name suffixes with earlier labels; set --answer-type to index or index1");
    document.is_answer_assumed_zero_based = numeric_label && !field_match;
  }
  set_answer(field_match.value_or(*index), 0, document);
}

void AnswerResolver::resolve_constant(const CorpusOptions& options, Document& document) {
  if (document.choices.empty()) fail<UsageError>("answer requires choices");
  const auto numeric_label = parse_index(*options.answer);
  if (!numeric_label || options.answer_type == AnswerType::text)
    return AnswerResolver().resolve_label({"answer", *options.answer}, options, document);
  set_answer(*numeric_label, options.answer_type == AnswerType::index1 ? 1 : 0, document);
}

}  // namespace gpt2
