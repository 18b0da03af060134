// User text in HTML reports.

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

std::size_t count_occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t offset = text.find(part); offset != std::string::npos; offset = text.find(part, offset + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE("markup in a prompt is escaped in every HTML report", "[cli]") {
  const std::string markup = "</script><!--<img src=x>";  // One token, so that no report can split it.
  const TinyModel model({.vocab_size = kTinyVocabSize + 1});
  write_bytes(model.directory / "tokenizer.json",
              create_tiny_tokenizer_json(true, R"(,{"id":269,"content":")" + markup + "\"}"));
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"score", "plain", "--html", "page.html"});
  const std::size_t script_count = count_occurrences(gpt2.read_file("page.html"), "</script");

  const std::string text = "a" + markup + "b";
  gpt2.run_checked({"scan", text, "-o", "atlas"});
  const std::vector<Arguments> commands = {{"activations", text},
                                           {"activations", text, "--site", "attn_pattern"},
                                           {"score", text},
                                           {"explain", text},
                                           {"neuron", "0.0", "--atlas", "atlas"},
                                           {"neuron", "--find", markup, "--atlas", "atlas"},
                                           {"patch", "--clean", text, "--corrupt", "abc", "--target", markup}};
  for (const Arguments& command : commands) {
    INFO(command[0]);
    gpt2.run_checked(command + Arguments{"--html", "page.html"});
    const std::string page = gpt2.read_file("page.html");
    CHECK(contains(page, "img src=x"));
    CHECK(!contains(page, "<img src=x"));
    CHECK(count_occurrences(page, "</script") == script_count);
  }
}

}  // namespace gpt2::test
