// Runs that are interrupted, and output that cannot or must not be written.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <limits>

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

/// Long-running commands for the input file "in", each with its output file name.
const std::vector<std::pair<Arguments, std::string>> kLongRuns = {
    {{"generate", "Hello", "-n", "1000000", "--ignore-eos"}, "out"},
    {{"activations", "-f", "in"}, "out.json"},
    {{"activations", "-f", "in"}, "out.npy"},
    {{"scan", "-f", "in"}, "atlas"}};

/// Whether the process has a file in `directory` open for writing. The file may be unnamed (O_TMPFILE).
bool is_writing(const Process& process, const fs::path& directory) {
  std::error_code error;
  for (const fs::path& link : fs::directory_iterator("/proc/" + std::to_string(process.pid()) + "/fd", error)) {
    const bool is_writable =
        (fs::symlink_status(link, error).permissions() & fs::perms::owner_write) != fs::perms::none;
    if (is_writable && fs::read_symlink(link, error).parent_path() == fs::canonical(directory)) return true;
  }
  return false;
}

/// Runs a command with a pseudoterminal as stdout, checks for success, and returns the output.
std::string run_on_terminal(const CliRunner& gpt2, const Arguments& arguments) {
  const int read_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  REQUIRE((read_fd >= 0 && grantpt(read_fd) == 0 && unlockpt(read_fd) == 0));
  const int write_fd = open(ptsname(read_fd), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  REQUIRE(write_fd >= 0);
  Process process = gpt2.start(arguments, write_fd);
  close(write_fd);
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(read_fd, buffer.data(), buffer.size())) > 0;) text.append(buffer.data(), size);
  close(read_fd);
  CHECK(process.wait_for_exit().status == 0);
  return text;
}

}  // namespace

TEST_CASE("an interrupted run preserves the existing output and leaves no temporary file", "[cli]") {
  const TinyModel model;
  for (const auto& [command, name] : kLongRuns) {
    if (command[0] == "scan") continue;  // It keeps its work for --resume.
    for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
      INFO(command[0] << " -o " << name << ", signal " << signal);
      const CliRunner gpt2(model.path());
      gpt2.write_file("in", repeat_text("Hello the end. ", 20'000));
      gpt2.write_file(name, "previous");
      const auto before = gpt2.read_all_files();
      Process process = gpt2.start(command + Arguments{"-o", name});
      wait_until([&] { return is_writing(process, gpt2.directory.path()); }, "the output to be opened");
      process.send_signal(signal);
      CHECK(process.wait_for_exit().status == 128 + signal);
      CHECK((gpt2.read_all_files() == before));

      gpt2.run_checked({command[0], "Hello the", "-o", name});
      CHECK(gpt2.read_file(name) != "previous");
    }
  }
}

TEST_CASE("a write failure preserves the existing output and leaves no temporary file", "[cli]") {
  const TinyModel model;
  for (const auto& [command, name] : kLongRuns) {
    INFO(command[0] << " -o " << name);
    const CliRunner gpt2(model.path());
    gpt2.write_file("in", repeat_text("Hello the end. ", 20));
    gpt2.write_file(name, "previous");
    const auto before = gpt2.read_all_files();
    const ProcessResult outcome = gpt2.run_with_file_size_limit(command + Arguments{"-o", name}, 500);
    CHECK(outcome.status == 1);
    CHECK(contains(outcome.stderr_text, "cannot write"));
    CHECK((gpt2.read_all_files() == before));
  }
}

TEST_CASE("a model file that is truncated during a run is reported", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  Process process = gpt2.start({"score", "--lines", "-o", "out"});
  process.write_stdin("Hello the\n");
  gpt2.wait_for_file("out.partial", 1);
  fs::resize_file(model.directory / "model.safetensors", 0);
  process.write_stdin("Hello the\n");
  const ProcessResult outcome = process.wait_for_exit();
  CHECK(outcome.status == 1);
  // The fingerprint or the forward pass detects the truncation, whichever reads the file first.
  INFO(outcome.stderr_text);
  CHECK(contains(outcome.stderr_text, "model.safetensors"));
  CHECK(contains(outcome.stderr_text, "truncated"));
  CHECK(!fs::exists(gpt2.directory / "out"));
}

TEST_CASE("a closed pipe ends a run silently, and a full disk with an error", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const Arguments& command : {Arguments{"generate", "Hello"},
                                   {"activations", "Hello"},
                                   {"score", "Hello the"},
                                   {"scan", "Hello the"},
                                   {"params"}}) {
    INFO(command[0]);
    std::array<int, 2> pipe_fds{};
    REQUIRE(pipe2(pipe_fds.data(), O_CLOEXEC) == 0);
    close(pipe_fds[0]);
    const ProcessResult closed = gpt2.start(command, pipe_fds[1]).wait_for_exit();
    close(pipe_fds[1]);
    CHECK(closed.status == 128 + SIGPIPE);
    CHECK(closed.stderr_text.empty());

    const int full_device_fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
    REQUIRE(full_device_fd >= 0);
    const ProcessResult outcome = gpt2.start(command, full_device_fd).wait_for_exit();
    CHECK(outcome.status == 1);
    CHECK(contains(outcome.stderr_text, "No space left"));
    close(full_device_fd);
    gpt2.check_rejected(1, command + Arguments{"-o", "/dev/full"}, "No space left");
  }
}

TEST_CASE("-o follows a symlink, supports /dev/stdout, and never overwrites the input", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text = "Hello the\nend\n";
  gpt2.write_file("in.txt", text);
  fs::create_symlink("in.txt", gpt2.directory / "alias");
  fs::create_symlink("target", gpt2.directory / "link");
  for (const Arguments& score :
       {Arguments{"score", "-f", "in.txt", "--json"}, {"score", "-f", "in.txt", "--json", "--lines"}}) {
    const std::string expected = gpt2.get_stdout(score);
    CHECK(gpt2.get_stdout(score + Arguments{"-o", "/dev/stdout"}) == expected);

    gpt2.write_file("target", "previous");
    gpt2.run_checked(score + Arguments{"-o", "link"});
    CHECK(fs::is_symlink(gpt2.directory / "link"));
    CHECK(gpt2.read_file("target") == expected);

    for (const char* name : {"in.txt", "./alias"}) gpt2.check_rejected(2, score + Arguments{"-o", name}, "input");
    CHECK(gpt2.read_file("in.txt") == text);
  }
}

TEST_CASE("an output path that is also an input is rejected", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("steering.npy", serialize_npy("(21,)", std::vector<float>(21, 1)));
  gpt2.write_file("out.partial", "Hello\n");
  gpt2.write_file("x.npy.json", "Hello\n");
  gpt2.check_rejected(2, {"activations", "Hello", "--steer", "0=steering.npy", "-o", "steering.npy"}, "input");
  gpt2.check_rejected(2, {"tokenize", "--lines", "-f", "out.partial", "-o", "out"}, "input");
  gpt2.check_rejected(2, {"activations", "-f", "x.npy.json", "-o", "x.npy"}, "input");
  gpt2.check_rejected(2, {"params", "-o", model.directory / "config.json"}, "input");
  gpt2.check_rejected(2, {"params", "-m", model.directory / "model.safetensors", "-o", model.directory / "config.json"},
                      "input");
  gpt2.check_rejected(2, {"score", "Hello", "--html", "page", "-o", "./page"}, "same file");
}

TEST_CASE("text cannot send control sequences to a terminal", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const ScopedEnvironmentVariable no_color("NO_COLOR", "1");
  const std::string text = "a\x1B[2J\a\xC2\x9B";
  gpt2.run_checked({"scan", text, "-o", "atlas"});
  const std::vector<Arguments> commands = {{"generate", text, "--temperature", "9", "--top-k", "0", "--seed", "1"},
                                           {"generate", text, "-n", "2", "--samples", "2"},
                                           {"generate", text, "-n", "2", "--json"},
                                           {"detokenize", "27,7,194,155"},
                                           {"tokenize", text},
                                           {"score", text, "--by", "word"},
                                           {"activations", text},
                                           {"explain", text, "--target", "\x1B", "--top", "2"},
                                           {"neuron", "0.0", "--atlas", "atlas"},
                                           {"patch", "--clean", "a\x1B", "--corrupt", "ab", "--target", "\a"}};
  for (const Arguments& command : commands) {
    const std::string terminal_output = run_on_terminal(gpt2, command);
    INFO(command[0] << "\n" << terminal_output);
    CHECK(!terminal_output.empty());
    for (const char* control : {"\x1B", "\a", "\xC2\x9B"}) CHECK(!contains(terminal_output, control));
  }
}

TEST_CASE("non-finite weights give an error, never a result", "[cli]") {
  for (const float value : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    TinyModel model;
    model.weights.at("h.0.mlp.c_fc.weight").values[5] = value;
    model.save();
    const CliRunner gpt2(model.path());
    const std::vector<Arguments> commands = {
        {"generate", "Hello the"},
        {"generate", "Hello the", "--temperature", "0", "--no-draft"},
        {"generate", "Hello the", "--beams", "2", "-n", "4"},
        {"score", "Hello the"},
        {"activations", "Hello the"},
        {"scan", "Hello the"},
        {"neuron", "0.5"},
        {"explain", "Hello the"},
        {"patch", "--clean", "ab", "--corrupt", "cb", "--target", "x", "--versus", "y"}};
    for (const Arguments& command : commands) {
      for (const char* precision : {"fp32", "int8"}) {
        gpt2.check_rejected(1, command + Arguments{"--precision", precision, "-o", "out"}, "NaN");
      }
    }
  }
}

}  // namespace gpt2::test
