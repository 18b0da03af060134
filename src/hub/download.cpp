#include "hub/download.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "hub/digest.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkBytes = 1 << 20;

std::string normalize_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  std::string normalized(etag);
  std::erase(normalized, '"');
  return normalized;
}

}  // namespace

Downloader::Downloader(const HubClient& client, std::string revision, bool refresh)
    : client_(client), revision_(std::move(revision)), cache_(client.repo_id()) {
  if (!refresh || is_hex(revision_, 40)) commit_ = cache_.read_ref(revision_).value_or("");
  uses_cached_ref_ = !commit_.empty() && commit_ != revision_;
}

void Downloader::reject_cached_ref() const {
  if (uses_cached_ref_) fail<StaleRefError>("cached commit {} of {} cannot be completed", commit_, client_.repo_id());
}

std::optional<Downloader::RemoteFile> Downloader::fetch_metadata(const std::string& file) {
  const std::string& repo_id = client_.repo_id();
  const std::string url = client_.get_file_url(commit_.empty() ? revision_ : commit_, file);
  HttpResponse response;
  client_.run_with_retries([&] { response = client_.follow_redirects({.url = url}, false); });
  const std::string error_code = response.get_header("x-error-code");
  const std::string status = response.format_status();
  if (error_code == "GatedRepo") {
    fail<HubUnavailableError>("{} is gated ({}); accept its terms on the Hub, and set HF_TOKEN to that account's token",
                              repo_id, status);
  }
  if (response.status == 401 || response.status == 403 || error_code == "RepoNotFound") {
    fail<HubUnavailableError>(
        "{} is neither a local path nor a readable Hub repository ({}); check the name, or {}", repo_id, status,
        client_.has_token() ? "replace the token in HF_TOKEN or the token file if it expired or lacks access"
                            : "set HF_TOKEN if it is private");
  }
  if (error_code == "RevisionNotFound") {
    reject_cached_ref();
    fail<HubUnavailableError>("{} has no revision {}", repo_id, revision_);
  }
  if (response.status == 404) {
    if (error_code == "EntryNotFound") missing_files_.push_back(file);  // Any other 404 may come from a proxy.
    return std::nullopt;
  }
  if (response.status != 200 && response.redirect_url.empty())
    fail("cannot download {} of {}: {}", file, repo_id, status);

  // The etag and the commit become file names, so they must not contain path separators.
  const bool is_linked = response.headers.contains("x-linked-etag");
  const std::string etag = normalize_etag(response.get_header(is_linked ? "x-linked-etag" : "etag"));
  if (commit_.empty()) commit_ = response.get_header("x-repo-commit");
  const auto is_safe = [](unsigned char character) { return std::isalnum(character) != 0 || character == '-'; };
  if (!is_hex(commit_, 40) || etag.size() < 16 || etag.size() > 128 || !std::ranges::all_of(etag, is_safe))
    fail("the Hub returned no valid commit and checksum for {}; check HF_ENDPOINT and any proxy", file);
  const bool has_content_length = response.redirect_url.empty() && !response.headers.contains("x-linked-size");
  const std::string size = response.get_header(has_content_length ? "content-length" : "x-linked-size");
  return RemoteFile{file, etag, parse_number<std::size_t>(size)};
}

bool Downloader::fetch_file(const std::string& file) {
  if (!commit_.empty() && fs::exists(get_snapshot_path() / file)) return true;
  if (!commit_.empty() && cache_.is_known_missing(commit_, file)) return false;
  const std::optional<RemoteFile> remote = fetch_metadata(file);
  if (!remote) return false;
  if (fs::exists(get_snapshot_path() / file)) return true;  // The branch has not moved.

  try {
    add_to_cache(*remote);
  } catch (const SystemError& error) {
    fail("{}; set HF_HOME to a writable directory with enough free space", error.what());
  }
  return true;
}

void Downloader::record_snapshot() const {
  for (const std::string& file : missing_files_) cache_.mark_missing(commit_, file);
  cache_.write_ref(revision_, commit_);
}

void Downloader::add_to_cache(const RemoteFile& remote) const {
  const File lock = cache_.open_lock_file(remote.etag);
  if (!lock.lock(false)) {
    client_.send_notice(fmt::format("waiting for another process that is downloading {}", remote.file));
    while (!lock.lock(false)) client_.sleep_for(0.05);
  }
  if (fs::exists(get_snapshot_path() / remote.file)) return;
  const bool is_new_blob = !fs::exists(cache_.get_blob_path(remote.etag));
  if (is_new_blob) download_blob(remote);
  cache_.add_to_snapshot(commit_, remote.file, remote.etag, is_new_blob);
}

// On Lustre, GPFS and some NFS mounts flock succeeds for every caller, so an incomplete blob may have a live writer.
// Each process therefore writes only to a file that it created, and resumes by copying an earlier file and deleting it.
// A live writer whose file was deleted repeats the loop with the data behind its descriptor.
void Downloader::download_blob(const RemoteFile& remote) const {
  std::vector<Path> previous_paths = cache_.list_incomplete_blobs(remote.etag);
  std::optional<File> source;
  for (const Path& path : previous_paths) {
    try {
      if (File file(path, O_RDONLY); !source || file.size() > source->size()) source = std::move(file);
    } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the file was deleted or is unreadable.
    }
  }
  const Path blob = cache_.get_blob_path(remote.etag);
  for (std::error_code ignored; !fs::exists(blob);) {
    const Path path = cache_.make_temp_path(remote.etag, kIncompleteSuffix);
    File partial(path, O_RDWR | O_CREAT | O_EXCL | O_APPEND);
    if (source) copy_contents(*source, partial);
    source.reset();
    for (const Path& previous : std::exchange(previous_paths, {})) fs::remove(previous, ignored);
    try {
      complete_file(remote, path, partial);
      partial.sync();
      if (fs::exists(blob)) {
        fs::remove(path, ignored);
      } else if (rename(path.c_str(), blob.c_str()) != 0) {
        fail_with_errno("cannot write {}", blob.string());
      }
      return;
    } catch (const SystemError&) {
      if (fs::exists(path)) throw;
      source = std::move(partial);
    }
  }
}

/// Copies as much of `source` as is readable. The checksum validates the result later.
void Downloader::copy_contents(const File& source, const File& destination) const {
  std::string buffer(kChunkBytes, '\0');
  while (true) {
    client_.check_interrupt();
    const ssize_t byte_count =
        pread(source.descriptor(), buffer.data(), buffer.size(), static_cast<off_t>(destination.size()));
    if (byte_count <= 0) return;
    destination.write({buffer.data(), static_cast<std::size_t>(byte_count)});
  }
}

/// A 64-digit etag is the SHA-256 of the contents, and a 40-digit etag is the git blob SHA-1. Other etags, which
/// mirrors use, cannot be verified.
bool Downloader::verify_checksum(const File& file, const std::string& etag) const {
  if (!is_hex(etag, 64) && !is_hex(etag, 40)) return true;
  const std::size_t size = file.size();
  Digest digest(etag.size() == 64 ? Digest::Algorithm::sha256 : Digest::Algorithm::sha1);
  if (etag.size() != 64) digest.add(fmt::format("blob {}{}", size, '\0'));
  std::string buffer;
  for (std::size_t offset = 0; offset < size; offset += buffer.size()) {
    client_.check_interrupt();
    buffer.resize(std::min(kChunkBytes, size - offset));
    file.read_at(offset, buffer);
    digest.add(buffer);
  }
  return digest.finalize() == etag;
}

/// Downloads the bytes that `partial` lacks and verifies the checksum. A resumed file that fails is restarted once.
void Downloader::complete_file(RemoteFile remote, const Path& path, const File& partial) const {
  bool has_restarted = false;
  std::size_t max_size = 0;  // Only growth beyond it is progress: a server that ignores Range resends the same bytes.
  const auto attempt_download = [&] {
    if (!remote.size || partial.size() > *remote.size) partial.truncate(0);
    const bool is_resumed = partial.size() > 0;
    max_size = std::max(max_size, partial.size());
    if (partial.size() != remote.size) download_remainder(remote, partial);
    if (verify_checksum(partial, remote.etag)) return;
    if (is_resumed && !std::exchange(has_restarted, true)) {
      partial.truncate(max_size = 0);
      fail<TransientError>("the resumed {} has the wrong checksum", remote.file);
    }
    fs::remove(path);
    fail("{} of {} has the wrong checksum and was discarded; retry the download", remote.file, client_.repo_id());
  };
  client_.run_with_retries(
      attempt_download, [&] { return std::exchange(max_size, std::max(max_size, partial.size())) < partial.size(); });
}

void Downloader::download_remainder(RemoteFile& remote, const File& partial) const {
  constexpr std::size_t kMaxUnknownSizeBytes = std::size_t{1} << 30;
  std::size_t received_bytes = partial.size();
  const auto& on_progress = client_.options().on_progress;
  bool has_started = false;
  const auto on_body = [&](const HttpResponse& response, std::string_view bytes) {
    if (!std::exchange(has_started, true) && response.status == 200) {
      partial.truncate(received_bytes = 0);  // The server sends the whole file, even if a range was requested.
      if (!remote.size) remote.size = parse_number<std::size_t>(response.get_header("content-length"));
    }
    if (received_bytes + bytes.size() > remote.size.value_or(kMaxUnknownSizeBytes))
      fail("{} of {} is longer than the size that the Hub reported", remote.file, client_.repo_id());
    partial.write(bytes);
    received_bytes += bytes.size();
    if (on_progress) on_progress(remote.file, received_bytes, remote.size.value_or(0));
  };
  const HttpResponse response = client_.follow_redirects(
      {.url = client_.get_file_url(commit_, remote.file), .range_start = received_bytes, .on_body = on_body}, true);
  if (response.status != 200 && response.status != 206)
    fail("cannot download {} of {}: {}", remote.file, client_.repo_id(), response.format_status());
  if (received_bytes < remote.size.value_or(0)) fail<TransientError>("{} was truncated", remote.file);
}

}  // namespace gpt2
