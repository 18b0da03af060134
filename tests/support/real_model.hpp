#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "gpt2/hub.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

/// Returns the directory of a published model, which is downloaded on first use. If it is unavailable, the test is
/// skipped, or fails when CI is set. Tag such tests [real], and start them with:
///
///     const auto directory = find_real_model();
///     if (!directory) return;
inline std::optional<std::filesystem::path> find_real_model(const std::string& id = std::string(kDefaultModel)) {
  static std::map<std::string, std::string> failures;  // So that only the first test waits for a network timeout.
  if (!failures.contains(id)) {
    try {
      return find_model(id);
    } catch (const Error& error) {
      failures[id] = error.what();
    }
  }
  const std::string reason = id + " is not available: " + failures[id];
  if (const char* ci = std::getenv("CI"); ci != nullptr && *ci != '\0') FAIL(reason);
  GPT2_SKIP(reason);
  return std::nullopt;
}

}  // namespace gpt2::test
