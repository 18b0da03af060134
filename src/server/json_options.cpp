#include "server/json_options.hpp"

#include <fmt/ranges.h>

namespace gpt2::server {
namespace {

using commands::Option;
using commands::OptionType;

/// Returns a number or string as it is spelled on the command line.
std::string format_scalar(const Option& option, const std::string& field, const Json& value) {
  const bool is_numeric = option.type == OptionType::integer || option.type == OptionType::real;
  if (value.is_string() && !is_numeric) return value;
  if (value.is_number() && (is_numeric || option.type == OptionType::indices)) {
    const double number = value;  // Some clients write every number as a float.
    return value.is_number_float() && std::abs(number) < 1e15 ? fmt::to_string(number) : value.dump();
  }
  fail("{} must be {}, not {}", field, is_numeric ? "a number" : "a string", format_excerpt(value));
}

commands::SteeringVector parse_steering_vector(const std::string& layer, const Json& values) {
  if (!values.is_array() || values.empty() || !std::all_of(values.begin(), values.end(), std::mem_fn(&Json::is_number)))
    fail("steer must map each layer to a list of numbers");
  return {layer, Array<float>::from_vector(values.get<std::vector<float>>())};
}

void assign_value(commands::OptionSet& options, const Option& option, const std::string& field, const Json& value) {
  const auto assign_text = [&](const std::string& text) {
    if (option.repetition != commands::Repetition::comma_separated) return options.assign(option, text);
    for (const std::string_view item : split(text, ',')) options.assign(option, std::string(item));
  };
  if (option.type == OptionType::input || option.type == OptionType::token_ids) {
    std::vector<Document> documents = parse_documents(value);
    return options.assign(
        option, is_document_list(value) ? commands::InputSource(std::move(documents)) : std::move(documents[0]));
  }
  if (option.type == OptionType::steering) {
    if (!value.is_object()) fail("steer must map each layer to a list of numbers");
    for (const auto& item : value.items()) options.assign(option, parse_steering_vector(item.key(), item.value()));
    return;
  }
  if (value.size() > kMaxListItems || value.dump().size() > kMaxOptionBytes)
    fail("{} exceeds the limit of {} items and {} bytes", field, kMaxListItems, kMaxOptionBytes);
  const bool is_repeated = option.repetition != commands::Repetition::once;
  if (value.is_object() && is_repeated && option.metavar.find('=') != std::string_view::npos) {
    for (const auto& item : value.items()) options.assign(option, item.key() + '=' + item.value().dump());
  } else if (value.is_array() && (is_repeated || option.type == OptionType::indices)) {
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(format_scalar(option, field, item));
    is_repeated ? static_cast<void>(std::ranges::for_each(items, assign_text))
                : assign_text(fmt::to_string(fmt::join(items, ",")));
  } else {
    assign_text(format_scalar(option, field, value));
  }
}

void assign_field(commands::OptionSet& options, const std::string& field, const Json& value) {
  const auto find_option = [&](const std::string& name) -> const Option* {
    const auto option =
        std::ranges::find(options.list(), name, [&](const Option& entry) { return options.spell(entry.name); });
    return option != options.list().end() && options.is_available(*option) ? &*option : nullptr;
  };
  const Option* option = find_option(field);
  const Option* negation = find_option("no_" + field);
  if (option == nullptr && negation == nullptr) fail("the field {} is not supported", format_excerpt(field));
  if (option == nullptr || option->type == OptionType::flag) {
    if (!value.is_boolean()) fail("{} must be true or false, not {}", field, format_excerpt(value));
    if (const Option* flag = value == true ? option : negation) options.assign(*flag, std::string());
    return;
  }
  using enum OptionType;
  constexpr std::array kRemoteTypes = {integer,         real,        text,    choice, indices, input, token_ids,
                                       component_value, token_value, steering};
  if (std::ranges::count(kRemoteTypes, option->type) == 0)
    fail("{} names a file or a function, so a request cannot set it", field);
  assign_value(options, *option, field, value);
}

}  // namespace

void assign_fields(commands::OptionSet& options, const Json& body) {
  for (const auto& item : body.items()) {
    if (!item.value().is_null()) parse_field(item.key(), [&] { assign_field(options, item.key(), item.value()); });
  }
}

Json take_field(Json& body, const char* name) {
  Json value = std::move(body[name]);
  body.erase(name);
  return value;
}

Tokens parse_token_ids(const Json& ids) {
  if (!ids.is_array()) fail("expected a list of token ids, not {}", format_excerpt(ids));
  Tokens tokens;
  for (const Json& id : ids) tokens.push_back(static_cast<Token>(get_integer_in_range(id, 0, INT32_MAX, "a token id")));
  return tokens;
}

std::vector<Document> parse_documents(const Json& input) {
  const auto parse_document = [](const Json& item) {
    if (item.is_string()) return Document{.text = item};
    if (!item.is_array() || item.empty())
      fail("expected a string or a non-empty list of token ids, not {}", format_excerpt(item));
    return Document{.ids = parse_token_ids(item)};
  };
  if (!is_document_list(input)) return {parse_document(input)};
  if (input.size() > kMaxSequencesPerRequest)
    fail("a request has {} inputs; the limit is {}", input.size(), kMaxSequencesPerRequest);
  std::vector<Document> documents(input.size());
  std::transform(input.begin(), input.end(), documents.begin(), parse_document);
  return documents;
}

}  // namespace gpt2::server
