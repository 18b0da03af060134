#pragma once

#include "cli/output/input_cursor.hpp"
#include "cli/output/job.hpp"
#include "cli/output/resume_store.hpp"

namespace gpt2::cli {

/// Thrown when --resume finds that the output is already complete. The exit status is 0.
struct NothingToResume {};

/// The saved run cannot be continued, so rerunning with --resume would not help.
class ResumeError : public Error {
 public:
  explicit ResumeError(const std::string& reason) : Error("cannot resume: " + reason + "; omit --resume to restart") {}
};

/// Returns the partial run of `job` with the most progress, and leaves `input` after its documents and its progress in
/// `state`. Returns null to start from the first document.
const PartialRun* select_run_to_resume(const Job& job, const ResumeStore& store, InputCursor& input, RunState& state);

/// For outputs that exist without an active partial run. Throws NothingToResume if the completion record shows that
/// they are the result of `job` on all of the input, and an Error otherwise.
[[noreturn]] void check_existing_outputs(const Job& job, const std::vector<std::string>& paths, Corpus& corpus);

/// Returns the checksum of a completely read input. The header of a shard's atlas depends on the other shards too.
std::string get_final_checksum(const Job& job, const InputCursor& input, const Corpus& corpus);

}  // namespace gpt2::cli
