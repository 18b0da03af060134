#include "io/json_reader.hpp"

#include <cmath>
#include <vector>

#include "util/fail.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// The public callbacks are nlohmann's SAX interface.
struct SaxHandler {
  bool null() { return add_value(nullptr); }
  bool boolean(bool flag) { return add_value(flag); }
  bool number_integer(std::int64_t value) { return add_number(value); }
  bool number_unsigned(std::uint64_t value) { return add_number(value); }
  bool number_float(double value, const std::string& /*text*/) { return add_number(value); }
  bool string(std::string& text) { return streamed_depth > 0 ? visit_leaf(&text, -1) : add_value(std::move(text)); }
  static bool binary(Json::binary_t& /*bytes*/) { return true; }
  bool key(std::string& name) {
    current_key.swap(name);
    return true;
  }
  bool start_object(std::size_t /*size*/) { return begin_container(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return begin_container(Json::value_t::array); }
  bool end_object() { return end_container(); }
  bool end_array() { return end_container(); }
  [[nodiscard]] bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                                 const Json::exception& error) const {
    fail_json(source, error);
  }

  template <class Number>
  bool add_number(Number value) {
    return streamed_depth > 0 ? visit_leaf(nullptr, static_cast<double>(value)) : add_value(value);
  }
  bool add_value(Json value) {
    if (streamed_depth > 0) return visit_leaf(nullptr, -1);
    get_next_slot() = std::move(value);
    return true;
  }
  bool visit_leaf(std::string* text, double value) {
    visit({path.back(), element_index, streamed_depth, &current_key, text, value});
    element_index += streamed_depth == 1 ? 1 : 0;
    return true;
  }
  Json& get_next_slot() {
    if (open_containers.empty()) return tree;
    return open_containers.back()->is_array() ? open_containers.back()->emplace_back()
                                              : (*open_containers.back())[current_key];
  }
  bool begin_container(Json::value_t type) {
    if (++depth > kMaxJsonDepth) fail("{} nests deeper than the limit of {} levels", source, kMaxJsonDepth);
    if (streamed_depth > 0) {
      ++streamed_depth;
      return true;
    }
    path.push_back(open_containers.empty() || open_containers.back()->is_array() ? "" : current_key);
    open_containers.push_back(&(get_next_slot() = Json(type)));
    streamed_depth = is_streamed != nullptr && is_streamed(std::span(path).subspan(1)) ? 1 : 0;
    element_index = 0;
    return true;
  }
  bool end_container() {
    --depth;
    if (streamed_depth > 0) --streamed_depth;
    if (streamed_depth > 0) {
      element_index += streamed_depth == 1 ? 1 : 0;
      return true;
    }
    path.pop_back();
    open_containers.pop_back();
    return true;
  }

  std::string_view source;
  bool (*is_streamed)(std::span<const std::string>);
  const std::function<void(const JsonLeaf&)>& visit;
  Json tree{};
  std::vector<Json*> open_containers{};
  std::vector<std::string> path{};
  std::string current_key{};
  std::size_t depth = 0;
  std::size_t streamed_depth = 0;  // The nesting depth inside a streamed container, or 0 outside one.
  std::size_t element_index = 0;
};

}  // namespace

Json walk_json(std::string_view json, std::string_view source, bool (*is_streamed)(std::span<const std::string>),
               const std::function<void(const JsonLeaf&)>& visit) {
  if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF")) fail("{} is UTF-16; save it as UTF-8", source);
  if (const std::size_t offset = json.find('\0'); offset != std::string_view::npos)  // The parser would stop there.
    fail("{} is not valid JSON: it has a NUL at byte {}", source, offset);
  SaxHandler handler{source, is_streamed, visit};
  Json::sax_parse(json, &handler);
  return std::move(handler.tree);
}

void fail_json(std::string_view source, const std::exception& cause) {
  std::string_view reason = cause.what();
  reason.remove_prefix(reason.find("] ") + 2);  // Strips nlohmann's error code.
  fail("{} is not valid JSON: {}", source, repair_utf8(reason.substr(0, 200)));
}

Json parse_json(std::string_view text, std::string_view source) { return walk_json(text, source, nullptr, nullptr); }

Json parse_json_object(std::string_view text, std::string_view source) {
  if (text.size() > kMaxJsonBytes) fail("{} is larger than the limit of {} MiB", source, kMaxJsonBytes >> 20);
  Json tree = parse_json(text, source);
  if (!tree.is_object()) fail("{} is a JSON {}, but must be an object", source, tree.type_name());
  return tree;
}

Json read_json_object(const Path& path) { return parse_json_object(read_file(path, kMaxJsonBytes), path.string()); }

const Json& get_member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::size_t get_integer_in_range(const Json& value, std::size_t min, std::size_t max, std::string_view name) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number != std::floor(number) || number < static_cast<double>(min) || number > static_cast<double>(max)) {
    fail("{} is {}, but must be an integer from {} to {}", name, format_excerpt(value), min, max);
  }
  return static_cast<std::size_t>(number);
}

std::string format_excerpt(const Json& value) {
  return repair_utf8(value.dump(-1, ' ', false, Json::error_handler_t::replace).substr(0, 60));
}

}  // namespace gpt2
