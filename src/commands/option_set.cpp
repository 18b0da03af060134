#include "commands/option_set.hpp"

#include <algorithm>
#include <numeric>

#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

std::size_t compute_edit_distance(std::string_view first, std::string_view second) {
  std::vector<std::size_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : first) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t substitution = diagonal + (character == second[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({substitution, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Option::get_metavar() const {
  if (!metavar.empty()) return std::string(metavar);
  switch (type) {
    case OptionType::integer: return "N";
    case OptionType::real: return "X";
    case OptionType::choice: return choices;
    case OptionType::indices:
    case OptionType::token_ids: return "LIST";
    case OptionType::path:
    case OptionType::corpus:
    case OptionType::array: return "FILE";
    default: return "TEXT";
  }
}

Option& OptionSet::add_custom(std::string_view name, OptionType type, std::string_view help,
                              std::function<void(const OptionValue&)> store, const OptionTraits& traits) {
  return options_.emplace_back(
      Option{traits, name, help, group_, type, std::move(store), std::string(traits.default_text)});
}

void OptionSet::add_indices(std::string_view name, IndexList& target, const char* item_name, std::string_view help,
                            const OptionTraits& traits) {
  const auto store_value = [&target, item_name](const OptionValue& value) {
    target = IndexList(std::get<std::string>(value), item_name);
  };
  add_custom(name, OptionType::indices, help, store_value, traits);
}

void OptionSet::add_input(std::string_view name, InputSource& target, OptionType type, std::string_view help,
                          const OptionTraits& traits) {
  const auto store_value = [&target, type](const OptionValue& value) {
    const auto* text = std::get_if<std::string>(&value);
    if (text == nullptr) {
      target = std::get<InputSource>(value);
    } else if (type == OptionType::input) {
      target = *text;
    } else if (type == OptionType::token_ids) {
      target = Document{.ids = parse_ids(*text)};
    } else {
      target = std::filesystem::path(*text);
    }
  };
  add_custom(name, type, help, store_value, traits).is_input_source = true;
}

void OptionSet::assign(const Option& option, OptionValue value) {
  if (option.repetition == Repetition::once && option.type != OptionType::flag && is_set(option.name))
    fail<UsageError>("{} was specified more than once", spell(option.name));
  const auto* text = std::get_if<std::string>(&value);
  if (text != nullptr && text->empty() && option.type != OptionType::flag && option.get_metavar() == "FILE")
    fail<UsageError>("{} requires a file name", spell(option.name));
  if (text != nullptr && text->empty() && option.metavar == "MODEL")
    fail<UsageError>("{} requires a path or a Hub id", spell(option.name));
  option.store(value);
  const bool is_reassignable = text != nullptr || option.type == OptionType::logits_processor;
  assigned_.emplace_back(&option, is_reassignable ? std::move(value) : OptionValue());
}

void OptionSet::reassign_group(std::string_view group) const {
  for (const auto& [option, value] : assigned_) {
    if (option->group == group) option->store(value);
  }
}

bool OptionSet::is_set(std::string_view name) const {
  return std::ranges::any_of(assigned_, [&](const auto& entry) { return entry.first->name == name; });
}

std::vector<std::string> OptionSet::get_input_files() const {
  std::vector<std::string> files;
  for (const auto& [option, value] : assigned_) {
    if (!std::holds_alternative<std::string>(value)) continue;
    const auto& text = std::get<std::string>(value);
    if (option->type == OptionType::steering) files.push_back(text.substr(text.find('=') + 1));
    if (option->type == OptionType::path || option->type == OptionType::corpus || option->type == OptionType::array)
      files.push_back(text);
  }
  return files;
}

std::string OptionSet::spell(std::string_view name) const {
  std::string spelling(name);
  if (caller_ == Interface::python) {
    std::ranges::replace(spelling, '-', '_');
    return spelling;
  }
  const auto option = std::ranges::find(options_, name, &Option::name);
  return option != options_.end() && option->is_positional ? spelling : "--" + spelling;
}

void OptionSet::exclude(std::string_view name, Names others) const {
  if (!is_set(name)) return;
  for (const std::string_view other : others) {
    if (is_set(other)) fail<UsageError>("specify {} or {}, but not both", spell(name), spell(other));
  }
}

void OptionSet::require(std::string_view name, Names others) const {
  if (!is_set(name) || std::ranges::any_of(others, [&](std::string_view other) { return is_set(other); })) return;
  std::string alternatives;
  for (const std::string_view other : others) alternatives += (alternatives.empty() ? "" : " or ") + spell(other);
  fail<UsageError>("{} requires {}", spell(name), alternatives);
}

std::optional<std::string> find_closest_name(std::string_view name, const std::vector<std::string>& candidates) {
  std::optional<std::string> closest;
  std::size_t best_distance = std::max<std::size_t>(2, name.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    const bool is_abbreviation = name.size() >= 3 && candidate.starts_with(name);
    const std::size_t distance = is_abbreviation ? 1 : compute_edit_distance(name.substr(0, 64), candidate);
    if (distance >= std::min(best_distance, name.size())) continue;
    best_distance = distance;
    closest = candidate;
  }
  return closest;
}

}  // namespace gpt2::commands
