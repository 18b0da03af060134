#include <csignal>

#include "cli/program.hpp"

namespace gpt2::test {
namespace {

const Arguments kTwoSites = {"activations", "--lines", "--site",  "mlp_norm,mlp_post",
                             "--top",       "9",       "--dtype", "float16"};

std::string make_lines(std::size_t count) {
  std::string text;
  for (std::size_t line = 0; line < count; ++line)
    text += std::to_string(line * line) + std::string(line % 90, 'y') + '\n';
  return text;
}

}  // namespace

TEST_CASE("each of several sites has the output of its own run", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments selection = GENERATE(Arguments{}, Arguments{"--top", "3", "--positions", "1-70"},
                                       Arguments{"--pool", "mean"}, Arguments{"--by", "word", "--top", "2"});
  const Arguments dump = Arguments{"activations", "--lines"} + selection;
  const std::string corpus = "Hello the\nHello the end\n" + std::string(700, 'x') + " y\nx\n";  // One spans two passes.
  const std::vector<std::string> sites = {"mlp_post", "final_norm", "q"};
  const Arguments all_sites = dump + Arguments{"--site", "mlp_post,final_norm,q"};
  const std::vector<std::string> lines = split_lines(gpt2.get_stdout(all_sites, corpus));
  gpt2.run_checked(all_sites + Arguments{"-o", "all.npy"}, corpus);
  REQUIRE(lines.size() == 4 * sites.size());
  for (std::size_t site = 0; site < sites.size(); ++site) {
    const Arguments one_site = dump + Arguments{"--site", sites[site]};
    const std::vector<std::string> expected = split_lines(gpt2.get_stdout(one_site, corpus));
    for (std::size_t line = 0; line < 4; ++line) CHECK((lines[line * sites.size() + site] == expected.at(line)));
    gpt2.run_checked(one_site + Arguments{"-o", "one.npy"}, corpus);
    for (const std::string& name : gpt2.list_files()) {
      if (name.starts_with("one."))
        CHECK((gpt2.read_file(name) == gpt2.read_file("all." + sites[site] + name.substr(3))));
    }
  }
}

TEST_CASE("an empty document has an empty attention pattern after another site", "[cli]") {
  const TinyModel model;
  const auto records =
      CliRunner(model.path()).get_records({"activations", "--jsonl", "--site", "q,attn_pattern"}, R"({"text": ""})");
  check_json_subset(records.at(1), {{"shape", {0, 2, 3, 0}}});
}

TEST_CASE("a dump of several sites leaves no finished file after a failure, and resumes to the same bytes", "[cli]") {
  const TinyModel model;
  const CliRunner expected(model.path());
  const CliRunner gpt2(model.path());
  const std::string corpus = make_lines(120);
  const Arguments dump = kTwoSites + Arguments{"-o", "x.npy"};
  expected.run_checked(dump, corpus);
  REQUIRE(expected.list_files().size() == 6);
  const auto count_finished_files = [&] {
    return std::ranges::count_if(gpt2.list_files(),
                                 [](const std::string& name) { return !contains(name, ".partial"); });
  };

  SECTION("a kill") {
    Process process = gpt2.start(dump);
    process.write_stdin(make_lines(50));
    gpt2.wait_for_file(".partial.state", 1);
    process.send_signal(SIGKILL);
    CHECK(process.wait_for_exit().status == 128 + SIGKILL);
    CHECK(count_finished_files() == 0);
  }
  SECTION("a full disk") {
    gpt2.write_file("corpus.partial.txt", corpus);
    CHECK(gpt2.run_with_file_size_limit(dump + Arguments{"-f", "corpus.partial.txt"}, 200'000).status == 1);
    std::filesystem::remove(gpt2.directory / "corpus.partial.txt");
    CHECK(count_finished_files() == 0);
  }
  SECTION("the last rename fails") {
    Process process = gpt2.start(dump);
    process.write_stdin(corpus);
    gpt2.wait_for_file(".partial.state", 1);
    std::filesystem::create_directory(gpt2.directory / "x.mlp_norm.npy");
    CHECK(process.wait_for_exit().status == 1);
    std::filesystem::remove(gpt2.directory / "x.mlp_norm.npy");
  }
  gpt2.run_checked(dump + Arguments{"--resume"}, corpus);
  CHECK((gpt2.read_all_files() == expected.read_all_files()));
}

TEST_CASE("sites, dtype and words reject what they cannot apply", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments dump = {"activations", "Hello the"};
  gpt2.check_rejected(2, dump + Arguments{"--site", "q,k,q"}, "the site q is listed twice");
  gpt2.check_rejected(2, dump + Arguments{"--site", "q,k", "-o", "x.tsv"}, "a table holds one site");
  gpt2.check_rejected(2, dump + Arguments{"--site", "q,k", "--html", "x.html"}, "shows the tokens of one site");
  gpt2.check_rejected(2, dump + Arguments{"--site", "q,mlp_out", "--heads", "1"}, "have heads");
  gpt2.check_rejected(2, dump + Arguments{"--site", "mlp_post,q", "--neurons", "1.3"}, "not a neuron at the site q");
  gpt2.check_rejected(2, dump + Arguments{"--dtype", "float16"}, "--dtype applies only to an array");
  gpt2.check_rejected(1, dump + Arguments{"--dtype", "float16", "--set", "neuron.1.2=65520", "-q", "-o", "x.npy"},
                      "65520 overflows float16");
  gpt2.check_rejected(2, dump + Arguments{"--by", "word", "--positions", "1"}, "neither positions nor generate");
  gpt2.check_rejected(2, dump + Arguments{"--by", "word", "--pool", "none"}, "must be mean, max or last");
  gpt2.check_rejected(1, {"activations", "<|endoftext|>", "--by", "word"}, "the text has no words");
  gpt2.write_file("x.k.npy.json", "{}");
  gpt2.check_rejected(2, {"activations", "-f", "x.k.npy.json", "--site", "q,k", "-o", "x.npy"}, "would be overwritten");
}

}  // namespace gpt2::test
