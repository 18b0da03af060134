#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace gpt2 {

/// Returns an environment variable's value, or nullopt if it is unset or empty.
inline std::optional<std::string> get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace gpt2
