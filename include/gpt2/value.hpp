#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gpt2/array.hpp"

namespace gpt2 {

/// A JSON-like tree. Its arrays are passed to Python without a copy.
struct Value {
  using List = std::vector<Value>;
  using Members = std::vector<std::pair<std::string, Value>>;
  /// Serialized JSON, which is written verbatim.
  struct Json {
    std::string text;
  };

  Value() = default;
  Value(bool flag) : data(flag) {}
  Value(std::signed_integral auto number) : data(std::int64_t{number}) {}
  Value(std::unsigned_integral auto number) : data(std::uint64_t{number}) {}
  Value(float number) : data(number) {}
  Value(double number) : data(number) {}
  Value(std::string text) : data(std::move(text)) {}
  Value(std::string_view text) : data(std::string(text)) {}
  Value(const char* text) : data(std::string(text)) {}
  Value(Json json) : data(std::move(json)) {}
  Value(List list) : data(std::move(list)) {}
  Value(Members members) : data(std::move(members)) {}
  /// In JSON, NaN and negative int32 elements become null.
  template <class Number>
  Value(Array<Number> array) : data(std::move(array)) {}
  Value(std::vector<float> numbers) : data(Array<float>::from_vector(std::move(numbers))) {}
  Value(std::vector<std::int32_t> numbers) : data(Array<std::int32_t>::from_vector(std::move(numbers))) {}
  Value(std::vector<std::int64_t> numbers) : data(Array<std::int64_t>::from_vector(std::move(numbers))) {}
  Value(const std::vector<std::size_t>& numbers) : Value(std::vector<std::int64_t>(numbers.begin(), numbers.end())) {}
  Value(const std::vector<std::string>& strings) : data(List(strings.begin(), strings.end())) {}
  template <class T>
  Value(const std::optional<T>& optional) : Value(optional ? Value(*optional) : Value()) {}

  /// Appends a member. A null value becomes an object first.
  Value& add(std::string name, Value value);
  /// Appends the members of another object.
  Value& add_all(Value other);

  /// Serializes the value as a single line, with floats in their shortest round-trip form.
  [[nodiscard]] std::string to_json() const;

  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, float, double, std::string, Json, Array<float>,
               Array<Half>, Array<std::int32_t>, Array<std::int64_t>, List, Members>
      data;
};

}  // namespace gpt2
