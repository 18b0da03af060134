// The environment variables of Hugging Face's tools, with huggingface_hub's semantics.

#include "gpt2/hub.hpp"
#include "support/mock_hub.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

/// Downloads the model, and checks every request's Authorization header.
void check_authorization(const MockHub& mock, const std::string& authorization) {
  mock.check_complete(find_model("org/tiny"));
  const std::vector<MockRequest> requests = mock.hub.requests();
  CHECK(requests.at(0).get_header("authorization") == authorization);
  CHECK(std::ranges::all_of(requests,
                            [&](const auto& request) { return request.get_header("authorization") == authorization; }));
}

void check_cache_location(const MockHub& mock, const std::string& root) {
  const fs::path snapshot = mock.fill_cache(mock.home / root / "models--org--tiny");
  CHECK(fs::equivalent(find_model("org/tiny", {.offline = true}), snapshot));
}

}  // namespace

TEST_CASE("either offline variable disables all requests", "[hub]") {
  const MockHub mock;
  const char* name = GENERATE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
  for (const char* true_value : {"1", "true", "ON", "Yes"}) {
    const ScopedEnvironmentVariable offline(name, true_value);
    CHECK_FAILS(find_model("org/tiny"), "not in the cache");
  }
  CHECK(mock.request_count() == 0);
  const ScopedEnvironmentVariable online(name, "0");
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("HF_HUB_DISABLE_IMPLICIT_TOKEN disables the token", "[hub]") {
  const MockHub mock;
  write_bytes(mock.home / "token", "stored");
  const ScopedEnvironmentVariable token("HF_TOKEN", GENERATE(std::string("made-up"), std::string()));
  const ScopedEnvironmentVariable disable_token("HF_HUB_DISABLE_IMPLICIT_TOKEN",
                                                GENERATE(std::string("1"), std::string("True")));
  check_authorization(mock, "");
}

TEST_CASE("token sources follow huggingface_hub's precedence", "[hub]") {
  const MockHub mock;
  const ScopedEnvironmentVariable enable_token("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0");
  write_bytes(mock.home / "token", "from-home\n");
  write_bytes(mock.home / "elsewhere", "from-path\n");
  const ScopedEnvironmentVariable base("BASE", mock.home.path().string());
  const auto [current, legacy, path, expected] = GENERATE(table<std::string, std::string, std::string, std::string>(
      {{"current", "older", "$BASE/elsewhere", "Bearer current"},
       {"", "older", "$BASE/elsewhere", "Bearer older"},
       {"", "", "$BASE/elsewhere", "Bearer from-path"},
       {"", "", "$BASE/absent", ""}}));
  const ScopedEnvironmentVariable first("HF_TOKEN", current);
  const ScopedEnvironmentVariable second("HUGGING_FACE_HUB_TOKEN", legacy);
  const ScopedEnvironmentVariable third("HF_TOKEN_PATH", path);
  check_authorization(mock, expected);
}

TEST_CASE("cache variables follow huggingface_hub's precedence", "[hub]") {
  const MockHub mock;
  const ScopedEnvironmentVariable home("HOME", mock.home.path().string());
  const ScopedEnvironmentVariable caches("XDG_CACHE_HOME", (mock.home / "caches").string());
  const ScopedEnvironmentVariable legacy("HUGGINGFACE_HUB_CACHE", (mock.home / "older").string());
  check_cache_location(mock, "cache");
  const ScopedEnvironmentVariable no_cache("HF_HUB_CACHE", std::nullopt);
  check_cache_location(mock, "older");
  const ScopedEnvironmentVariable no_legacy("HUGGINGFACE_HUB_CACHE", std::nullopt);
  check_cache_location(mock, "hub");
  const ScopedEnvironmentVariable no_home("HF_HOME", std::nullopt);
  check_cache_location(mock, "caches/huggingface/hub");
  const ScopedEnvironmentVariable no_caches("XDG_CACHE_HOME", std::nullopt);
  check_cache_location(mock, ".cache/huggingface/hub");
}

TEST_CASE("variables and a tilde in the cache's path are expanded", "[hub]") {
  const MockHub mock;
  const ScopedEnvironmentVariable home("HOME", (mock.home / "me").string());
  const ScopedEnvironmentVariable base("BASE", mock.home.path().string());
  const ScopedEnvironmentVariable unset("UNSET", std::nullopt);
  const ScopedEnvironmentVariable no_cache("HF_HUB_CACHE", std::nullopt);
  const auto [name, value, root] =
      GENERATE(table<std::string, std::string, std::string>({{"HF_HOME", "$BASE/a", "a/hub"},
                                                             {"HF_HOME", "${BASE}/b", "b/hub"},
                                                             {"HF_HOME", "$BASE/$UNSET", "$UNSET/hub"},
                                                             {"HF_HOME", "~", "me/hub"},
                                                             {"HF_HOME", "~/c", "me/c/hub"},
                                                             {"HF_HUB_CACHE", "$BASE/d", "d"},
                                                             {"HUGGINGFACE_HUB_CACHE", "~/e", "me/e"}}));
  INFO(name << "=" << value);
  const ScopedEnvironmentVariable variable(name, value);
  check_cache_location(mock, root);
}

TEST_CASE("with HF_HUB_DISABLE_SYMLINKS, a snapshot contains regular files", "[hub]") {
  const MockHub mock;
  const ScopedEnvironmentVariable disable_symlinks("HF_HUB_DISABLE_SYMLINKS", "1");
  const fs::path snapshot = find_model("org/tiny");
  for (const auto& [name, bytes] : mock.files) {
    CHECK(!fs::is_symlink(snapshot / name));
    CHECK((read_bytes(snapshot / name) == bytes));
  }
  const std::size_t requests = mock.request_count();
  CHECK(find_model("org/tiny") == snapshot);
  CHECK(mock.request_count() == requests);
}

}  // namespace gpt2::test
