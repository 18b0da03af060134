// Builds a CLI11 parser from a command's OptionSet. No other file includes CLI11, which is slow to compile.

#include "cli/parser.hpp"

#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/serve.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2::cli {
namespace {

using commands::Option;
using commands::Repetition;

/// Replaces \n, \t, \r and \\ with the characters that they stand for.
std::string unescape(std::string_view text) {
  constexpr std::string_view kEscapes = "ntr\\";
  constexpr std::string_view kCharacters = "\n\t\r\\";
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_backslash = text[i] == '\\' && i + 1 < text.size();
    const std::size_t escape = is_backslash ? kEscapes.find(text[i + 1]) : std::string_view::npos;
    result += escape == std::string_view::npos ? text[i] : kCharacters[escape];
    if (escape != std::string_view::npos) ++i;
  }
  return result;
}

void assign_argument(Invocation& invocation, const Option& option, const std::string& value) {
  if (option.is_in_resume_key) invocation.resume_key.push_back(fmt::format(" --{}={}", option.name, value));
  if (option.repetition != Repetition::comma_separated)
    return invocation.options.assign(option, option.has_escapes ? unescape(value) : value);
  for (const std::string_view item : split(value, ',')) invocation.options.assign(option, std::string(item));
}

void add_option(CLI::App& parser, Invocation& invocation, const Option& option) {
  std::string names = invocation.options.spell(option.name);
  if (const std::string_view alias = option.alternative_name; !alias.empty())
    names = fmt::format("{}{},{}", alias.size() == 1 ? "-" : "--", alias, names);
  std::string help(option.help);
  if (option.repetition == Repetition::repeated) help += "; repeatable";
  if (!option.default_value.empty()) help += fmt::format(" (default: {})", option.default_value);

  const auto assign_value = [&](const std::string& value) { assign_argument(invocation, option, value); };
  CLI::Option* added = nullptr;
  if (option.type == commands::OptionType::flag) {
    added = parser.add_flag_callback(
        names, [assign_value] { assign_value("true"); }, help);
  } else if (option.repetition == Repetition::variadic) {
    added = parser.add_option_function<std::vector<std::string>>(
        names, [assign_value](const auto& values) { std::ranges::for_each(values, assign_value); }, help);
  } else {  // Repeated options are assigned in command-line order, since interventions apply in that order.
    added = parser.add_option_function<std::string>(names, assign_value, help);
    added->trigger_on_parse(option.repetition != Repetition::once);
  }
  if (option.type != commands::OptionType::flag) added->type_name(option.get_metavar());
  added->group(std::string(option.group));
}

std::string format_suggestion(std::string_view prefix, std::string_view name, const std::vector<std::string>& names) {
  const auto closest = commands::find_closest_name(name, names);
  return closest ? fmt::format(" (did you mean {}{}?)", prefix, *closest) : "";
}

/// CLI11 would parse the text "-oh no" as `-o "h no"`.
void reject_text_like_option(const CLI::App& parser, std::span<char* const> arguments) {
  for (std::size_t i = 2; i < arguments.size() && std::string_view(arguments[i]) != "--"; ++i) {
    const std::string argument = arguments[i];
    if (const CLI::Option* option = argument.starts_with('-') ? parser.get_option_no_throw(argument) : nullptr) {
      i += option->get_items_expected_min() > 0 ? 1 : 0;
    } else if (argument.size() > 1 && argument[0] == '-' &&
               std::isalpha(static_cast<unsigned char>(argument[1])) != 0 && argument.find(' ') != std::string::npos) {
      fail<UsageError>("'{}' looks like an option; pass text that starts with '-' after '--'", argument);
    }
  }
}

void reject_extra_arguments(const CLI::App& parser, const commands::OptionSet& options) {
  std::vector<std::string> extras = parser.remaining();
  std::erase(extras, "--");
  if (extras.empty()) return;
  const auto unknown = std::ranges::find_if(extras, [](const std::string& extra) { return extra.starts_with('-'); });
  if (unknown == extras.end())
    fail<UsageError>("unexpected argument '{}'; quote arguments that contain spaces; see 'gpt2 {} --help'", extras[0],
                     parser.get_name());
  std::vector<std::string> names;
  for (const Option& option : options.list()) {
    if (options.is_available(option) && !option.is_positional) names.emplace_back(option.name);
  }
  std::string name = unknown->substr(0, unknown->find('='));
  name.erase(0, name.find_first_not_of('-'));
  fail<UsageError>("unknown option {}{}; see 'gpt2 {} --help', or pass text that starts with '-' after '--'", *unknown,
                   format_suggestion("--", name, names), parser.get_name());
}

}  // namespace

Invocation::Invocation(const commands::CommandInfo& command_info)
    : info(command_info), command(info.create()), output(info), resume_key{info.name} {
  command->declare_options(options);
  output.declare_options(options);
  model.declare_options(options);
  model.hub.weights = info.needs_weights;
}

std::unique_ptr<Invocation> parse_command_line(std::span<char* const> arguments) {
  CLI::App app("GPT-2 inference and interpretability on the CPU.", "gpt2");
  app.set_version_flag("--version", "gpt2 " GPT2_VERSION);
  app.require_subcommand(0, 1);
  app.footer(R"(Examples:
  gpt2 generate "The Eiffel Tower is"
  gpt2 params
  gpt2 activations "The river bank was muddy" -o mlp.json
  gpt2 help score)");

  const bool is_help = arguments.size() > 1 && std::string_view(arguments[1]) == "help";
  const std::size_t name_index = is_help ? 2 : 1;
  const std::string name = arguments.size() > name_index ? arguments[name_index] : "";
  std::vector<std::string> names;
  std::unique_ptr<Invocation> invocation;
  CLI::App* parser = &app;
  std::vector<const commands::CommandInfo*> infos(commands::kCommands.begin(), commands::kCommands.end());
  infos.push_back(&kServe);
  for (const commands::CommandInfo* info : infos) {
    if (info->only_in == commands::Interface::python) continue;
    CLI::App* subcommand = app.add_subcommand(names.emplace_back(info->name), info->summary);
    if (name != info->name) continue;
    invocation = std::make_unique<Invocation>(*info);
    parser = subcommand->allow_extras()->footer(fmt::format("Examples:\n{}", info->examples));
    for (const Option& option : invocation->options.list()) {
      if (invocation->options.is_available(option)) add_option(*parser, *invocation, option);
    }
    reject_text_like_option(*parser, arguments);
  }
  if (!invocation && !name.empty() && !name.starts_with('-'))
    fail<UsageError>("unknown command '{}'{}; see 'gpt2 --help'", name, format_suggestion("", name, names));
  if (is_help) {
    std::cout << parser->help(invocation ? "gpt2" : "");
    return nullptr;
  }

  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("{}; see 'gpt2 {}--help'", error.what(), invocation ? name + " " : "");
  }
  if (!invocation) {
    std::cerr << app.help();
    fail<UsageError>("specify a command");
  }
  reject_extra_arguments(*parser, invocation->options);
  invocation->command->validate_options(invocation->options);
  invocation->output.validate_options(invocation->options);
  return invocation;
}

}  // namespace gpt2::cli
