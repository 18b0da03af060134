#pragma once

// The files that torch and peft wrote in scripts/reference/check_checkpoints.py, and their log-probabilities.

#include <nlohmann/json.hpp>

#include "support/temp_directory.hpp"

namespace gpt2::test {

inline std::filesystem::path get_fixture_path(const std::string& name) {
  return std::filesystem::path(GPT2_TESTS_DIR) / "golden/checkpoints" / name;
}

/// Has `ids`, and `cases` with each fixture's `logprobs` and any `adapter` parameter count.
inline nlohmann::json read_fixture_results() {
  return nlohmann::json::parse(read_bytes(get_fixture_path("expected.json")));
}

/// Returns the arguments that score the fixtures' ids.
inline std::vector<std::string> get_fixture_score_arguments() {
  const std::string ids = read_fixture_results()["ids"].dump();
  return {"score", "--ids", ids.substr(1, ids.size() - 2)};
}

/// Returns the expected part of that command's JSON.
inline nlohmann::json get_fixture_scores(const std::string& name) {
  nlohmann::json logprobs = read_fixture_results()["cases"][name]["logprobs"];
  logprobs.insert(logprobs.begin(), nullptr);
  return {{"logprobs", logprobs}};
}

}  // namespace gpt2::test
