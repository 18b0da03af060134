#pragma once

#include "cli/output/run_state.hpp"
#include "cli/parser.hpp"
#include "io/json_reader.hpp"

namespace gpt2::cli {

/// Everything apart from the input documents that determines the bytes of a run's output.
struct Job {
  commands::FrontEnd& front_end;
  const Invocation& invocation;
  commands::RunPlan plan;
  std::optional<Corpus::Schema> table_schema;

  /// Returns the model's generation_config.json, or else its config.json. Null if the job generates no tokens.
  [[nodiscard]] Json read_generation_config() const;
  /// Returns the state of a run that has made no progress. It omits the fingerprints, which are slow to compute.
  [[nodiscard]] RunState create_state() const;
  void add_fingerprints(Provenance& provenance) const;
  /// Returns how the job of `saved` differs from this one, if it does.
  [[nodiscard]] std::optional<std::string> find_mismatch(const RunState& saved) const;
};

}  // namespace gpt2::cli
