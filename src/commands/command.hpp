#pragma once

#include "commands/common/intervention_options.hpp"

namespace gpt2::commands {

/// A command's options, their validation and its run function. A front end calls the three methods in order, and
/// assigns the user's values after the first.
class Command {
 public:
  virtual ~Command() = default;
  virtual void declare_options(OptionSet& options) = 0;
  /// Throws UsageError for an invalid combination. It needs no model.
  void validate_options(const OptionSet& options) {
    check_option_combination(options);
    input_.validate_options(options);
    interventions_.validate_options(options);
  }
  void run(const OptionSet& options, FrontEnd& front_end) {
    execute(options, front_end);
    if (const auto warning = interventions_.edits() ? interventions_.edits()->get_warning() : std::nullopt)
      front_end.log(LogLevel::warning, *warning);
  }

 protected:
  /// Validates the options that are the command's own.
  virtual void check_option_combination(const OptionSet& /*options*/) {}
  virtual void execute(const OptionSet& options, FrontEnd& front_end) = 0;

  /// Call it after InterventionOptions::create_hooks.
  Provenance create_provenance(FrontEnd& front_end) const {
    const ModelOptions& model = front_end.get_model_options();
    return {.model = model.names.model,
            .revision = model.hub.revision,
            .precision = model.engine.precision,
            .text = input_.text,
            .edits = interventions_.edits() ? interventions_.edits()->records() : std::vector<EditRecord>(),
            .adapter = model.names.adapter,
            .tokenizer = model.names.tokenizer};
  }

  // These keep their defaults in a command that does not declare their options.
  InputOptions input_;
  InterventionOptions interventions_;
};

/// When a command's output is a table.
enum class TableOutput { by_default, by_file_name, never };

struct CommandInfo {
  const char* name;
  const char* summary;
  const char* examples = "";  ///< Command lines, one per line.
  std::unique_ptr<Command> (*create)() = nullptr;
  Interface only_in = Interface::any;
  TableOutput table = TableOutput::by_default;
  bool has_array = false;
  bool has_html = false;
  bool has_atlas = false;
  bool is_resumable = false;
  bool needs_weights = true;
  bool needs_tokenizer = true;
  bool needs_lm_head = true;  ///< Whether to prefault it. Otherwise it is read on first use.
};

template <class ConcreteCommand>
std::unique_ptr<Command> create_command() {
  return std::make_unique<ConcreteCommand>();
}

extern const CommandInfo kGenerate, kPredict, kParams, kActivations, kScore, kLogits, kTokenize, kDetokenize, kDownload,
    kBench, kScan, kNeuron, kExplain, kPatch, kAttribute, kContrast, kSublayer, kGradients;
inline constexpr std::array kCommands = {&kGenerate, &kPredict,    &kParams,    &kActivations, &kScore,    &kLogits,
                                         &kTokenize, &kDetokenize, &kDownload,  &kBench,       &kScan,     &kNeuron,
                                         &kExplain,  &kPatch,      &kAttribute, &kContrast,    &kSublayer, &kGradients};

}  // namespace gpt2::commands
