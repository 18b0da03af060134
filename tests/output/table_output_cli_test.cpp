// Tables and text reports, as a file, a pipe and a terminal receive them.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "io/file.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"
#include "util/utf8.hpp"

namespace gpt2::test {
namespace {

struct CliFixture {
  /// Returns the command's stdout on a pseudoterminal with `width` columns, without color codes.
  [[nodiscard]] std::string run_on_terminal(const Arguments& arguments, unsigned short width = 80) const {
    const File master("/dev/ptmx", O_RDWR | O_NOCTTY);
    REQUIRE((grantpt(master.descriptor()) == 0 && unlockpt(master.descriptor()) == 0));
    File terminal(ptsname(master.descriptor()), O_RDWR | O_NOCTTY);
    const winsize window{24, width, 0, 0};
    REQUIRE(ioctl(terminal.descriptor(), TIOCSWINSZ, &window) == 0);
    Process process = gpt2.start(arguments, terminal.descriptor());
    terminal = File();
    std::string text;
    std::array<char, 4096> buffer{};
    for (ssize_t count = 0; (count = read(master.descriptor(), buffer.data(), buffer.size())) > 0;)
      text.append(buffer.data(), count);
    REQUIRE(process.wait_for_exit().status == 0);
    std::erase(text, '\r');
    for (const char* code : {"\x1b[38;", "\x1b[0m"}) {
      for (std::size_t start = 0; (start = text.find(code, start)) != std::string::npos;)
        text.erase(start, text.find('m', start) + 1 - start);
    }
    return text;
  }

  TinyModel model;
  CliRunner gpt2{model.path()};
};

const Arguments kPromptPair = {"--clean", "ab", "--corrupt", "cb", "--target", "x"};

}  // namespace

TEST_CASE_METHOD(CliFixture, "CSV output keeps passthrough numbers, dashes and CRLF", "[cli]") {
  gpt2.write_file("in.csv", "text,rt,note,pct,formula,lines\r\nfine,\"-1,5\",-,-5%,=1+1,\"a\r\nb\"\r\n");
  gpt2.run_checked({"score", "-f", "in.csv", "-o", "out.csv"});
  const Arguments row = parse_table(gpt2.read_file("out.csv"), ',').at(1);
  CHECK(Arguments(row.end() - 5, row.end()) == Arguments{"-1,5", "-", "-5%", "'=1+1", "a\r\nb"});
}

TEST_CASE_METHOD(CliFixture, "neuron names have a prefix in CSV and TSV, and none in JSON or on a terminal", "[cli]") {
  gpt2.run_checked({"scan", "My dog barks at my cow", "-o", "atlas.jsonl"});
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {Arguments{"attribute"} + kPromptPair, "name"},
      {{"neuron", "1.10"}, "overlaps"},
      {{"neuron", "--promotes", "x"}, "neuron"},
      {{"neuron", "--find", "o", "--atlas", "atlas.jsonl"}, "neuron"},
      {{"explain", "My dog"}, "strongest neurons"}};
  for (const auto& [command, column_name] : cases) {
    INFO(command[0] << ' ' << command[1]);
    for (const auto& [path, delimiter] : {std::pair("out.csv", ','), {"out.tsv", '\t'}}) {
      gpt2.run_checked(command + Arguments{"-o", path});
      Arguments names = get_column(parse_table(gpt2.read_file(path), delimiter), column_name);
      std::erase(names, "");
      REQUIRE(!names.empty());
      for (const std::string& name : names) CHECK((name.starts_with("neuron.0.") || name.starts_with("neuron.1.")));
    }
    CHECK(!contains(gpt2.get_stdout(command + Arguments{"--json"}), "neuron."));
    CHECK(!contains(run_on_terminal(command), "neuron."));
  }
  CHECK(get_column(parse_table(gpt2.get_stdout({"neuron", "--promotes", "x"}), '\t'), "neuron").at(0) ==
        "neuron." + gpt2.get_json({"neuron", "--promotes", "x"})["neurons"][0]["name"].get<std::string>());
}

TEST_CASE_METHOD(CliFixture, "selected activations are written as a table", "[cli]") {
  const Arguments command = {"activations", "My dog", "--layers", "1", "--neurons", "3,7"};
  gpt2.run_checked(command + Arguments{"-o", "out.tsv"});
  const auto rows = parse_table(gpt2.read_file("out.tsv"), '\t');
  REQUIRE(rows.at(0) == Arguments{"line", "position", "id", "token", "layer", "3", "7"});
  std::vector<float> values;
  for (const Arguments& row : std::span(rows).subspan(1))
    values.insert(values.end(), {std::stof(row[5]), std::stof(row[6])});
  CHECK(values == flatten_numbers(gpt2.get_json(command)["values"]));
}

TEST_CASE_METHOD(CliFixture, "a table rejects documents that it has no columns for", "[cli]") {
  const auto later_field = gpt2.run({"score", "--jsonl"}, "{\"text\":\"ab\"}\n{\"text\":\"cd\",\"id\":7}\n");
  CHECK(later_field.status == 1);
  CHECK(contains(later_field.stderr_text, "line 2 has the field 'id'"));
  const auto patterns = gpt2.run({"activations", "--lines", "--site", "attn_pattern", "-o", "out.tsv"}, "ab\nabc\n");
  CHECK(patterns.status == 1);
  CHECK(contains(patterns.stderr_text, "columns differ"));
}

TEST_CASE_METHOD(CliFixture, "a context shift and the BOS of word scores are reported on stderr", "[cli]") {
  for (const char* path : {"out.json", "out.npy", "out.tsv"}) {
    const Arguments dump = {"activations", "My dog", "--ignore-eos", "--neurons", "0", "-o", path, "--generate"};
    CHECK(contains(gpt2.get_stderr(dump + Arguments{"70"}), "context shift"));
    CHECK(!contains(gpt2.get_stderr(dump + Arguments{"3"}), "context shift"));
  }
  CHECK(contains(gpt2.get_stderr({"generate", "My dog", "-n", "70", "--ignore-eos"}), "context shift"));
  CHECK(contains(gpt2.get_stderr({"score", "My dog", "--by", "word"}), "after a BOS token"));
  CHECK(!contains(gpt2.get_stderr({"score", "My dog", "--by", "word", "--no-bos"}), "BOS"));
}

TEST_CASE_METHOD(CliFixture, "contrast escapes control characters in file names", "[cli]") {
  gpt2.write_file("a\x1b[31m\n.txt", "My dog\nMy cow\n");
  gpt2.write_file("b.txt", "Your cat\nYour hen\n");
  const std::string text = run_on_terminal({"contrast", "a\x1b[31m\n.txt", "b.txt"});
  CHECK(contains(text, "a\\x1b[31m\\n.txt"));
  CHECK(!contains(text, "\x1b"));
}

TEST_CASE_METHOD(CliFixture, "reports fit the terminal's width", "[cli]") {
  for (const Arguments& command : {Arguments{"attribute", "--top", "2"} + kPromptPair,
                                   Arguments{"patch"} + kPromptPair,
                                   {"explain", "My dog"},
                                   {"neuron", "1.5"},
                                   {"params"},
                                   {"score", "My dog", "--by", "word"}}) {
    const std::string text = run_on_terminal(command, 44);
    INFO(text);
    for (const std::string& line : split_lines(text)) CHECK(get_display_width(line) <= 44);
  }
}

}  // namespace gpt2::test
