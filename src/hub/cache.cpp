#include "hub/cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "hub/environment.hpp"
#include "io/atomic_file.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

void create_cache_directories(const Path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("cannot create {}: {}; set HF_HOME to a writable directory", directory.string(), error.message());
}

void write_cache_file(const Path& path, std::string_view text) {
  create_cache_directories(path.parent_path());
  AtomicFile file(path);
  file.file().write(text);
  file.commit();
}

}  // namespace

bool is_hex(std::string_view text, std::size_t digit_count) {
  return text.size() == digit_count && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

RepositoryCache::RepositoryCache(const std::string& repo_id) {
  std::string name = "models";
  for (const std::string_view part : split(repo_id, '/')) name.append("--").append(part);
  directory_ = get_hub_cache_directory() / name;
}

std::optional<std::string> RepositoryCache::read_ref(const std::string& revision) const {
  if (is_hex(revision, 40)) return revision;
  const Path ref_path = directory_ / "refs" / revision;
  if (std::error_code error; !fs::is_regular_file(ref_path, error)) {
    if (error != std::errc::permission_denied) return std::nullopt;
    fail("cannot read {}: {}; set HF_HOME to a readable directory", ref_path.string(), error.message());
  }
  const std::string commit(trim(read_file(ref_path, 1 << 20)));
  return is_hex(commit, 40) ? std::optional(commit) : std::nullopt;
}

void RepositoryCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) != commit) write_cache_file(directory_ / "refs" / revision, commit);
}

bool RepositoryCache::is_known_missing(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::exists(directory_ / ".no_exist" / commit / file, ignored);
}

void RepositoryCache::mark_missing(const std::string& commit, const std::string& file) const try {
  write_cache_file(directory_ / ".no_exist" / commit / file, "");
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): with a read-only cache, the next run repeats the request.
}

std::optional<std::string> RepositoryCache::read_conversion(const std::string& commit) const {
  const Path path = directory_ / ".converted" / commit;
  if (std::error_code ignored; !fs::exists(path, ignored)) return std::nullopt;
  return read_file(path, 1 << 20);
}

File RepositoryCache::open_lock_file(const std::string& etag) const {
  const Path lock_directory = directory_.parent_path() / ".locks" / directory_.filename();
  for (const Path& directory : {directory_ / "blobs", lock_directory}) create_cache_directories(directory);
  File file(lock_directory / (etag + ".lock"), O_RDWR | O_CREAT);
  fchmod(file.descriptor(), 0664);  // As in huggingface_hub, so that a group can share the cache.
  return file;
}

Path RepositoryCache::make_temp_path(const std::string& etag, std::string_view suffix) const {
  std::random_device random;
  return get_blob_path(fmt::format("{}.{:08x}{:08x}{}", etag, random(), random(), suffix));
}

std::vector<Path> RepositoryCache::list_incomplete_blobs(const std::string& etag) const {
  std::vector<Path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory_ / "blobs")) {
    const std::string name = entry.path().filename();
    if (name.starts_with(etag + '.') && name.ends_with(kIncompleteSuffix)) paths.push_back(entry.path());
  }
  return paths;
}

void RepositoryCache::add_to_snapshot(const std::string& commit, const std::string& file, const std::string& etag,
                                      bool is_new_blob) const {
  const Path name = get_snapshot_path(commit) / file;
  create_cache_directories(name.parent_path());
  // The entry is published by rename, since the blob's lock may be ineffective and a dangling link may exist.
  Path source = make_temp_path(etag, ".tmp");
  std::error_code error;
  if (are_hub_symlinks_enabled())
    fs::create_symlink(get_blob_path(etag).lexically_relative(name.parent_path()), source, error);
  if (error || !are_hub_symlinks_enabled()) {
    error.clear();
    if (is_new_blob) source = get_blob_path(etag);
    if (!is_new_blob) fs::copy_file(get_blob_path(etag), source, error);
  }
  if (!error) fs::rename(source, name, error);
  if (error && !fs::exists(name)) fail<SystemError>("cannot write {}: {}", name.string(), error.message());
}

}  // namespace gpt2
