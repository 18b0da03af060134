#include "gpt2/value.hpp"

#include <cmath>

#include "io/json_writer.hpp"
#include "util/float_conversion.hpp"

namespace gpt2 {
namespace {

struct ValueWriter {
  void operator()(std::monostate /*nothing*/) const { json.raw("null"); }
  void operator()(float number) const { std::isnan(number) ? json.raw("null") : json.value(number); }
  void operator()(Half number) const { (*this)(half_to_float(number.bits)); }
  /// A negative token id or rank is a missing value.
  void operator()(std::int32_t number) const { number < 0 ? json.raw("null") : json.value(number); }
  void operator()(const Value::Json& raw) const { json.raw(raw.text); }
  void operator()(const auto& scalar) const { json.value(scalar); }

  void operator()(const Value::List& list) const {
    json.begin_array();
    for (const Value& item : list) std::visit(*this, item.data);
    json.end_array();
  }
  void operator()(const Value::Members& members) const {
    json.begin_object();
    write_members(members);
    json.end_object();
  }
  void write_members(const Value::Members& members) const {
    for (const auto& [name, value] : members) {
      json.key(name);
      std::visit(*this, value.data);
    }
  }
  template <class Number>
  void operator()(const Array<Number>& array) const {
    const Number* next = array.data();
    write_nested(next, array.shape());
  }
  template <class Number>
  void write_nested(const Number*& next, std::span<const std::size_t> axes) const {
    if (axes.empty()) return (*this)(*next++);
    json.begin_array();
    for (std::size_t i = 0; i < axes[0]; ++i) write_nested(next, axes.subspan(1));
    json.end_array();
  }

  JsonWriter& json;
};

}  // namespace

JsonWriter& JsonWriter::members(const Value& object) {
  ValueWriter{*this}.write_members(std::get<Value::Members>(object.data));
  return *this;
}

Value& Value::add(std::string name, Value value) {
  if (std::holds_alternative<std::monostate>(data)) data.emplace<Members>().reserve(16);
  std::get<Members>(data).emplace_back(std::move(name), std::move(value));
  return *this;
}

Value& Value::add_all(Value other) {
  for (auto& [name, value] : std::get<Members>(other.data)) add(std::move(name), std::move(value));
  return *this;
}

std::string Value::to_json() const {
  std::string text;
  JsonWriter json(text);
  std::visit(ValueWriter{json}, data);
  return text;
}

}  // namespace gpt2
