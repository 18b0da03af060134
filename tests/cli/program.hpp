#pragma once

// Runs the gpt2 executable as a subprocess.

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/temp_directory.hpp"
#include "support/wait.hpp"

namespace gpt2::test {

using Json = nlohmann::json;
using Arguments = std::vector<std::string>;

Arguments operator+(Arguments first, const Arguments& second);

/// Sanitizers slow the program and distort its memory use.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#elif defined(__has_feature)
// NOLINTNEXTLINE(misc-redundant-expression): without a sanitizer, both sides are 0.
constexpr bool kIsSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kIsSanitized = false;
#endif

struct ProcessResult {
  int status;  ///< The exit status, or 128 plus the signal that ended the process.
  std::string stdout_text;
  std::string stderr_text;
};

/// A subprocess whose stdin is a pipe. The destructor kills it.
class Process {
 public:
  /// `argv` starts with the executable. With `stdout_fd`, stdout goes to that descriptor and is not captured.
  Process(Arguments argv, const std::filesystem::path& directory, int stdout_fd = -1);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Writes to stdin, until the process closes it.
  void write_stdin(std::string_view bytes) const;
  void send_signal(int number) const;
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool has_exited() const;
  [[nodiscard]] std::string read_stdout() const { return read_bytes(capture_directory_ / "out"); }
  /// Closes stdin and waits for the process to exit.
  ProcessResult wait_for_exit();

 private:
  TempDirectory capture_directory_;
  int stdin_fd_ = -1;
  pid_t pid_ = -1;
};

/// Runs the CLI on one model, in an empty working directory.
class CliRunner {
 public:
  explicit CliRunner(std::filesystem::path model) : model_(std::move(model)) {}

  [[nodiscard]] Process start(const Arguments& arguments, int stdout_fd = -1) const;
  [[nodiscard]] ProcessResult run(const Arguments& arguments, std::string_view input = {}) const;
  /// Like `run`, with RLIMIT_FSIZE set to `bytes`.
  [[nodiscard]] ProcessResult run_with_file_size_limit(const Arguments& arguments, std::size_t bytes) const;

  // These require success.
  void run_checked(const Arguments& arguments, std::string_view input = {}) const;
  [[nodiscard]] std::string get_stdout(const Arguments& arguments, std::string_view input = {}) const;
  [[nodiscard]] std::vector<Json> get_records(const Arguments& arguments, std::string_view input = {}) const;
  [[nodiscard]] Json get_json(const Arguments& arguments, std::string_view input = {}) const;

  /// Checks for exit status `status`, one message that contains `substring`, no stdout and no new file.
  void check_rejected(int status, const Arguments& arguments, std::string_view substring,
                      std::string_view input = {}) const;
  /// Checks for success, and returns stderr.
  [[nodiscard]] std::string get_stderr(const Arguments& arguments, std::string_view input = {}) const;

  void write_file(const std::string& name, std::string_view bytes) const { write_bytes(directory / name, bytes); }
  [[nodiscard]] std::string read_file(const std::string& name) const { return read_bytes(directory / name); }
  [[nodiscard]] std::vector<std::string> list_files() const { return list_directory(directory.path()); }
  [[nodiscard]] std::map<std::string, std::string> read_all_files() const;
  /// Waits until a file whose name ends in `suffix` has at least `size` bytes.
  void wait_for_file(std::string_view suffix, std::uintmax_t size) const;

  TempDirectory directory;

 private:
  std::filesystem::path model_;
};

std::vector<std::string> split_lines(const std::string& text);
std::vector<Json> parse_json_lines(const std::string& text);
/// Returns the numbers of nested arrays, in order.
std::vector<float> flatten_numbers(const Json& values);

/// Checks that `actual` contains `expected`: floats within the tolerance, and other values exactly. An object with
/// indices as keys matches those items of an array.
void check_json_subset(const Json& actual, const Json& expected, double absolute = 0, double relative = 0);

struct NpyArray {
  std::string header;
  std::vector<float> values;
};
/// Parses a float32 .npy file independently of the library.
NpyArray parse_npy(const std::string& bytes);
std::string serialize_npy(const std::string& shape, const std::vector<float>& values);

}  // namespace gpt2::test
