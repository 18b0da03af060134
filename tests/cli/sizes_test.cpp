// Dumps and HTML reports that exceed the disk space or the memory.

#include <sys/resource.h>

#include <fstream>

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

/// Each token has a mebibyte of activations.
const TinyOptions kWideModel = {
    .layer_count = 16, .head_count = 1, .hidden_size = 2, .intermediate_size = 16'384, .context_length = 8};
/// Prevents a dump from filling the real disk.
constexpr std::size_t kFileSizeLimit = 100'000;

/// Waits for the process to exit, and returns its peak RSS in bytes.
std::size_t measure_peak_memory(const Process& process) {
  std::size_t kilobytes = 0;
  const auto poll_status = [&] {
    std::ifstream status("/proc/" + std::to_string(process.pid()) + "/status");
    for (std::string word; status >> word;) {
      if (word == "VmHWM:") status >> kilobytes;
    }
    return process.has_exited();
  };
  wait_until(poll_status, "the end of the run");
  return kilobytes * 1024;
}

}  // namespace

TEST_CASE("a large dump reports its size first", "[cli]") {
  const TinyModel model(kWideModel);
  const CliRunner gpt2(model.path());
  for (const char* name : {"x.npy", "x.json"}) {
    const ProcessResult outcome =
        gpt2.run_with_file_size_limit({"activations", std::string(110, 'x'), "-o", name}, kFileSizeLimit);
    INFO(outcome.stderr_text);
    CHECK(contains(split_lines(outcome.stderr_text).at(0), "MB"));
  }
  CHECK(!contains(gpt2.get_stderr({"activations", std::string(110, 'x'), "--neurons", "0", "-o", "x.npy"}), "MB"));
}

TEST_CASE("a dump that exceeds the free disk space is rejected before it starts", "[cli]") {
  const TinyModel model(kWideModel);
  const CliRunner gpt2(model.path());
  const std::size_t token_count = 2 * (std::filesystem::space(gpt2.directory.path()).available >> 20);
  if (token_count > 10'000'000) {
    GPT2_SKIP("the free disk space is too large to exceed");
    return;
  }
  gpt2.write_file("in", repeat_text("x ", token_count / 2));
  for (const char* name : {"x.npy", "x.json"}) {
    const ProcessResult outcome =
        gpt2.run_with_file_size_limit({"activations", "-f", "in", "--raw", "-o", name}, kFileSizeLimit);
    INFO(outcome.stderr_text);
    CHECK(outcome.status == 1);
    CHECK((contains(outcome.stderr_text, "free") || contains(outcome.stderr_text, "space")));
    CHECK(!contains(outcome.stderr_text, "File too large"));
    CHECK(gpt2.list_files() == Arguments{"in"});
  }
}

TEST_CASE("an HTML report does not keep all activations in memory", "[cli]") {
  if (kIsSanitized) {
    GPT2_SKIP("sanitizers change memory use");
    return;
  }
  const TinyModel model({.head_count = 1, .hidden_size = 2, .intermediate_size = 2048});
  const CliRunner gpt2(model.path());
  gpt2.write_file("in", repeat_text("My dog. ", 4'000));  // 524 MB of values
  Process process = gpt2.start({"activations", "-f", "in", "--html", "page.html", "-t", "2"});
  CHECK(measure_peak_memory(process) < 250'000'000);
  CHECK(process.wait_for_exit().status == 0);
  CHECK(gpt2.read_file("page.html").size() > 1'000'000);
}

TEST_CASE("an out-of-memory error in an HTML report does not mention beams", "[cli]") {
  if (kIsSanitized) {
    GPT2_SKIP("sanitizers change memory use");
    return;
  }
  const TinyModel model;
  const CliRunner gpt2(model.path());
  Process process = gpt2.start({"activations", "--html", "page.html"});
  process.write_stdin(repeat_text("My dog. ", 20'000));  // Exceeds the pipe buffer, so the program has started reading.
  const rlimit zero_limit{0, 0};
  REQUIRE(prlimit(process.pid(), RLIMIT_AS, &zero_limit, nullptr) == 0);
  process.write_stdin(repeat_text("My dog. ", 500'000));
  const ProcessResult outcome = process.wait_for_exit();
  INFO(outcome.stderr_text);
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.stderr_text, "memory"));
  CHECK(!contains(outcome.stderr_text, "beam"));
  CHECK(gpt2.list_files().empty());
}

}  // namespace gpt2::test
