// Runs the commands in docs/tour.md on a terminal, and checks every line and figure that the page quotes.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <regex>
#include <set>
#include <sstream>

#include "cli/program.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

const std::filesystem::path kDocsDirectory = std::filesystem::path(GPT2_TESTS_DIR) / ".." / "docs";
const std::regex kDecimalPattern(R"([0-9]+\.[0-9]+)");

struct Step {
  std::string command;
  std::vector<std::string> expected_output;
};

/// Runs a shell command on a pseudoterminal and returns its stdout.
std::string run_on_terminal(const std::string& command, const std::filesystem::path& directory) {
  const int read_fd = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((read_fd >= 0 && grantpt(read_fd) == 0 && unlockpt(read_fd) == 0));
  const int write_fd = open(ptsname(read_fd), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  REQUIRE(write_fd >= 0);
  Process shell({"/bin/sh", "-c", R"(program=$1; gpt2() { "$program" "$@"; }; )" + command, "sh", GPT2_BINARY},
                directory, write_fd);
  close(write_fd);
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(read_fd, buffer.data(), buffer.size())) > 0;) text.append(buffer.data(), size);
  const ProcessResult outcome = shell.wait_for_exit();
  close(read_fd);
  INFO(outcome.stderr_text);
  REQUIRE(outcome.status == 0);
  return text;
}

/// Whether `line` starts with the words of `expected_output`. A decimal may differ by one unit in its last digit.
bool starts_with_words(const std::string& line, const std::string& expected_output) {
  static const std::regex decimal_pattern(R"(([-+]?[0-9]\.([0-9]+))[.%]?)");
  std::istringstream actual_words(line);
  std::istringstream expected_words(expected_output);
  for (std::string actual, expected; expected_words >> expected;) {
    if (!(actual_words >> actual)) return false;
    if (actual == expected) continue;
    std::smatch match;
    if (!std::regex_match(actual, decimal_pattern) || !std::regex_match(expected, match, decimal_pattern)) return false;
    if (std::abs(std::stod(actual) - std::stod(expected)) > 1.5 * std::pow(10.0, -match.length(2))) return false;
  }
  return true;
}

std::set<std::string> find_decimals(const std::string& text) {
  return {std::sregex_token_iterator(text.begin(), text.end(), kDecimalPattern), std::sregex_token_iterator()};
}

}  // namespace

TEST_CASE("the tour's commands print the documented output", "[cli][real][tour]") {
  const auto model = find_real_model();
  if (!model) return;
  std::vector<Step> steps;
  std::string prose;
  std::string code_blocks;
  for (const std::string& line : split_lines(read_bytes(kDocsDirectory / "tour.md"))) {
    if (line.starts_with("    $ ")) {
      steps.push_back({line.substr(6), {}});
    } else if (line.starts_with("    ")) {
      REQUIRE(!steps.empty());
      steps.back().expected_output.push_back(line);
    }
    (line.starts_with("    ") ? code_blocks : prose) += line + '\n';
  }
  REQUIRE(steps.size() >= 10);

  const TempDirectory directory;
  std::filesystem::copy(kDocsDirectory / "tour", directory.path());
  const ScopedEnvironmentVariable model_variable("GPT2_MODEL", model->string());
  const ScopedEnvironmentVariable no_color("NO_COLOR", "1");
  for (const Step& step : steps) {
    const std::string out = run_on_terminal(step.command, directory.path());
    const std::vector<std::string> lines = split_lines(out);
    auto next = lines.begin();
    for (const std::string& expected_output : step.expected_output) {
      INFO("$ " << step.command << "\n" << out << "The tour shows:\n" << expected_output);
      const auto found = std::find_if(
          next, lines.end(), [&](const std::string& line) { return starts_with_words(line, expected_output); });
      CHECK(found != lines.end());
      if (found != lines.end()) next = found + 1;
    }
  }

  const std::set<std::string> output_decimals = find_decimals(code_blocks);
  for (const std::string& decimal : find_decimals(prose)) {
    INFO("The text quotes " << decimal << ", which no command prints");
    CHECK(output_decimals.contains(decimal));
  }
}

}  // namespace gpt2::test
