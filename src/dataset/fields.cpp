#include "dataset/fields.hpp"

#include "io/hash.hpp"
#include "io/json_reader.hpp"
#include "io/json_text.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

void check_document_size(const Document& document) {
  std::size_t bytes = document.text.size() + document.prefix.size();
  for (const std::string& choice : document.choices) bytes += choice.size();
  if (bytes > kMaxDocumentBytes) fail("the document is larger than the limit of {} MiB", kMaxDocumentBytes >> 20);
}

bool is_null(const Field& field) { return !field.is_text && (field.value == "null" || field.value == "NaN"); }

std::size_t get_field_index(const Fields& fields, const std::string& name) {
  const auto index = find_field(fields, name);
  if (!index)
    throw MissingFieldError(fmt::format("there is no field '{}'; the fields are {}", name, format_field_names(fields)),
                            name);
  return *index;
}

/// Removes and returns a field. The fields that remain are the passthrough fields.
Field extract_field(Fields& fields, const std::string& name) {
  const auto position = fields.begin() + static_cast<std::ptrdiff_t>(get_field_index(fields, name));
  Field field = std::move(*position);
  fields.erase(position);
  return field;
}

[[noreturn]] void reject_field(const Field& field, std::string_view expected) {
  fail("the field '{}' is {}, but must be {}", field.name,
       field.value.empty() ? "empty" : repair_utf8(field.value.substr(0, 60)), expected);
}

/// Returns the string in `field`. With `allow_number`, a JSON number is accepted too, with its input spelling.
std::string get_text(Field field, bool allow_number = false) {
  if (!field.is_text && !(allow_number && parse_number<double>(field.value) && std::isdigit(field.value.back()) != 0))
    reject_field(field, "text");
  return std::move(field.value);
}

/// Returns the texts without the trailing null or empty ones, since a question may have fewer choices than fields.
std::vector<std::string> get_texts(Fields items) {
  std::vector<std::string> texts;
  for (Field& item : items) texts.push_back(is_null(item) ? "" : get_text(std::move(item), true));
  while (!texts.empty() && texts.back().empty()) texts.pop_back();
  return texts;
}

/// Returns the items of `field`, or nullopt if it is not a JSON list.
std::optional<std::vector<std::string>> parse_string_list(const Field& field) {
  if (!field.value.starts_with('[') || !Json::accept(replace_non_finite_with_null(field.value))) return std::nullopt;
  Fields items = split_json_container(trim(field.value));
  for (Field& item : items) item.name = field.name;
  return get_texts(std::move(items));
}

void extract_text(Fields& fields, const std::string& name, bool is_span, Document& document) {
  Field field = extract_field(fields, name);
  if (field.is_text || is_span || !field.value.starts_with('[')) {
    document.text = get_text(std::move(field), is_span);
    return;
  }
  if (field.value.find_first_not_of("0123456789,", 1) != field.value.size() - 1)
    reject_field(field, "text or a list of token ids");
  document.ids = parse_ids(field.value);
}

std::vector<std::string> extract_choices(Fields& fields, const std::vector<std::string>& names) {
  Fields items;
  for (const std::string& name : names) items.push_back(extract_field(fields, name));
  if (items.size() > 1) return get_texts(std::move(items));
  auto list = parse_string_list(items[0]);
  if (!list) reject_field(items[0], R"(a JSON list such as ["a", "b"], unless choices names multiple fields)");
  return std::move(*list);
}

void read_positions(const Fields& fields, const CorpusOptions& options, Document& document) {
  if (!options.positions_field) return;
  std::string list = fields[get_field_index(fields, *options.positions_field)].value;
  std::erase_if(list, [](char character) { return character == '[' || character == ']'; });
  document.edit_positions = std::make_shared<const IndexList>(list, "position");
}

std::vector<std::string> extract_targets(Fields& fields, const std::string& name) {
  if (!find_field(fields, name)) return {};
  Field field = extract_field(fields, name);
  if (field.value.empty() || is_null(field)) return {};
  auto list = parse_string_list(field);
  return list && !list->empty() ? std::move(*list) : std::vector{get_text(std::move(field), true)};
}

/// Returns the member or array item `key` of `parent`. In an array of objects, it returns an array of their members.
Field get_child(const Field& parent, const std::string& key) {
  if (parent.is_text || !(parent.value.starts_with('{') || parent.value.starts_with('[')))
    reject_field(parent, fmt::format("a JSON object with the key '{}'", key));
  Fields children = split_json_container(parent.value);
  if (parent.value.starts_with('{')) {
    if (!find_field(children, key))
      fail("the field '{}' has no key '{}'; its keys are {}", parent.name, key, format_field_names(children));
    return extract_field(children, key);
  }
  if (const auto index = parse_number<std::size_t>(key))
    return *index < children.size() ? children[*index] : Field{key, "null", false};
  std::string items;
  for (Field& child : children) {
    child.name = parent.name;
    const Field item = get_child(child, key);
    items += (items.empty() ? "" : ",") + (item.is_text ? Json(item.value).dump() : item.value);
  }
  return {key, '[' + items + ']', false};
}

}  // namespace

std::vector<std::string> get_required_fields(const CorpusOptions& options) {
  std::vector<std::string> names = options.choices;
  if (names.empty()) names = {options.field.value_or(options.default_field)};
  names.insert(names.end(), options.group.begin(), options.group.end());
  for (const auto& name : {options.prefix_field, options.positions_field}) {
    if (name) names.push_back(*name);
  }
  return names;
}

void add_nested_fields(Fields& fields, const CorpusOptions& options) {
  std::vector<std::string> names = get_required_fields(options);
  if (options.answer) names.push_back(*options.answer);
  for (std::string& name : names) {
    const std::size_t dot = name.find('.');
    const auto root =
        dot == std::string::npos || find_field(fields, name) ? std::nullopt : find_field(fields, name.substr(0, dot));
    if (!root || fields[*root].is_text) continue;
    Field nested = fields[*root];
    for (const std::string_view key : split(std::string_view(name).substr(dot + 1), '.'))
      nested = get_child(nested, std::string(key));
    nested.name = std::move(name);
    fields.push_back(std::move(nested));
  }
}

Document parse_document(Record record, const CorpusOptions& options, AnswerResolver& answers) {
  Fields& fields = record.fields;
  Document document{.line = record.line};
  read_positions(fields, options, document);
  const bool has_answer_field =
      options.answer && (find_field(fields, *options.answer) || !parse_number<std::size_t>(*options.answer));
  const Field answer = has_answer_field ? fields[get_field_index(fields, *options.answer)] : Field();
  if (options.choices.empty()) {
    extract_text(fields, options.field.value_or(options.default_field), !options.group.empty(), document);
  } else {
    document.choices = extract_choices(fields, options.choices);
  }
  document.prefix =
      options.prefix_field ? get_text(extract_field(fields, *options.prefix_field)) : options.prefix.value_or("");
  check_document_size(document);
  if (has_answer_field) answers.resolve_label(answer, options, document);
  if (options.answer && !has_answer_field) AnswerResolver::resolve_constant(options, document);
  document.meta = std::move(fields);
  return document;
}

PromptPair parse_prompt_pair(Record record, const CorpusOptions& options) {
  Fields& fields = record.fields;
  PromptPair result{{.line = record.line}};
  for (const Field& field : fields) result.field_names.push_back(field.name);
  read_positions(fields, options, result.clean);
  const std::string name = options.field.value_or(find_field(fields, "clean") ? "clean" : "text");
  extract_text(fields, name, false, result.clean);
  if (find_field(fields, "corrupt")) extract_text(fields, "corrupt", false, result.corrupt.emplace());
  check_document_size(result.clean);
  if (result.corrupt) check_document_size(*result.corrupt);
  result.target = extract_targets(fields, "target");
  result.versus = extract_targets(fields, "versus");
  result.clean.meta = std::move(fields);
  return result;
}

void apply_constant_options(const CorpusOptions& options, Document& document) {
  if ((options.prefix && !document.prefix.empty()) || (options.answer && document.answer))
    fail<UsageError>("prefix or answer is set twice: in the document and as an option");
  if (options.prefix) document.prefix = *options.prefix;
  if (options.answer) AnswerResolver::resolve_constant(options, document);
  check_document_size(document);
}

std::string compute_group_key(const Record& record, const CorpusOptions& options) {
  Hash key;
  for (const std::string& name : options.group) {
    const Field& field = record.fields[get_field_index(record.fields, name)];
    key.add(field.value);
    // A spreadsheet saves merged cells as empty ones, which would otherwise form a separate group.
    if (field.value.empty() || is_null(field))
      fail("'{}' is empty, so this row belongs to no group; set the field in every row", name);
  }
  return key.to_hex();
}

}  // namespace gpt2
