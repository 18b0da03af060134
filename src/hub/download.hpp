#pragma once

#include "hub/cache.hpp"
#include "hub/client.hpp"

namespace gpt2 {

/// The commit in the cached ref is gone from the Hub or lacks a required file, so the revision must be resolved again.
class StaleRefError : public Error {
 public:
  using Error::Error;
};

/// Downloads the files of one revision of a repository into its cache.
class Downloader {
 public:
  /// Without `refresh`, it uses the commit in the cached ref, so that a snapshot's files all come from one commit.
  Downloader(const HubClient& client, std::string revision, bool refresh);

  /// Adds `file` to the snapshot, with a verified checksum. Returns false if the repository lacks it.
  bool fetch_file(const std::string& file);

  /// Throws StaleRefError if the commit came from the cached ref. Called before reporting that the commit is unusable.
  void reject_cached_ref() const;

  /// Valid after the first successful request.
  [[nodiscard]] Path get_snapshot_path() const { return cache_.get_snapshot_path(commit_); }
  /// Writes the revision's ref and the .no_exist entries.
  void record_snapshot() const;

 private:
  struct RemoteFile {
    std::string file;
    std::string etag;
    std::optional<std::size_t> size;
  };

  std::optional<RemoteFile> fetch_metadata(const std::string& file);
  void add_to_cache(const RemoteFile& remote) const;
  void download_blob(const RemoteFile& remote) const;
  void copy_contents(const File& source, const File& destination) const;
  [[nodiscard]] bool verify_checksum(const File& file, const std::string& etag) const;
  void complete_file(RemoteFile remote, const Path& path, const File& partial) const;
  void download_remainder(RemoteFile& remote, const File& partial) const;

  const HubClient& client_;
  std::string revision_;
  RepositoryCache cache_;
  std::string commit_;
  bool uses_cached_ref_ = false;
  std::vector<std::string> missing_files_;
};

}  // namespace gpt2
