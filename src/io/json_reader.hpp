#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>

#include "io/file.hpp"

namespace gpt2 {

using Json = nlohmann::json;

constexpr std::size_t kMaxJsonDepth = 128;
constexpr std::size_t kMaxJsonBytes = std::size_t{16} << 20;  ///< Limits text that is parsed into a tree.

/// Throws an Error that says where and why `source` is not JSON.
[[noreturn]] void fail_json(std::string_view source, const std::exception& cause);

/// Throws for invalid JSON, UTF-16, or nesting beyond kMaxJsonDepth. `source` names the text in error messages.
Json parse_json(std::string_view text, std::string_view source);

Json parse_json_object(std::string_view text, std::string_view source);
Json read_json_object(const Path& path);

/// A scalar inside a streamed container.
struct JsonLeaf {
  std::string_view container_key;  ///< The key of the streamed container.
  std::size_t element_index;       ///< The index of the container's element that holds it.
  std::size_t depth;               ///< 1 for an element of the container, 2 inside an element, and so on.
  std::string* key;                ///< The most recent key. The visitor may move from `key` and `text`.
  std::string* text;               ///< The string value, or null for any other type.
  double number;                   ///< The numeric value, or -1 for any other type.
};

/// Parses `json` into a tree, except for the containers whose key path satisfies `is_streamed`: their scalars go to
/// `visit` in order. That is several times faster than building the tree of a vocabulary.
Json walk_json(std::string_view json, std::string_view source, bool (*is_streamed)(std::span<const std::string> path),
               const std::function<void(const JsonLeaf&)>& visit);

/// Returns the member `key` of `object`. It is null if there is none, or if `object` is not an object.
const Json& get_member(const Json& object, const char* key);

/// Returns the string in `value`, or "" if it is not a string.
inline std::string get_string_or_empty(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

/// Returns the integer in `value`, which must be in [min, max]. `name` identifies it in the error message.
std::size_t get_integer_in_range(const Json& value, std::size_t min, std::size_t max, std::string_view name);

/// Returns the start of `value` as JSON, for an error message.
std::string format_excerpt(const Json& value);

}  // namespace gpt2
