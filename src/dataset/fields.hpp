#pragma once

// Interprets a record's fields as CorpusOptions specify. The caller adds the record's location to error messages.

#include "dataset/records.hpp"

namespace gpt2 {

/// Resolves the answer labels of a multiple-choice data set to choice indices. docs/commands.md states the rule.
class AnswerResolver {
 public:
  /// Sets `document.answer` from a record's `label`. Throws if it is ambiguous, or names no choice.
  void resolve_label(const Field& label, const CorpusOptions& options, Document& document);
  /// Sets `document.answer` from CorpusOptions::answer, which is one label for all documents.
  static void resolve_constant(const CorpusOptions& options, Document& document);

 private:
  bool has_numeric_labels_ = false;
  bool has_letter_labels_ = false;
  bool has_index_labels_ = false;    // A numeric label was resolved as a zero-based index.
  bool has_shifted_labels_ = false;  // A numeric label selected a field at another index, as 1 does "option1".
};

/// Returns the columns that a table's header must have.
std::vector<std::string> get_required_fields(const CorpusOptions& options);
/// Adds a field for each dotted name in `options`, such as "choices.text", that selects nested JSON.
void add_nested_fields(Fields& fields, const CorpusOptions& options);

Document parse_document(Record record, const CorpusOptions& options, AnswerResolver& answers);
PromptPair parse_prompt_pair(Record record, const CorpusOptions& options);
/// Applies `options.prefix` and `options.answer` to a document that has no fields, and checks its size.
void apply_constant_options(const CorpusOptions& options, Document& document);
/// Returns a hash of the fields in `options.group`.
std::string compute_group_key(const Record& record, const CorpusOptions& options);

}  // namespace gpt2
