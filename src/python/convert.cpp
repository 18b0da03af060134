#include "python/convert.hpp"

#include <algorithm>
#include <cmath>

#include "python/model_handle.hpp"
#include "util/fail.hpp"

namespace gpt2::python {
namespace {

/// Invalid UTF-8 is replaced, since a token can be part of a character.
nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

struct ValueConverter {
  nb::object operator()(std::monostate /*null*/) const { return nb::none(); }
  nb::object operator()(const auto& number) const { return nb::cast(number); }
  nb::object operator()(const std::string& text) const { return to_str(text); }
  nb::object operator()(const Value::Json& json) const {
    return call_python(import_module("json").attr("loads"), nb::make_tuple(json.text));
  }
  template <class Number>
  nb::object operator()(const Array<Number>& array) const {
    return to_numpy(array);
  }
  nb::object operator()(const Value::List& items) const {
    nb::list list;
    for (const Value& item : items) list.append(to_python(item));
    return nb::borrow(list);
  }
  nb::object operator()(const Value::Members& members) const {
    nb::object record = import_module("gpt2.results").attr("Record")();
    for (const auto& [name, member] : members) record[to_str(name)] = to_python(member);
    return record;
  }
};

/// A float becomes the double nearest to its shortest decimal form, as when pandas reads the CLI's table.
nb::object convert_cell(const Cell& cell) {
  const Value& value = cell.value;
  if (std::holds_alternative<std::monostate>(value.data)) return nb::float_(NAN);
  const auto* number = std::get_if<float>(&value.data);
  const bool is_decimal = number != nullptr ? std::isfinite(*number) : std::holds_alternative<Value::Json>(value.data);
  return is_decimal ? nb::float_(to_str(value.to_json())) : to_python(value);
}

/// `object` is a str, or the bytes of a path.
std::string to_string(nb::handle object) {
  if (nb::isinstance<nb::bytes>(object)) {
    const auto bytes = nb::borrow<nb::bytes>(object);
    return {bytes.c_str(), bytes.size()};
  }
  std::string text;
  if (!nb::try_cast(object, text)) fail("a string contains an unpaired surrogate, so it is not valid Unicode");
  return text;
}

Array<float> to_array(nb::handle object) {
  const auto view = nb::cast<nb::ndarray<const float, nb::c_contig>>(object);
  return Array<float>::from_vector({view.data(), view.data() + view.size()},
                                   {view.shape_ptr(), view.shape_ptr() + view.ndim()});
}

Document to_document(nb::handle object, std::size_t line) {
  Document document;
  if (nb::isinstance<nb::str>(object)) {
    document.text = to_string(object);
  } else if (!nb::isinstance<nb::list>(object) || !nb::try_cast(object, document.ids.emplace())) {
    fail<UsageError>("document {} is neither a string nor a list of token ids", line);
  }
  return document;
}

/// `record` is a list of (name, value, is_text).
Fields to_fields(nb::handle record, std::size_t /*line*/) {
  Fields fields;
  for (const nb::handle field : record)
    fields.push_back({to_string(field[0]), to_string(field[1]), nb::cast<bool>(field[2])});
  return fields;
}

/// The result can be called once.
commands::OpenRecords to_records(nb::handle records) {
  const auto converted = std::make_shared<std::vector<Fields>>();
  for (const nb::handle record : records) converted->push_back(to_fields(record, 0));
  return [converted](const CorpusOptions& options) { return Corpus::from_records(std::move(*converted), options); };
}

/// `read_batch(index)` returns a list of the items from `index` on, which is empty at the end, or None after an error.
template <class Item>
Corpus::ItemReader<Item> to_item_reader(nb::handle read_batch, Item (*convert)(nb::handle, std::size_t line)) {
  return [=, batch = std::deque<Item>()](std::size_t index) mutable -> std::optional<Item> {
    if (index == 0) batch.clear();
    if (batch.empty()) {
      EngineLease::run_unlocked([&] {  // A generator may use the model.
        const GilAcquire gil;
        const nb::object items = call_python(read_batch, nb::make_tuple(index));
        if (items.is_none()) fail("reading the input raised an exception");
        for (const nb::handle item : items) batch.push_back(convert(item, index + batch.size() + 1));
      });
    }
    if (batch.empty()) return std::nullopt;
    Item item = std::move(batch.front());
    batch.pop_front();
    return item;
  };
}

/// `stream` is an InputStream of gpt2/input_streams.py.
commands::OpenRecords to_stream(nb::handle stream) {
  const bool can_rewind = nb::cast<bool>(stream.attr("can_rewind"));
  if (nb::cast<bool>(stream.attr("has_records")))
    return std::bind_front(Corpus::from_record_stream, to_item_reader(stream, to_fields), can_rewind);
  return std::bind_front(Corpus::from_document_stream, to_item_reader(stream, to_document), can_rewind);
}

commands::InputSource to_input_source(std::string_view kind, nb::handle content) {
  if (kind == "file") return std::filesystem::path(to_string(content));
  if (kind == "document") return to_document(content, 1);
  if (kind == "stream") return to_stream(content);
  if (kind == "records") return to_records(content);
  std::vector<Document> documents;
  for (const nb::handle item : content) documents.push_back(to_document(item, documents.size() + 1));
  return documents;
}

/// `function` receives a copy of the activations, which it may keep, and returns the array to continue with.
std::shared_ptr<Hook> create_hook(Site site, std::size_t layer, nb::handle function) {
  return hook_at(site, layer, [function](std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) {
    const Array<float> copy({values.row_count, values.column_count});
    const Array<std::int64_t> positions({rows.size()});
    for (std::size_t row = 0; row < values.row_count; ++row) {
      std::ranges::copy(values[row], copy.row(row).begin());
      positions[row] = static_cast<std::int64_t>(rows[row].position);
    }
    const GilAcquire gil;
    const auto result = nb::cast<nb::ndarray<const float, nb::c_contig>>(
        call_python(function, nb::make_tuple(to_numpy(copy), to_numpy(positions))));
    for (std::size_t row = 0; row < values.row_count; ++row)
      std::copy_n(result.data() + row * values.column_count, values.column_count, values[row].begin());
  });
}

/// `specifications` is a list of (site, layers or None, function).
Hooks to_hooks(nb::handle specifications, const Config& config) {
  Hooks hooks;
  for (const nb::handle specification : specifications) {
    const Site site = parse_enum<Site>(to_string(specification[0]), "a hook's site");
    const IndexList layers = specification[1].is_none() ? IndexList() : IndexList(to_string(specification[1]), "layer");
    for (const std::size_t layer : layers.resolve(get_layer_count(site, config)))
      hooks.push_back(create_hook(site, layer, specification[2]));
  }
  return hooks;
}

/// `function` receives copies of the ids and the logits, which it may keep, and returns the logits to continue with.
LogitsProcessor to_logits_processor(nb::handle function) {
  return [function](std::span<const Token> ids, std::span<float> logits) {
    const auto ids_copy = Array<std::int64_t>::from_vector({ids.begin(), ids.end()});
    const auto logits_copy = Array<float>::from_vector({logits.begin(), logits.end()});
    EngineLease::run_unlocked([&] {  // The function may use the model.
      const GilAcquire gil;
      const auto result = nb::cast<nb::ndarray<const float, nb::c_contig>>(
          call_python(function, nb::make_tuple(to_numpy(ids_copy), to_numpy(logits_copy))));
      std::copy_n(result.data(), logits.size(), logits.begin());
    });
  };
}

commands::OptionValue to_option_value(commands::OptionType type, nb::handle value, const Config* config) {
  using enum commands::OptionType;
  if (nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value)) return to_string(value);
  switch (type) {
    case array: return to_array(value);
    case steering: return commands::SteeringVector{to_string(value[0]), to_array(value[1])};
    case hooks: return to_hooks(value, *config);
    case logits_processor: return to_logits_processor(value);
    case callback:
      return commands::TextCallback([value](std::string_view piece) {
        EngineLease::run_unlocked([&] {
          const GilAcquire gil;
          call_python(value, nb::make_tuple(to_str(piece)));
        });
      });
    default: return to_input_source(to_string(value[0]), value[1]);
  }
}

}  // namespace

nb::object to_python(const Value& value) { return std::visit(ValueConverter(), value.data); }

nb::tuple convert_table(const Report& report) {
  const Table table = report.table();
  nb::list rows;
  nb::list passthrough_indices;
  for (const std::vector<Cell>& cells : table.rows) {
    nb::list row;
    for (const Cell& cell : cells) {
      if (&cells == table.rows.data() && cell.kind == Cell::Kind::passthrough) passthrough_indices.append(row.size());
      row.append(convert_cell(cell));
    }
    rows.append(row);
  }
  return nb::make_tuple(table.columns, rows, to_numpy(table.numbers), passthrough_indices, report.is_interleaved);
}

void assign_options(commands::OptionSet& options, const nb::list& option_values, const Config* config) {
  for (const nb::handle entry : option_values) {
    const commands::Option& option = options.list().at(nb::cast<std::size_t>(entry[0]));
    options.assign(option, to_option_value(option.type, entry[1], config));
  }
}

}  // namespace gpt2::python
