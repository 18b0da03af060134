#include "cli/output/resume.hpp"

#include <fcntl.h>

#include <algorithm>

#include "cli/log.hpp"
#include "cli/output/stored_formats.hpp"
#include "util/fail.hpp"

namespace gpt2::cli {
namespace {

/// Returns why the outputs at `paths` are not known to be complete, if they are not.
std::optional<std::string> verify_outputs(const Job& job, const std::vector<std::string>& paths, Corpus& corpus) {
  const auto record = read_completion_record(File(paths[0], O_RDONLY));
  if (!record) return "it has no completion record, which is an extended attribute that a finished run writes";
  const RunState saved = parse_run_state(*record, "the completion record of " + paths[0]);
  if (auto mismatch = job.find_mismatch(saved)) return mismatch;
  std::string identity;
  for (const std::string& path : paths) {
    if (!std::filesystem::exists(path)) return path + " is missing";
    identity += get_size_and_mtime(File(path, O_RDONLY));
  }
  if (identity != saved.output_identity) return "it was modified after the run";
  const std::string& html_path = job.invocation.output.html_path;
  if (!html_path.empty() && !std::filesystem::exists(html_path)) return html_path + " is missing";
  InputCursor input(corpus);
  while (input.read_count() <= saved.read_count && input.read_document()) continue;
  if (get_final_checksum(job, input, corpus) != saved.input_checksum) return "the input has changed";
  return std::nullopt;
}

}  // namespace

std::string get_final_checksum(const Job& job, const InputCursor& input, const Corpus& corpus) {
  return input.get_checksum() + (job.invocation.info.has_atlas && corpus.shard() ? corpus.checksum() : "");
}

void check_existing_outputs(const Job& job, const std::vector<std::string>& paths, Corpus& corpus) {
  if (const auto reason = verify_outputs(job, paths, corpus)) {
    fail(
        "cannot resume: {} exists, but is not known to be complete for this run: {}; delete it, or omit --resume to "
        "replace it",
        paths[0], *reason);
  }
  log_info(fmt::format("{} is already complete for this input, model and options", paths[0]));
  throw NothingToResume();
}

const PartialRun* select_run_to_resume(const Job& job, const ResumeStore& store, InputCursor& input, RunState& state) {
  std::vector<const PartialRun*> candidates;
  const PartialRun* outdated = nullptr;
  std::optional<std::string> first_mismatch;
  for (const PartialRun& run : store.runs()) {
    if (!run.has_progress()) continue;
    const std::optional<std::string> mismatch =
        run.is_corrupt ? store.get_partial_path(0, run.suffix).string() + " is corrupt" : job.find_mismatch(*run.state);
    if (mismatch) {
      if (!first_mismatch) first_mismatch = mismatch;
    } else if (!has_outdated_results(*run.state, job)) {
      candidates.push_back(&run);
    } else if (outdated == nullptr) {
      outdated = &run;
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const PartialRun* run) { return run->state->read_count; });
  for (const PartialRun* run : candidates) {
    const RunState& saved = *run->state;
    if (input.skip_saved_documents(saved, run != candidates.back())) {
      state.seed = saved.seed;
      state.finished_count = saved.finished_count;
      state.read_count = saved.read_count;
      state.input_checksum = input.get_checksum();
      state.output_sizes = saved.output_sizes;
      state.counters = saved.counters;
      if (job.table_schema) state.column_limit = get_column_limit(saved, store.get_partial_path(0, run->suffix));
      log_info(fmt::format("resuming after document {}", saved.finished_count));
      return run;
    }
    if (run == candidates.back() || !input.rewind())
      throw ResumeError(fmt::format("the first {} documents of the input have changed", saved.read_count));
  }
  if (outdated != nullptr) {
    log_warning("the partial output is from an earlier release whose results may differ, so it is recomputed");
    state.seed = outdated->state->seed;
  } else if (first_mismatch) {
    throw ResumeError(*first_mismatch);
  }
  return nullptr;
}

}  // namespace gpt2::cli
