#pragma once

#include "cli/program.hpp"

namespace gpt2::test {

inline const Arguments kScore = {"score", "Hello the"};

/// Returns the output of kScore for a model that was not downloaded.
inline std::string score_local_model(const TinyOptions& options = {}) {
  const TinyModel model(options);
  return CliRunner(model.path()).get_stdout(kScore);
}

}  // namespace gpt2::test
