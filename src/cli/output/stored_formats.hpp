#pragma once

// Reads every format of RunState. Format 1 was written by commit 8035eb4, and format 2 by commit 90c03f8.

#include "cli/output/job.hpp"
#include "hub/digest.hpp"

namespace gpt2::cli {

/// Throws if `line` is not a state of a known format.
RunState parse_run_state(std::string_view line, const std::string& source);

/// Returns `saved` in a form that can be compared with `current`. Fields that its format lacks are copied.
RunState migrate_identity(RunState saved, const RunState& current, const Job& job);

/// Whether the program that wrote `saved` may have given other results for `job`, so that its rows cannot be kept.
bool has_outdated_results(const RunState& saved, const Job& job);

/// Returns the number of columns that the table in `partial` must keep, if that may be less than the current number.
std::optional<std::size_t> get_column_limit(const RunState& saved, const Path& partial);

/// Updates the input checksum of formats 1 and 2, which omits answers, positions and the order of fields.
void add_to_legacy_checksum(Digest& digest, const Document& document);

}  // namespace gpt2::cli
