#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace gpt2 {

constexpr std::string_view kIncompleteSuffix = ".gpt2.incomplete";

bool is_hex(std::string_view text, std::size_t digit_count);

/// One repository's directory in the huggingface_hub cache. blobs/<etag> holds the contents, snapshots/<commit>/<file>
/// links to them, and refs/<revision> holds a commit hash.
class RepositoryCache {
 public:
  explicit RepositoryCache(const std::string& repo_id);

  /// Returns the commit that `revision` resolved to when it was downloaded.
  [[nodiscard]] std::optional<std::string> read_ref(const std::string& revision) const;
  void write_ref(const std::string& revision, const std::string& commit) const;

  /// Read and write the negative cache in .no_exist/, which saves a request per missing optional file.
  [[nodiscard]] bool is_known_missing(const std::string& commit, const std::string& file) const;
  void mark_missing(const std::string& commit, const std::string& file) const;

  /// Returns the revision under which version 0.1 cached the safetensors conversion of `commit`'s pickled weights.
  [[nodiscard]] std::optional<std::string> read_conversion(const std::string& commit) const;

  [[nodiscard]] Path get_snapshot_path(const std::string& commit) const { return directory_ / "snapshots" / commit; }
  [[nodiscard]] Path get_blob_path(const std::string& etag) const { return directory_ / "blobs" / etag; }
  /// Returns a new path in blobs/ that no other process uses.
  [[nodiscard]] Path make_temp_path(const std::string& etag, std::string_view suffix) const;
  /// Lists the unfinished downloads of a blob.
  [[nodiscard]] std::vector<Path> list_incomplete_blobs(const std::string& etag) const;
  /// Creates the directories for a download, and opens the blob's lock file, which huggingface_hub uses too.
  [[nodiscard]] File open_lock_file(const std::string& etag) const;

  /// Creates a symlink to the blob. Without symlinks, it moves the blob if `is_new_blob`, and otherwise copies it.
  void add_to_snapshot(const std::string& commit, const std::string& file, const std::string& etag,
                       bool is_new_blob) const;

 private:
  Path directory_;
};

}  // namespace gpt2
