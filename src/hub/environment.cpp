#include "hub/environment.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "util/environment.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

bool is_true(const std::optional<std::string>& value) {
  const std::string lowercase = to_lower_ascii(value.value_or(""));
  return lowercase == "1" || lowercase == "true" || lowercase == "yes" || lowercase == "on";
}

std::optional<std::string> get_variable(const char* name, const char* legacy_name) {
  return get_environment_variable(name) ? get_environment_variable(name) : get_environment_variable(legacy_name);
}

/// Expands a leading ~, $NAME and ${NAME}. Undefined variables are left unchanged.
Path expand_path(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, get_environment_variable("HOME").value_or(""));
  for (std::size_t position = path.find('$'); position != std::string::npos; position = path.find('$', position)) {
    const std::size_t brace_count = path[position + 1] == '{' ? 1 : 0;
    const std::size_t name_begin = position + 1 + brace_count;
    std::size_t name_end = name_begin;
    while (std::isalnum(static_cast<unsigned char>(path[name_end])) != 0 || path[name_end] == '_') ++name_end;
    const char* value = std::getenv(path.substr(name_begin, name_end - name_begin).c_str());
    const bool is_defined = value != nullptr && (brace_count == 0 || path[name_end] == '}');
    if (is_defined) path.replace(position, name_end + brace_count - position, value);
    position += is_defined ? std::string_view(value).size() : 1;
  }
  return path;
}

Path get_hub_home() {
  return expand_path(get_environment_variable("HF_HOME").value_or(
      get_environment_variable("XDG_CACHE_HOME").value_or("~/.cache") + "/huggingface"));
}

}  // namespace

Path get_hub_cache_directory() {
  const auto directory = get_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
  return directory ? expand_path(*directory) : get_hub_home() / "hub";
}

std::string get_hub_endpoint() {
  std::string endpoint = get_environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

std::string get_hub_token() {
  if (is_true(get_environment_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
  std::string token(trim(get_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN").value_or("")));
  const auto token_path = get_environment_variable("HF_TOKEN_PATH");
  const Path file = token_path ? expand_path(*token_path) : get_hub_home() / "token";
  if (std::error_code ignored; token.empty() && exists(file, ignored)) token = trim(read_file(file, 1 << 20));
  std::erase_if(token, [](char character) { return character == '\r' || character == '\n'; });
  return token;
}

bool is_hub_offline() { return is_true(get_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")); }
bool are_hub_symlinks_enabled() { return !is_true(get_environment_variable("HF_HUB_DISABLE_SYMLINKS")); }

std::optional<long> get_hub_timeout(const char* variable) {
  constexpr std::uint64_t kMaxSeconds = 2'000'000;  // libcurl stores milliseconds in an int.
  const std::string value = get_environment_variable(variable).value_or("0");
  const auto seconds = parse_number<std::uint64_t>(trim(value));
  if (!seconds) fail("{} must be a non-negative integer number of seconds, got '{}'", variable, value);
  return *seconds == 0 ? std::nullopt : std::optional(static_cast<long>(std::min(*seconds, kMaxSeconds)));
}

}  // namespace gpt2
