#pragma once

#include "cli/output/output.hpp"
#include "commands/command.hpp"
#include "io/file_format.hpp"

namespace gpt2::cli {

/// Where a command's results are written, and in which format.
class OutputOptions {
 public:
  explicit OutputOptions(const commands::CommandInfo& command) : command_(command) {}
  void declare_options(commands::OptionSet& options);
  /// Checks that the file extensions match what the command writes, and that no output is an input.
  void validate_options(const commands::OptionSet& options);
  /// Throws if an output would replace `input`.
  void check_not_overwritten(const std::filesystem::path& input, const DumpOptions* dump = nullptr) const;
  void check_inputs_not_overwritten(const commands::OptionSet& options, const DumpOptions* dump = nullptr) const;

  /// Returns the paths of a run's files. A dump to .npy has, for each site, its array, sidecar and any indices.
  [[nodiscard]] std::vector<std::string> list_paths(const DumpOptions* dump) const;

  [[nodiscard]] bool has_table_extension() const { return FileName(path).is_table(); }
  [[nodiscard]] bool is_array() const { return FileName(path).format == FileFormat::npy; }
  [[nodiscard]] bool is_table() const;
  [[nodiscard]] bool is_terminal() const;
  /// Opens the file of --html, if it was specified.
  [[nodiscard]] std::optional<Output> open_html() const;

  std::string path;
  std::string html_path;
  bool is_json = false;
  bool resume = false;

 private:
  void validate_extensions() const;

  const commands::CommandInfo& command_;
};

}  // namespace gpt2::cli
