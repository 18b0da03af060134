#pragma once

#include <functional>

#include "cli/output/run_state.hpp"

namespace gpt2::cli {

struct PartialRun {
  std::string suffix;             ///< Empty for the active run, and ".old", ".old.2" and so on for inactive ones.
  std::optional<RunState> state;  ///< Absent if the run ended before its first save.
  bool is_corrupt = false;

  [[nodiscard]] bool has_progress() const { return state || is_corrupt; }
};

/// The FILE.partial and FILE.partial.state files beside a run's outputs. It locks the active run's files.
class ResumeStore {
 public:
  explicit ResumeStore(const std::vector<std::string>& output_paths);
  ResumeStore(const ResumeStore&) = delete;
  ResumeStore& operator=(const ResumeStore&) = delete;
  /// Removes the active partial files if this run created them and saved no state.
  ~ResumeStore();

  /// The runs that existed at construction, sorted by suffix.
  [[nodiscard]] const std::vector<PartialRun>& runs() const { return runs_; }
  [[nodiscard]] Path get_partial_path(std::size_t output_index = 0, const std::string& suffix = "") const;
  [[nodiscard]] Path get_state_path(const std::string& suffix = "") const {
    return get_partial_path(0, ".state" + suffix);
  }

  /// Makes `selected` the active run, or a new one if it is null, and returns its open files. The previous active run
  /// is renamed, never overwritten.
  std::vector<File> activate_run(const PartialRun* selected);
  /// After the outputs are committed, removes the active state and the inactive runs that are empty or superseded.
  void remove_finished_runs(const std::function<bool(const RunState&)>& is_superseded);

 private:
  [[nodiscard]] PartialRun read_run(const std::string& suffix) const;
  void rename_run(const std::string& from_suffix, const std::string& to_suffix) const;
  void undo_interrupted_commit() const;
  void open_and_lock();

  std::vector<Path> partial_paths_;
  std::vector<File> files_;
  std::vector<PartialRun> runs_;
  bool owns_active_files_ = false;
};

}  // namespace gpt2::cli
