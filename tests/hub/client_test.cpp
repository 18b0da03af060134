// Authentication, retries, timeouts, cancellation and cache recovery, compared with huggingface_hub's behavior.

#include <fcntl.h>
#include <sys/stat.h>

#include <future>

#include "gpt2/hub.hpp"
#include "io/file.hpp"
#include "support/mock_hub.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

struct Interrupt {};

/// Returns options that append each notice to `log`.
HubOptions log_notices(std::string& log) {
  return {.on_notice = [&log](const std::string& message) { log += message + '\n'; }};
}

/// Returns options whose check_interrupt throws once a notice contains `trigger`.
HubOptions interrupt_after_notice(std::string& log, const char* trigger) {
  HubOptions options = log_notices(log);
  options.check_interrupt = [&log, trigger] {
    if (contains(log, trigger)) throw Interrupt();
  };
  return options;
}

fs::path get_weights_lock_path(const MockHub& mock) {
  return mock.home / "cache/.locks/models--org--tiny" / mock.get_weights_blob_path().filename().concat(".lock");
}

}  // namespace

TEST_CASE("an expired token is dropped for a public repository and reported for a private one", "[hub]") {
  MockHub mock;
  mock.hub_interceptor = [](const MockRequest& request, MockResponse& response) {
    if (request.headers.contains("authorization")) response = {401, {{"X-Error-Message", "Token \x1b[1mexpired"}}};
  };
  CHECK_FAILS(find_model("org/private"), "(HTTP 401: Token [1mexpired); check the name, or replace the token");
  REQUIRE(mock.hub.requests().size() == 2);

  std::string log;
  mock.check_complete(find_model("org/tiny", log_notices(log)));
  CHECK(log == "the Hub rejected the access token (HTTP 401: Token [1mexpired); continuing without it\n");
  const auto has_token = [](const MockRequest& request) { return request.headers.contains("authorization"); };
  CHECK(std::ranges::count_if(mock.hub.requests(), has_token) == 2);
}

TEST_CASE("errors include X-Error-Message", "[hub]") {
  MockHub mock;
  MockHub::Interceptor& interceptor = GENERATE(false, true) ? mock.hub_interceptor : mock.storage_interceptor;
  const int status = GENERATE(400, 403);
  interceptor = [status](const MockRequest& /*request*/, MockResponse& response) {
    response = {status, {{"X-Error-Message", "Blocked by policy"}}};
  };
  CHECK_FAILS(find_model("org/tiny"), "HTTP " + std::to_string(status) + ": Blocked by policy");
}

TEST_CASE("a cached ref is resolved again only if its snapshot cannot be completed", "[hub]") {
  MockHub mock;
  const std::string old_commit(40, 'a');
  const fs::path ref = mock.get_repository_path() / "refs" / "main";
  write_bytes(ref, old_commit);
  write_bytes(mock.get_repository_path() / "snapshots" / old_commit / "config.json", mock.files.at("config.json"));
  const auto [unavailable, error_code] = GENERATE(table<std::string, std::string>({{"/", "RevisionNotFound"},
                                                                                   {"/", ""},
                                                                                   {kWeightsFile, "EntryNotFound"},
                                                                                   {"tokenizer.json", "EntryNotFound"},
                                                                                   {"nothing", ""}}));
  mock.hub_interceptor = [&, part = unavailable, code = error_code](const MockRequest& request,
                                                                    MockResponse& response) {
    if (contains(request.path, old_commit) && contains(request.path, part)) response = {404, {{"X-Error-Code", code}}};
  };
  const std::string expected = unavailable == "nothing" ? old_commit : kCommit;
  CHECK(find_model("org/tiny").filename() == expected);
  CHECK(read_bytes(ref) == expected);
  CHECK(fs::exists(find_model("org/tiny", {.offline = true}) / kWeightsFile));
}

TEST_CASE("a 404 without EntryNotFound is not recorded in .no_exist", "[hub]") {
  MockHub mock;
  mock.files["added_tokens.json"] = "{}";
  mock.hub_interceptor = [](const MockRequest& request, MockResponse& response) {
    if (get_file_name(request) == "added_tokens.json") response = {404};
  };
  find_model("org/tiny");
  CHECK_FALSE(fs::exists(mock.get_repository_path() / ".no_exist" / kCommit / "added_tokens.json"));
  mock.hub_interceptor = nullptr;
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("the retry count resets when new data arrives", "[hub]") {
  MockHub mock;
  int failure_count = 0;
  mock.storage_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    if (++failure_count <= 6) response.truncate_after = 100;
  };
  mock.check_complete(find_model("org/tiny"));
  CHECK(mock.storage.requests().back().get_header("range") == "bytes=600-");
}

TEST_CASE("resending the same bytes does not reset the retry count", "[hub]") {
  MockHub mock;
  mock.storage_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    response = {200, {}, mock.files.at(kWeightsFile), 100};
  };
  CHECK_FAILS(find_model("org/tiny"), "check the network");
  CHECK(mock.storage.requests().size() == 5);
}

TEST_CASE("a cross-host redirect may lack X-Linked-Etag", "[hub]") {
  MockHub mock;
  const bool is_etag_on_redirect = GENERATE(true, false);
  const std::string etag = mock.get_weights_blob_path().filename();
  mock.hub_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    response.headers.erase("X-Linked-Size");
    if (response.headers.erase("X-Linked-Etag") > 0 && is_etag_on_redirect) response.headers["ETag"] = etag;
  };
  mock.storage_interceptor = [&](const MockRequest& request, MockResponse& response) {
    if (!is_etag_on_redirect) response.headers["ETag"] = etag;
    if (request.get_header("range").empty()) response.truncate_after = 1000;
  };
  mock.check_complete(find_model("org/tiny"));
  CHECK(mock.storage.requests().back().get_header("range") == "bytes=1000-");
  for (const MockRequest& request : mock.storage.requests()) CHECK(request.get_header("authorization").empty());
}

TEST_CASE("lock files are group-writable regardless of the umask", "[hub]") {
  const MockHub mock;
  const mode_t previous_umask = umask(022);
  find_model("org/tiny");
  umask(previous_umask);
  CHECK(fs::status(get_weights_lock_path(mock)).permissions() == fs::perms{0664});
}

TEST_CASE("the timeout variables limit a stalled request", "[hub]") {
  MockHub mock;
  const bool is_download = GENERATE(false, true);
  const ScopedEnvironmentVariable etag_timeout("HF_HUB_ETAG_TIMEOUT", is_download ? "1500000000" : "1");
  const ScopedEnvironmentVariable download_timeout("HF_HUB_DOWNLOAD_TIMEOUT", is_download ? "1" : "1500000000");
  std::promise<void> released;
  const std::shared_future<void> release = released.get_future();
  (is_download ? mock.storage_interceptor : mock.hub_interceptor) = [release](const MockRequest& /*request*/,
                                                                              MockResponse& /*response*/) {
    release.wait_for(std::chrono::seconds(30));  // Less than the default timeout.
  };
  std::string log;
  CHECK_THROWS_AS(find_model("org/tiny", interrupt_after_notice(log, "Timeout")), Interrupt);
  released.set_value();
}

TEST_CASE("an invalid timeout variable is rejected", "[hub]") {
  const MockHub mock;
  const ScopedEnvironmentVariable timeout("HF_HUB_DOWNLOAD_TIMEOUT", GENERATE("soon", "-1", "1.5"));
  CHECK_FAILS(find_model("org/tiny"), "HF_HUB_DOWNLOAD_TIMEOUT must be a non-negative integer");
}

TEST_CASE("check_interrupt aborts every kind of wait", "[hub]") {
  MockHub mock;
  std::string log;
  SECTION("a rate limit") {
    mock.hub_interceptor = [](const MockRequest& /*request*/, MockResponse& response) {
      response = {429, {{"Retry-After", "500"}}};
    };
    CHECK_THROWS_AS(find_model("org/tiny", interrupt_after_notice(log, " in 500 s")), Interrupt);
    CHECK(mock.request_count() == 1);
  }
  SECTION("a lock") {
    write_bytes(get_weights_lock_path(mock), "");
    const File lock(get_weights_lock_path(mock), O_RDWR);
    REQUIRE(lock.lock(false));
    CHECK_THROWS_AS(find_model("org/tiny", interrupt_after_notice(log, "waiting for another process")), Interrupt);
  }
  SECTION("a stalled transfer") {
    const auto is_stalled = std::make_shared<std::atomic<bool>>(false);
    std::promise<void> released;
    mock.storage_interceptor = [is_stalled, release = released.get_future().share()](const MockRequest&,
                                                                                     MockResponse&) {
      *is_stalled = true;
      release.wait_for(std::chrono::seconds(30));
    };
    const auto check_interrupt = [&] {
      if (*is_stalled) throw Interrupt();
    };
    CHECK_THROWS_AS(find_model("org/tiny", {.check_interrupt = check_interrupt}), Interrupt);
    released.set_value();
    CHECK_FALSE(fs::exists(mock.get_weights_blob_path()));
  }
}

TEST_CASE("overlapping downloads succeed when the lock is ineffective", "[hub]") {
  MockHub mock;
  const ScopedEnvironmentVariable disable_symlinks("HF_HUB_DISABLE_SYMLINKS", GENERATE("0", "1"));
  const bool is_second_interrupted = GENERATE(false, true);
  mock.storage_interceptor = [](const MockRequest& request, MockResponse& response) {
    if (request.get_header("range").empty()) response.truncate_after = 1000;
  };
  // The second download runs during the first one's retry delay. Deleting the lock file lets both hold a lock.
  HubOptions first;
  first.on_notice = [&](const std::string& /*message*/) {
    fs::remove(get_weights_lock_path(mock));
    const auto on_progress = [&](const std::string& /*file*/, std::size_t /*received*/, std::size_t /*total*/) {
      if (is_second_interrupted) throw Error("interrupted");
    };
    CHECK(get_error_message([&] { find_model("org/tiny", {.on_progress = on_progress}); }).empty() !=
          is_second_interrupted);
  };
  const fs::path snapshot = find_model("org/tiny", first);
  for (const auto& [name, bytes] : mock.files) CHECK((read_bytes(snapshot / name) == bytes));
  CHECK(mock.storage.requests().size() == 3);
}

TEST_CASE("an existing relative file is a local path unless its name is a bare Hub id", "[hub]") {
  const MockHub mock;
  const fs::path previous_directory = fs::current_path();
  fs::current_path(mock.home.path());
  for (const char* name : {"pytorch_model.bin", "run/pytorch_model.bin", "run/weights"}) {
    write_bytes(mock.home / name, "pickle");
    CHECK_NOTHROW(find_model(name));
    CHECK_FAILS(find_model(name, {.revision = "v2"}), "revision 'v2' applies only to a Hub id");
  }
  write_bytes(mock.home / "gpt2", "executable");
  CHECK_FAILS(find_model("gpt2", {.offline = true}), "not in the cache");
  fs::current_path(previous_directory);
  CHECK(mock.request_count() == 0);
}

}  // namespace gpt2::test
