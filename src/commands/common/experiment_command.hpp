#pragma once

#include "commands/command.hpp"

namespace gpt2::commands {

/// The base of the commands that measure a target after each prompt.
class PromptCommand : public Command {
 protected:
  void declare_targets(OptionSet& options);
  Corpus open_prompts(FrontEnd& front_end);
  std::vector<TokenizedPair> read_prompts(Corpus& corpus, FrontEnd& front_end) const;
  /// Throws UsageError if `metric` ignores a specified target.
  static void check_targets(const OptionSet& options, Metric metric);

  static constexpr std::string_view kGroup = "Prompts and targets (or fields of these names in each record)";
  PromptPairOptions prompts_;
};

/// The base of `explain`, `patch` and `attribute`, which give one result for all prompts.
class ExperimentCommand : public PromptCommand {
 protected:
  void check_option_combination(const OptionSet& options) override;
  void execute(const OptionSet& options, FrontEnd& front_end) final;
  /// `sweep` is null for `explain`, which has no corrupt prompts.
  void declare_prompts(OptionSet& options, const SweepOptions* sweep);
  static void declare_sweep(OptionSet& options, SweepOptions& sweep);
  virtual Result run_experiment(FrontEnd& front_end, const Reporter& reporter, std::vector<TokenizedPair> pairs) = 0;

 private:
  const SweepOptions* sweep_ = nullptr;
};

}  // namespace gpt2::commands
