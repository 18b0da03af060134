#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>

#include "io/float_format.hpp"

namespace gpt2 {

struct Value;

/// A streaming JSON serializer that appends to a string.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& begin_object() { return begin_scope('{'); }
  JsonWriter& end_object() { return end_scope('}'); }
  JsonWriter& begin_array() { return begin_scope('['); }
  JsonWriter& end_array() { return end_scope(']'); }
  JsonWriter& key(std::string_view name);

  /// Appends serialized JSON: a value, or members of the open object. Does nothing if `json` is empty.
  JsonWriter& raw(std::string_view json);
  /// Invalid UTF-8 becomes U+FFFD, and all control characters are escaped.
  JsonWriter& value(std::string_view text);
  JsonWriter& value(const std::string& text) { return value(std::string_view(text)); }
  JsonWriter& value(const char* text) { return value(std::string_view(text)); }
  JsonWriter& value(bool flag) { return raw(flag ? "true" : "false"); }
  JsonWriter& value(float number) {
    std::array<char, kMaxFloatLength> text;  // NOLINT(*-member-init)
    return raw({text.data(), write_float(text.data(), number)});
  }
  JsonWriter& value(double number);
  JsonWriter& value(std::integral auto number) {
    std::array<char, 24> text;  // NOLINT(*-member-init)
    return raw({text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr});
  }
  template <class T>
  JsonWriter& value(const std::optional<T>& optional) {
    return optional ? value(*optional) : raw("null");
  }
  template <std::ranges::range Range>
  JsonWriter& value(const Range& items) requires(!std::convertible_to<Range, std::string_view>) {
    begin_array();
    for (const auto& item : items) value(item);
    return end_array();
  }

  template <class T>
  JsonWriter& member(std::string_view name, const T& content) {
    return key(name).value(content);
  }
  /// Appends the members of `object` to the open object.
  JsonWriter& members(const Value& object);

 private:
  JsonWriter& begin_scope(char bracket);
  JsonWriter& end_scope(char bracket);

  std::string& out_;
  bool needs_comma_ = false;
};

}  // namespace gpt2
