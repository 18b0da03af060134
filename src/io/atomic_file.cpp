#include "io/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <random>

#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

std::array<std::atomic<const char*>, 8> temporary_paths{};

/// Replaces the first `old_path` in `temporary_paths`, where nullptr is a free slot.
void replace_temporary_path(const char* old_path, const char* new_path) {
  for (auto& slot : temporary_paths) {
    if (const char* expected = old_path; slot.compare_exchange_strong(expected, new_path)) return;
  }
}

/// Returns the descriptor that a path such as /dev/fd/63 refers to.
std::optional<int> parse_descriptor_path(const Path& path) {
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/dev/fd", ignored)) return std::nullopt;
  return parse_number<int>(path.filename().string());
}

}  // namespace

Path resolve_symlinks(Path path) {
  constexpr int kMaxSymlinks = 40;
  std::error_code ignored;
  for (int link_count = 0; fs::is_symlink(path, ignored) && !parse_descriptor_path(path); ++link_count) {
    if (link_count == kMaxSymlinks) fail("{} is a loop of symbolic links", path.string());
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

bool is_stream(const Path& path) {
  std::error_code ignored;
  return parse_descriptor_path(resolve_symlinks(path)) || fs::is_other(path, ignored);
}

void replace_file(const File& file, const Path& source, const Path& destination) {
  if (struct stat status{}; stat(destination.c_str(), &status) == 0) {
    fchmod(file.descriptor(), status.st_mode & 0777);
    file.sync();  // Otherwise a power failure could lose both files.
  }
  if (rename(source.c_str(), destination.c_str()) != 0) fail_with_errno("cannot write {}", destination.string());
}

AtomicFile::AtomicFile(const Path& path) : target_(resolve_symlinks(path)) {
  if (const auto descriptor = parse_descriptor_path(target_)) {
    file_ = File::duplicate(*descriptor, path.string());
    return;
  }
  std::error_code ignored;
  if (fs::exists(target_, ignored))
    file_ = File(target_, O_WRONLY, path.string());  // Rejects a directory or a read-only file.
  if (is_stream(target_)) return;

  const std::string name =
      fmt::format(".{}.{:08x}.tmp", target_.filename().string().substr(0, 200), std::random_device()());
  temporary_path_ = target_.parent_path() / name;
  replace_temporary_path(nullptr, temporary_path_.c_str());  // Before creation, so a signal cannot leak the file.
  try {
    std::optional<File> anonymous_file = File::create_unnamed(target_.parent_path(), path.string());
    is_tmpfile_ = anonymous_file.has_value();
    file_ =
        anonymous_file ? std::move(*anonymous_file) : File(temporary_path_, O_WRONLY | O_CREAT | O_EXCL, path.string());
  } catch (...) {
    unregister_temporary_path();
    throw;
  }
  if (struct stat status{}; stat(target_.c_str(), &status) == 0) fchmod(file_.descriptor(), status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (temporary_path_.empty()) return;
  unlink(temporary_path_.c_str());
  unregister_temporary_path();
}

void AtomicFile::commit() {
  if (temporary_path_.empty()) return;
  if (is_tmpfile_) {
    if (std::error_code ignored; fs::exists(target_, ignored))
      file_.sync();  // Before linking, so that a kill during the sync leaks no file.
    if (link_tmpfile(file_.descriptor(), temporary_path_) != 0) fail_with_errno("cannot write {}", file_.name());
  }
  replace_file(file_, temporary_path_, target_);
  unregister_temporary_path();
}

void AtomicFile::unregister_temporary_path() {
  replace_temporary_path(temporary_path_.c_str(), nullptr);
  temporary_path_.clear();
}

void AtomicFile::remove_temporary_files() {
  for (const auto& slot : temporary_paths) {
    if (const char* path = slot.load()) unlink(path);
  }
}

}  // namespace gpt2
