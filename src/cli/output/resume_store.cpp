#include "cli/output/resume_store.hpp"

#include <fcntl.h>

#include <algorithm>

#include "cli/log.hpp"
#include "cli/output/stored_formats.hpp"
#include "io/atomic_file.hpp"
#include "io/json_reader.hpp"
#include "io/line_reader.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2::cli {

namespace fs = std::filesystem;

ResumeStore::ResumeStore(const std::vector<std::string>& output_paths) {
  for (const std::string& path : output_paths) {
    static_cast<void>(AtomicFile(path));  // Fails early if the path is not writable.
    partial_paths_.push_back(resolve_symlinks(path).concat(".partial"));
  }
  undo_interrupted_commit();
  open_and_lock();
  const std::string active_name = partial_paths_[0].filename();
  for (const Path& path : fs::directory_iterator(fs::absolute(partial_paths_[0]).parent_path())) {
    const std::string name = path.filename();
    const bool is_inactive = name.starts_with(active_name + ".old") &&
                             name.find_first_not_of(".0123456789", active_name.size() + 4) == std::string::npos;
    if (name != active_name && !is_inactive) continue;
    PartialRun run = read_run(name.substr(active_name.size()));
    if (run.has_progress() || !fs::is_empty(path)) runs_.push_back(std::move(run));
  }
  std::ranges::sort(runs_, {}, &PartialRun::suffix);
  owns_active_files_ = runs_.empty() || !runs_[0].suffix.empty();
}

ResumeStore::~ResumeStore() {
  std::error_code ignored;
  if (!owns_active_files_ || fs::exists(get_state_path(), ignored)) return;
  for (const Path& path : partial_paths_) fs::remove(path, ignored);
}

PartialRun ResumeStore::read_run(const std::string& suffix) const {
  PartialRun run{.suffix = suffix, .state = {}};
  const Path path = get_state_path(suffix);
  if (!fs::exists(path) || fs::is_empty(path)) return run;
  try {
    run.state = parse_run_state(LineReader(path, kMaxJsonBytes).read_line().value_or(""), path);
    const std::size_t file_count = run.state->output_sizes.size();  // Other options may have given it fewer files.
    run.is_corrupt = file_count == 0;
    for (std::size_t i = 0; !run.is_corrupt && i < std::min(file_count, partial_paths_.size()); ++i)
      run.is_corrupt = fs::file_size(get_partial_path(i, suffix)) < run.state->output_sizes[i];
  } catch (const std::exception&) {
    run.is_corrupt = true;
  }
  return run;
}

/// A run's files are renamed one by one. If it ended among those renames, this moves the renamed ones back.
void ResumeStore::undo_interrupted_commit() const {
  const std::optional<RunState> state = read_run("").state;
  if (!state || state->output_identity.empty()) return;
  const std::vector<std::string_view> identities = split(state->output_identity, ';');
  for (std::size_t i = 0; i < std::min(partial_paths_.size(), identities.size()); ++i) {
    const Path path = Path(partial_paths_[i]).replace_extension();
    if (fs::exists(partial_paths_[i]) || !fs::is_regular_file(path)) continue;
    if (const File file(path, O_RDONLY);
        get_size_and_mtime(file) == fmt::format("{};", identities[i]) && file.lock(false))
      fs::rename(path, partial_paths_[i]);
  }
}

Path ResumeStore::get_partial_path(std::size_t output_index, const std::string& suffix) const {
  return Path(partial_paths_[output_index]).concat(suffix);
}

void ResumeStore::open_and_lock() {
  files_.clear();
  for (const Path& path : partial_paths_) {
    const File& file = files_.emplace_back(path, O_WRONLY | O_CREAT);
    if (!file.lock(false) || !file.is_same_file(path))
      fail("another gpt2 process is writing {}; wait for it to exit, or specify a different -o", file.name());
  }
}

void ResumeStore::rename_run(const std::string& from_suffix, const std::string& to_suffix) const {
  std::error_code ignored;  // A run may lack some of its files.
  fs::rename(get_state_path(from_suffix), get_state_path(to_suffix), ignored);
  for (std::size_t i = 0; i < partial_paths_.size(); ++i)
    fs::rename(get_partial_path(i, from_suffix), get_partial_path(i, to_suffix), ignored);
}

std::vector<File> ResumeStore::activate_run(const PartialRun* selected) {
  const bool deactivates_run = !owns_active_files_ && selected != runs_.data();
  const bool reactivates_run = selected != nullptr && !selected->suffix.empty();
  if (deactivates_run) {
    std::string& suffix = runs_[0].suffix = ".old";
    for (int index = 2; fs::exists(get_partial_path(0, suffix)); ++index) suffix = fmt::format(".old.{}", index);
    rename_run("", suffix);
    if (selected == nullptr)
      log_warning(
          fmt::format("restarting; the previous partial output is now {}", get_partial_path(0, suffix).string()));
  }
  if (reactivates_run) rename_run(selected->suffix, "");
  owns_active_files_ = false;  // If locking fails, the files are another process's.
  if (deactivates_run || reactivates_run) open_and_lock();
  owns_active_files_ = true;
  return std::move(files_);
}

void ResumeStore::remove_finished_runs(const std::function<bool(const RunState&)>& is_superseded) {
  owns_active_files_ = false;
  fs::remove(get_state_path());
  for (const PartialRun& run : runs_) {
    if (run.suffix.empty() || run.is_corrupt || (run.state && !is_superseded(*run.state))) continue;
    fs::remove(get_state_path(run.suffix));
    for (std::size_t i = 0; i < partial_paths_.size(); ++i) fs::remove(get_partial_path(i, run.suffix));
  }
}

}  // namespace gpt2::cli
