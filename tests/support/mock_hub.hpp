#pragma once

#include <list>

#include "hub/digest.hpp"
#include "support/catch.hpp"
#include "support/mock_server.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";
constexpr const char* kWeightsFile = "model.safetensors";

inline bool is_lfs_file(const std::string& file) { return file.ends_with(".safetensors") || file.ends_with(".bin"); }

inline std::string compute_etag(const std::string& file, const std::string& bytes) {
  Digest digest(is_lfs_file(file) ? Digest::Algorithm::sha256 : Digest::Algorithm::sha1);
  if (!is_lfs_file(file)) digest.add("blob " + std::to_string(bytes.size()) + '\0');
  digest.add(bytes);
  return digest.finalize();
}

/// Returns the path within the repository, which follows the revision.
inline std::string get_file_name(const MockRequest& request) {
  const std::size_t resolve = request.path.find("/resolve/");
  const std::size_t revision =
      resolve != std::string::npos ? resolve + 9 : (request.path.starts_with("/small/") ? 7 : 1);
  return request.path.substr(request.path.find('/', revision) + 1);
}

using MockFiles = std::map<std::string, std::string>;

/// Serves small files through a relative 307, and LFS files through a 302 to a storage server. During its lifetime,
/// the environment points to it, to an empty cache and to a fake token.
struct MockHub {
  using Interceptor = std::function<void(const MockRequest&, MockResponse&)>;

  explicit MockHub(const TinyOptions& options = {}) {
    const TinyModel tiny(options);
    for (const std::string& name : list_directory(tiny.path())) files[name] = read_bytes(tiny.directory / name);
    for (const char* name :
         {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HUGGINGFACE_HUB_CACHE",
          "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_SYMLINKS", "SSL_CERT_FILE", "SSL_CERT_DIR",
          "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"}) {
      unset_variables.emplace_back(name, std::nullopt);
    }
  }

  [[nodiscard]] MockResponse handle_storage_request(const MockRequest& request) const {
    const std::string& bytes = files.at(get_file_name(request));
    const std::string range = request.get_header("range");
    if (range.empty()) return {200, {}, bytes};
    const std::size_t range_start = std::stoul(range.substr(std::string_view("bytes=").size()));
    const std::string content_range = "bytes " + std::to_string(range_start) + "-" + std::to_string(bytes.size() - 1);
    return {206, {{"Content-Range", content_range + "/" + std::to_string(bytes.size())}}, bytes.substr(range_start)};
  }

  [[nodiscard]] MockResponse handle_hub_request(const MockRequest& request) const {
    const std::string file = get_file_name(request);
    if (request.path.starts_with("/old/name/"))
      return {308, {{"Location", hub.url() + "/org/tiny" + request.path.substr(9)}}};
    if (!request.path.starts_with("/org/tiny/resolve/") && !request.path.starts_with("/small/")) return {401};
    if (!files.contains(file)) return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit}}};
    const std::string etag = '"' + compute_etag(file, files.at(file)) + '"';
    if (is_lfs_file(file)) {
      return {302,
              {{"Location", storage.url() + "/" + commit + "/" + file},
               {"X-Repo-Commit", commit},
               {"X-Linked-Etag", etag},
               {"X-Linked-Size", std::to_string(files.at(file).size())}}};
    }
    if (!request.path.starts_with("/small/")) return {307, {{"Location", "/small/" + commit + "/" + file}}};
    MockResponse response = handle_storage_request(request);
    response.headers.insert({{"ETag", "W/" + etag}, {"X-Repo-Commit", commit}});
    return response;
  }

  MockServer::Handler create_handler(MockResponse (MockHub::*method)(const MockRequest&) const,
                                     const Interceptor& interceptor) {
    return [this, method, &interceptor](const MockRequest& request) {
      MockResponse response = (this->*method)(request);
      if (interceptor) interceptor(request, response);
      return response;
    };
  }

  [[nodiscard]] std::filesystem::path get_repository_path() const { return home / "cache" / "models--org--tiny"; }
  [[nodiscard]] std::filesystem::path get_weights_blob_path() const {
    return get_repository_path() / "blobs" / compute_etag(kWeightsFile, files.at(kWeightsFile));
  }

  /// Writes the files to a repository's cache `directory`, without blobs. Returns the snapshot.
  [[nodiscard]] std::filesystem::path fill_cache(const std::filesystem::path& directory) const {
    write_bytes(directory / "refs" / "main", commit);
    for (const auto& [name, bytes] : files) write_bytes(directory / "snapshots" / commit / name, bytes);
    return directory / "snapshots" / commit;
  }

  /// Call between changing the mock and starting a process. It takes the servers' locks, which gives ThreadSanitizer
  /// a happens-before edge.
  void synchronize() const { static_cast<void>(request_count()); }
  [[nodiscard]] std::size_t request_count() const { return hub.requests().size() + storage.requests().size(); }

  void check_complete(const std::filesystem::path& snapshot) const {
    REQUIRE(list_directory(snapshot).size() == files.size());
    for (const auto& file : files) CHECK((read_bytes(snapshot / file.first) == file.second));
    CHECK(list_directory(snapshot / "../../blobs").size() == files.size());
  }

  MockFiles files;
  std::string commit = kCommit;
  Interceptor hub_interceptor;
  Interceptor storage_interceptor;
  TempDirectory home;
  MockServer storage{create_handler(&MockHub::handle_storage_request, storage_interceptor)};
  MockServer hub{create_handler(&MockHub::handle_hub_request, hub_interceptor)};
  ScopedEnvironmentVariable endpoint{"HF_ENDPOINT", hub.url()};
  ScopedEnvironmentVariable home_variable{"HF_HOME", home.path().string()};
  ScopedEnvironmentVariable cache{"HF_HUB_CACHE", (home / "cache").string()};
  ScopedEnvironmentVariable token{"HF_TOKEN", "made-up"};
  std::list<ScopedEnvironmentVariable> unset_variables;
  ScopedEnvironmentVariable no_proxy{"no_proxy", "*"};
};

}  // namespace gpt2::test
