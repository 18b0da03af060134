#pragma once

#include "commands/front_end.hpp"

namespace gpt2::commands {

constexpr OptionTraits kFieldList = {.metavar = "NAMES", .repetition = Repetition::comma_separated};

/// Where a command's input is, how it is split into documents, and how those are tokenized.
struct InputOptions {
  void declare_source(OptionSet& options);
  void declare_format(OptionSet& options);
  void declare_tokenization(OptionSet& options);
  /// Declares `group` and `join`.
  void declare_grouping(OptionSet& options);
  void declare_shard(OptionSet& options);
  /// Declares the source, format and tokenization options, and `shard` if `is_shardable`.
  void declare_options(OptionSet& options, bool is_shardable = true);
  void validate_options(const OptionSet& options) const;

  [[nodiscard]] bool has_source() const { return !std::holds_alternative<std::monostate>(source); }
  /// Opens `source`, or else the front end's default input. It consumes `source`.
  Corpus open(FrontEnd& front_end);

  InputSource source;
  CorpusOptions corpus;
  TextOptions text;
};

/// `unit` is the target of the option `by`. With `group`, it defaults to `word`, and any other value is rejected.
template <class Unit>
void resolve_row_unit(const OptionSet& options, Unit& unit) {
  if (!options.is_set("group")) return;
  if (options.is_set("by") && unit != Unit::word)
    fail<UsageError>("{} gives one result per input row; remove {}", options.spell("group"), options.spell("by"));
  unit = Unit::word;
}

/// Opens `source` as a corpus that logs its notices and warnings to `front_end`.
Corpus open_corpus(InputSource source, CorpusOptions options, FrontEnd& front_end);

void declare_sliding_window_options(OptionSet& options, SlidingWindow& windows);

}  // namespace gpt2::commands
