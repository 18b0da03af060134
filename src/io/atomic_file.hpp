#pragma once

#include "io/file.hpp"

namespace gpt2 {

/// Follows symbolic links to the final path, which need not exist.
Path resolve_symlinks(Path path);

/// Whether `path` is a pipe, a device or an open descriptor such as /dev/stdout, which cannot be replaced.
bool is_stream(const Path& path);

/// Renames `source`, which is open as `file`, over `destination`, and preserves the permissions of `destination`.
void replace_file(const File& file, const Path& source, const Path& destination);

/// An atomically written file. Data goes to an O_TMPFILE or a hidden temporary file, which `commit` renames over the
/// target. Symbolic links are followed, and a stream is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  [[nodiscard]] const File& file() const { return file_; }
  void commit();

  /// Deletes the temporary files of all uncommitted instances. Async-signal-safe.
  static void remove_temporary_files();

 private:
  void unregister_temporary_path();

  Path target_;
  Path temporary_path_;
  bool is_tmpfile_ = false;
  File file_;
};

}  // namespace gpt2
