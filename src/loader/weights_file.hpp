#pragma once

#include <string>

#include "io/file.hpp"

namespace gpt2 {

/// Returns "inode:size:mtime" of an open file. Rewriting or replacing a file changes it; rename and chmod do not.
std::string get_file_identity(const File& file);

/// A memory-mapped weights file that another process may overwrite or truncate. A read of a truncated page yields
/// zeros instead of SIGBUS, so a result is valid only if `check_unchanged` succeeds after the reads that produced it.
class WeightsFile : public MappedFile {
 public:
  explicit WeightsFile(const Path& path);
  ~WeightsFile();

  /// The file's identity when it was mapped.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  /// Throws if the file has been modified in place, and on every later call. Costs one fstat.
  void check_unchanged() const;

  struct Registration;

 private:
  std::string identity_;
  Registration& registration_;
};

}  // namespace gpt2
