#pragma once

#include <span>

#include "cli/output_options.hpp"

namespace gpt2::cli {

/// One command line: the command, and its options together with those that every command has.
struct Invocation {
  explicit Invocation(const commands::CommandInfo& command_info);

  const commands::CommandInfo& info;
  std::unique_ptr<commands::Command> command;
  OutputOptions output;
  commands::ModelOptions model;
  commands::OptionSet options{commands::Interface::cli};
  /// The command's name and each " --option=value" that --resume compares, as stored in the state file.
  std::vector<std::string> resume_key;
};

/// Parses and validates the arguments. Returns null after printing help or the version. Throws UsageError.
std::unique_ptr<Invocation> parse_command_line(std::span<char* const> arguments);

}  // namespace gpt2::cli
