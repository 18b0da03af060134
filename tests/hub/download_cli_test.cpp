// Interrupted, concurrent and failing downloads through the CLI.

#include <array>
#include <csignal>
#include <future>

#include "cli/program.hpp"
#include "hub/local_model.hpp"
#include "support/mock_hub.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

/// Checks that the incomplete snapshot is rejected offline, and that the next run completes it.
void check_recovers(const MockHub& mock, const CliRunner& gpt2) {
  gpt2.check_rejected(1, kScore + Arguments{"--offline"}, "not in the cache");
  CHECK(gpt2.get_stdout(kScore) == score_local_model());
  mock.check_complete(mock.get_repository_path() / "snapshots" / kCommit);
}

CliRunner create_client(const MockHub& mock) {
  mock.synchronize();
  return CliRunner("org/tiny");
}

}  // namespace

TEST_CASE("a killed download is resumed by the next run", "[cli]") {
  const int signal = GENERATE(SIGINT, SIGKILL, SIGPIPE);
  MockHub mock;
  std::promise<void> second_request_received;
  std::promise<void> killed;
  int requests = 0;
  mock.storage_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    if (++requests == 1) response.truncate_after = 1000;
    if (requests != 2) return;
    second_request_received.set_value();
    killed.get_future().wait_for(std::chrono::minutes(1));
  };
  const CliRunner gpt2 = create_client(mock);
  Process process = gpt2.start(kScore);
  REQUIRE(second_request_received.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  process.send_signal(signal);
  killed.set_value();
  CHECK(process.wait_for_exit().status == 128 + signal);
  check_recovers(mock, gpt2);
  CHECK(mock.storage.requests().back().get_header("range") == "bytes=1000-");
}

TEST_CASE("a download that fills the disk reports it, and is resumed by the next run", "[cli]") {
  const MockHub mock;
  const CliRunner gpt2 = create_client(mock);
  const ProcessResult outcome = gpt2.run_with_file_size_limit(kScore, 5000);
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.stderr_text, "cannot write"));
  CHECK(contains(outcome.stderr_text, "HF_HOME"));
  check_recovers(mock, gpt2);
  CHECK(mock.storage.requests().back().get_header("range") == "bytes=5000-");
}

TEST_CASE("concurrent processes share one download", "[cli]") {
  const MockHub mock;
  const CliRunner gpt2 = create_client(mock);
  std::array processes = {gpt2.start(kScore), gpt2.start(kScore), gpt2.start(kScore)};
  for (Process& process : processes) CHECK(process.wait_for_exit().stdout_text == score_local_model());
  CHECK(mock.storage.requests().size() == 1);
}

TEST_CASE("an unwritable cache is reported, and a cache hit writes nothing", "[cli]") {
  const MockHub mock;
  const CliRunner gpt2 = create_client(mock);
  {
    // Permissions do not apply to root, so the cache path goes through a regular file.
    write_bytes(mock.home / "file", "");
    const ScopedEnvironmentVariable blocked("HF_HUB_CACHE", (mock.home / "file" / "cache").string());
    gpt2.check_rejected(1, kScore, "set HF_HOME");
  }
  gpt2.run_checked({"download"});
  const auto get_mtimes = [&] {
    std::map<fs::path, fs::file_time_type::rep> mtimes;
    for (const auto& entry : fs::recursive_directory_iterator(mock.home.path())) {
      mtimes[entry.path()] = entry.last_write_time().time_since_epoch().count();
    }
    return mtimes;
  };
  const auto before = get_mtimes();
  CHECK(gpt2.get_stdout(kScore) == score_local_model());
  CHECK((get_mtimes() == before));
}

}  // namespace gpt2::test
