#include "cli/program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "support/catch.hpp"

namespace gpt2::test {
namespace {

std::string format_command(const Arguments& arguments) {
  std::string text = "gpt2";
  for (const std::string& argument : arguments) text += " " + argument.substr(0, 80);
  return text;
}

/// Describes the first mismatch between `actual` and `expected`, or returns an empty string.
std::string find_mismatch(const Json& actual, const Json& expected, double absolute, double relative) {
  if (expected.is_object() && actual.is_structured()) {
    for (const auto& item : expected.items()) {
      const Json::json_pointer pointer("/" + item.key());
      if (!actual.contains(pointer)) return "/" + item.key() + " is missing";
      const std::string mismatch = find_mismatch(actual[pointer], item.value(), absolute, relative);
      if (!mismatch.empty()) return "/" + item.key() + mismatch;
    }
    return {};
  }
  if (expected.is_array() && actual.is_array() && actual.size() == expected.size()) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const std::string mismatch = find_mismatch(actual[i], expected[i], absolute, relative);
      if (!mismatch.empty()) return "/" + std::to_string(i) + mismatch;
    }
    return {};
  }
  if (expected.is_number_float() && actual.is_number()) {
    const double expected_value = expected;
    if (std::abs(actual.get<double>() - expected_value) <= absolute + relative * std::abs(expected_value)) return {};
  }
  return actual == expected ? "" : " is " + actual.dump().substr(0, 300) + ", not " + expected.dump().substr(0, 300);
}

}  // namespace

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Process::Process(Arguments argv, const std::filesystem::path& directory, int stdout_fd) {
  std::array<int, 2> pipe_fds{};
  REQUIRE(pipe2(pipe_fds.data(), O_CLOEXEC) == 0);
  stdin_fd_ = pipe_fds[1];
  write_bytes(capture_directory_ / "out", "");
  write_bytes(capture_directory_ / "err", "");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe_fds[0], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (capture_directory_ / "out").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (capture_directory_ / "err").c_str(), O_WRONLY, 0);
  if (stdout_fd >= 0) posix_spawn_file_actions_adddup2(&actions, stdout_fd, STDOUT_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());

  // Restore the default signal dispositions in the child.
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  std::vector<char*> pointers(argv.size() + 1);
  std::ranges::transform(argv, pointers.begin(), [](std::string& word) { return word.data(); });
  const int error = posix_spawnp(&pid_, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(pipe_fds[0]);
  REQUIRE(error == 0);
}

Process::~Process() {
  if (pid_ < 0) return;
  send_signal(SIGKILL);
  close(stdin_fd_);
  waitpid(pid_, nullptr, 0);
}

void Process::write_stdin(std::string_view bytes) const {
  const auto before = std::signal(SIGPIPE, SIG_IGN);
  while (!bytes.empty()) {
    const ssize_t written = write(stdin_fd_, bytes.data(), bytes.size());
    if (written < 0) break;
    bytes.remove_prefix(written);
  }
  std::signal(SIGPIPE, before);
}

void Process::send_signal(int number) const {
  if (pid_ > 0) kill(pid_, number);
}

bool Process::has_exited() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

ProcessResult Process::wait_for_exit() {
  close(stdin_fd_);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_bytes(capture_directory_ / "out"),
          read_bytes(capture_directory_ / "err")};
}

Process CliRunner::start(const Arguments& arguments, int stdout_fd) const {
  const ScopedEnvironmentVariable model("GPT2_MODEL", model_.string());
  return {Arguments{GPT2_BINARY} + arguments, directory.path(), stdout_fd};
}

ProcessResult CliRunner::run(const Arguments& arguments, std::string_view input) const {
  Process process = start(arguments);
  process.write_stdin(input);
  return process.wait_for_exit();
}

ProcessResult CliRunner::run_with_file_size_limit(const Arguments& arguments, std::size_t bytes) const {
  rlimit original_limit{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &original_limit) == 0);
  const rlimit reduced_limit{bytes, original_limit.rlim_max};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &reduced_limit) == 0);
  Process process = start(arguments);  // It inherits the limit.
  setrlimit(RLIMIT_FSIZE, &original_limit);
  return process.wait_for_exit();
}

std::map<std::string, std::string> CliRunner::read_all_files() const {
  std::map<std::string, std::string> items;
  for (const std::string& name : list_files()) items[name] = read_file(name);
  return items;
}

void CliRunner::wait_for_file(std::string_view suffix, std::uintmax_t size) const {
  const auto is_ready = [&](const std::string& name) {
    std::error_code error;
    return name.ends_with(suffix) && std::filesystem::file_size(directory / name, error) >= size && !error;
  };
  wait_until([&] { return std::ranges::any_of(list_files(), is_ready); }, "a file named " + std::string(suffix));
}

std::string CliRunner::get_stdout(const Arguments& arguments, std::string_view input) const {
  ProcessResult outcome = run(arguments, input);
  INFO(format_command(arguments) << "\n" << outcome.stderr_text);
  REQUIRE(outcome.status == 0);
  return std::move(outcome.stdout_text);
}

void CliRunner::run_checked(const Arguments& arguments, std::string_view input) const {
  static_cast<void>(get_stdout(arguments, input));
}

std::vector<Json> CliRunner::get_records(const Arguments& arguments, std::string_view input) const {
  return parse_json_lines(get_stdout(arguments + Arguments{"--json"}, input));
}

Json CliRunner::get_json(const Arguments& arguments, std::string_view input) const {
  const std::vector<Json> items = get_records(arguments, input);
  INFO(format_command(arguments));
  REQUIRE(items.size() == 1);
  return items[0];
}

void CliRunner::check_rejected(int status, const Arguments& arguments, std::string_view substring,
                               std::string_view input) const {
  const std::vector<std::string> before = list_files();
  const ProcessResult outcome = run(arguments, input);
  INFO(format_command(arguments) << "\n" << outcome.stderr_text << "should mention: " << substring);
  CHECK(outcome.status == status);
  CHECK(contains(outcome.stderr_text, substring));
  CHECK(split_lines(outcome.stderr_text).size() == 1);
  CHECK(outcome.stdout_text.empty());
  CHECK(list_files() == before);
}

std::string CliRunner::get_stderr(const Arguments& arguments, std::string_view input) const {
  ProcessResult outcome = run(arguments, input);
  INFO(format_command(arguments) << "\n" << outcome.stderr_text);
  CHECK(outcome.status == 0);
  return std::move(outcome.stderr_text);
}

std::vector<std::string> split_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<Json> parse_json_lines(const std::string& text) {
  std::vector<Json> records;
  for (const std::string& line : split_lines(text)) records.push_back(Json::parse(line));
  return records;
}

std::vector<float> flatten_numbers(const Json& values) {
  if (!values.is_array()) return {values.get<float>()};
  std::vector<float> items;
  for (const Json& item : values) std::ranges::copy(flatten_numbers(item), std::back_inserter(items));
  return items;
}

void check_json_subset(const Json& actual, const Json& expected, double absolute, double relative) {
  const std::string mismatch = find_mismatch(actual, expected, absolute, relative);
  INFO(mismatch);
  CHECK(mismatch.empty());
}

NpyArray parse_npy(const std::string& bytes) {
  REQUIRE(bytes.starts_with(std::string_view("\x93NUMPY\1\0", 8)));
  const std::size_t size = static_cast<unsigned char>(bytes.at(8)) + 256U * static_cast<unsigned char>(bytes.at(9));
  const std::string data = bytes.substr(10 + size);
  NpyArray array{bytes.substr(10, size), std::vector<float>(data.size() / sizeof(float))};
  REQUIRE(contains(array.header, "'<f4'"));
  REQUIRE(data.size() % sizeof(float) == 0);
  if (!data.empty()) std::memcpy(array.values.data(), data.data(), data.size());
  return array;
}

std::string serialize_npy(const std::string& shape, const std::vector<float>& values) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + ", }";
  header.resize(117, ' ');
  const std::string data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return std::string("\x93NUMPY\1\0\x76\0", 10) + header + "\n" + data;
}

}  // namespace gpt2::test
