#include "cli/output_options.hpp"

#include "cli/log.hpp"
#include "util/fail.hpp"

namespace gpt2::cli {

namespace fs = std::filesystem;
using commands::RequiredOutput;
using commands::TableOutput;

void OutputOptions::declare_options(commands::OptionSet& options) {
  options.begin_group("Output");
  if (command_.has_html)
    options.add("html", html_path, "Write a self-contained HTML report",
                {.metavar = "FILE", .is_in_resume_key = false});
  options.add("json", is_json, "One JSON object per document (implied by -o x.json and x.jsonl)");
  options.add("output", path, "Write to a file atomically, in the format of its extension",
              {.metavar = "FILE", .alternative_name = "o", .is_in_resume_key = false});
  if (command_.is_resumable)
    options.add("resume", resume, "Continue from the partial output of -o FILE", commands::kNotInResumeKey);
  const auto add_verbosity = [&](const char* name, const char* short_name, LogLevel level, const char* help) {
    options.add_custom(name, commands::OptionType::flag, help, [level](auto&&...) { set_min_log_level(level); },
                       {.alternative_name = short_name, .is_in_resume_key = false});
  };
  add_verbosity("quiet", "q", LogLevel::warning, "Log only errors and warnings");
  add_verbosity("verbose", "v", LogLevel::debug, "Log debug messages too");
}

void OutputOptions::validate_extensions() const {
  const FileName name(path);
  const bool has_table = command_.table != TableOutput::never;
  const std::string extensions =
      fmt::format(".json, .jsonl{}{}", has_table ? ", .tsv, .csv" : "", command_.has_array ? ", .npy" : "");
  if (name.format == FileFormat::html)
    fail<UsageError>("-o does not write HTML; {}", command_.has_html ? "use --html" : "this command has no --html");
  if (name.is_gzipped || name.format == FileFormat::unsupported || name.format == FileFormat::parquet)
    fail<UsageError>("{} names a format that gpt2 does not write; use one of {}", path, extensions);
  if (name.is_table() && (is_json || !has_table))
    fail<UsageError>("this output is not a table, so -o cannot be a .csv or .tsv file, got '{}'", path);
  if (is_array() && !command_.has_array)
    fail<UsageError>("this command writes no .npy array; use one of {}", extensions);
  if (is_array() && is_json) fail<UsageError>("specify --json or -o FILE.npy, but not both");
  if (const FileName html(html_path);
      html.is_gzipped || (html.format != FileFormat::html && html.format != FileFormat::text))
    fail<UsageError>("the file name of --html must end in .html, not '{}'", html_path);
}

void OutputOptions::validate_options(const commands::OptionSet& options) {
  options.exclude("quiet", {"verbose"});
  validate_extensions();
  if (!html_path.empty() &&
      fs::absolute(html_path).lexically_normal() == fs::absolute(path.empty() ? "." : path).lexically_normal())
    fail<UsageError>("-o and --html name the same file, '{}'", html_path);
  is_json = is_json || FileName(path).is_json();
  check_inputs_not_overwritten(options);
  if (command_.has_atlas && path.empty() && is_terminal())
    fail<UsageError>("an atlas is too large for a terminal; write it to a file with -o atlas.jsonl");

  for (const commands::Option& option : options.list()) {
    if (option.required_output == RequiredOutput::any || !options.is_set(option.name)) continue;
    if (option.required_output == RequiredOutput::array) {
      if (!is_array()) fail<UsageError>("--{} applies only to an array; add -o FILE.npy", option.name);
    } else if (option.required_output == RequiredOutput::json_or_html
                   ? !is_json && html_path.empty()
                   : !is_json && (is_array() || is_table() || is_terminal())) {
      fail<UsageError>("--{} applies only to JSON output; add --json or -o FILE.json", option.name);
    }
  }
}

std::vector<std::string> OutputOptions::list_paths(const DumpOptions* dump) const {
  if (!is_array() || dump == nullptr) return {path};
  const std::string extension = path.substr(path.rfind('.'));
  std::vector<std::string> paths;
  for (const Site site : dump->list_sites()) {
    std::string stem = path.substr(0, path.size() - extension.size());
    if (!dump->additional_sites.empty()) stem += fmt::format(".{}", to_string(site));
    paths.insert(paths.end(), {stem + extension, fmt::format("{}{}.json", stem, extension)});
    if (dump->top > 0) paths.push_back(fmt::format("{}.indices{}", stem, extension));
  }
  return paths;
}

void OutputOptions::check_not_overwritten(const fs::path& input, const DumpOptions* dump) const {
  std::vector<std::string> paths = list_paths(dump);
  paths.insert(paths.end(), {html_path, is_array() ? path + ".json" : ""});
  for (const std::string& final_path : paths) {
    for (const std::string& output : {final_path, final_path + ".partial"}) {
      if (std::error_code ignored; fs::is_regular_file(output, ignored) && fs::equivalent(output, input, ignored))
        fail<UsageError>("{} is an input, and would be overwritten; specify a different output path", output);
    }
  }
}

void OutputOptions::check_inputs_not_overwritten(const commands::OptionSet& options, const DumpOptions* dump) const {
  check_not_overwritten("/dev/stdin", dump);
  for (const std::string& input : options.get_input_files()) check_not_overwritten(input, dump);
}

bool OutputOptions::is_table() const {
  return has_table_extension() || (command_.table == TableOutput::by_default && !is_json && !is_array());
}

bool OutputOptions::is_terminal() const { return (path.empty() || path == "-") && Output("").is_terminal(); }

std::optional<Output> OutputOptions::open_html() const {
  return html_path.empty() ? std::nullopt : std::optional<Output>(std::in_place, html_path);
}

}  // namespace gpt2::cli
