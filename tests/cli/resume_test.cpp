// Sharded, interrupted and resumed corpus runs.

#include <csignal>

#include "cli/corpus.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

}  // namespace

TEST_CASE("an invalid record leaves FILE.partial, and --resume reproduces the uninterrupted output", "[cli]") {
  const TinyModel model;
  for (const auto& [command, name] : kCorpusRuns) {
    INFO(command[0] << " -o " << name);
    const Arguments run = command + Arguments{"--jsonl", "-o", name};
    const CliRunner baseline(model.path());
    baseline.run_checked(run, corpus(0, 40));

    const CliRunner gpt2(model.path());
    gpt2.write_file(name, "older");
    const ProcessResult failed = gpt2.run(run, corpus(0, 25) + "{broken\n" + corpus(26, 40));
    CHECK(failed.status == 1);
    CHECK(contains(failed.stderr_text, "line 26"));
    CHECK(gpt2.read_file(name) == "older");
    CHECK(!gpt2.read_file(name + ".partial").empty());

    gpt2.run_checked(run + Arguments{"--resume"}, corpus(0, 40));
    CHECK(gpt2.list_files() == baseline.list_files());
    CHECK((gpt2.read_all_files() == baseline.read_all_files()));
  }
}

TEST_CASE("--resume reproduces the uninterrupted output after a signal", "[cli]") {
  const TinyModel model;
  for (const auto& [command, name] : kCorpusRuns) {
    const Arguments run = command + Arguments{"--jsonl", "-o", name};
    const CliRunner baseline(model.path());
    baseline.run_checked(run, corpus(0, 1200));
    for (const int signal : {SIGKILL, SIGINT}) {
      INFO(command[0] << " -o " << name << ", signal " << signal);
      const CliRunner gpt2(model.path());
      Process process = gpt2.start(run);
      process.write_stdin(corpus(0, 1100));  // The pipe stays open, so the run cannot end.
      gpt2.wait_for_file(name + ".partial", 1000);
      process.send_signal(signal);
      CHECK(process.wait_for_exit().status == 128 + signal);
      CHECK(!fs::exists(gpt2.directory / name));

      gpt2.run_checked(run + Arguments{"--resume"}, corpus(0, 1200));
      CHECK(gpt2.list_files() == baseline.list_files());
      CHECK((gpt2.read_all_files() == baseline.read_all_files()));
    }
  }
}

TEST_CASE("--resume starts over if the run was killed before it recorded any progress", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments run = {"score", "--jsonl"};
  gpt2.write_file("out.partial", "line\ttok");
  gpt2.write_file("out.partial.state", "");
  gpt2.run_checked(run + Arguments{"-o", "out", "--resume"}, corpus(0, 3));
  CHECK(gpt2.read_all_files() == std::map<std::string, std::string>{{"out", gpt2.get_stdout(run, corpus(0, 3))}});
}

TEST_CASE("--resume reuses the seed, and rejects another model, option or input", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments run = {"generate", "--jsonl", "--json", "-n", "6"};
  const Arguments resume = run + Arguments{"-o", "out", "--resume"};
  run_until_invalid_record(gpt2, run + Arguments{"-o", "out"}, 5);
  const std::string partial = gpt2.read_file("out.partial");

  const TinyModel other({.seed = 2});
  gpt2.check_rejected(1, resume + Arguments{"-m", other.path()}, "different model weights", corpus(0, 9));
  gpt2.check_rejected(1, resume + Arguments{"--top-k", "3"}, "the options were", corpus(0, 9));
  gpt2.check_rejected(1, resume + Arguments{"--ablate", "mlp.0", "-q"}, "different edits", corpus(0, 9));
  gpt2.check_rejected(1, resume, "of the input have changed", corpus(1, 9));
  gpt2.check_rejected(1, resume, "of the input have changed", corpus(0, 3));
  CHECK(gpt2.read_file("out.partial") == partial);

  gpt2.run_checked(resume + Arguments{"-t", "1"}, corpus(0, 9));
  const std::string seed = parse_json_lines(partial).at(0)["seed"].dump();
  CHECK(gpt2.read_file("out") == gpt2.get_stdout(run + Arguments{"--seed", seed}, corpus(0, 9)));
}

TEST_CASE("--resume rejects an input whose table has other columns than the saved one", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments run = {"score", "-f", "in.jsonl", "--choices", "endings", "-o", "out.tsv"};
  const std::string first_record = R"({"endings": ["a cat", "a dog"], "item": 1})"
                                   "\n";
  gpt2.write_file("in.jsonl", first_record + "{broken\n");
  REQUIRE(gpt2.run(run).status == 1);
  const std::string partial = gpt2.read_file("out.tsv.partial");
  gpt2.write_file("in.jsonl", first_record + GENERATE(R"({"endings": ["a", "b", "c"], "item": 2})",
                                                      R"({"endings": ["a", "b"], "note": 2})"));
  gpt2.check_rejected(1, run + Arguments{"--resume"}, "the table's columns");
  CHECK(gpt2.read_file("out.tsv.partial") == partial);
}

TEST_CASE("--resume rejects any change to the finished records that would change the output", "[cli]") {
  const TinyModel model;
  const auto [options, original, changed] = GENERATE(table<Arguments, std::string, std::string>(
      {{Arguments{"--table"}, "text,a,b\nHello,1,2\n", "text,b,a\nHello,2,1\n"},
       {Arguments{"--table", "--choices", "x,y", "--answer", "z"}, "x,y,z\nHello,the,0\n", "x,y,z\nHello,the,1\n"},
       {Arguments{"--table", "--ablate", "mlp.0", "--at-field", "at"}, "text,at\nHello the a,0\n",
        "text,at\nHello the a,1\n"},
       {Arguments{"--jsonl"}, "{\"text\": \"Hello\", \"a\": 1.0}\n", "{\"text\": \"Hello\", \"a\": 1.00}\n"}}));
  for (const char* name : {"out.csv", "out.jsonl"}) {
    INFO(Json(options) << " -o " << name);
    const CliRunner gpt2(model.path());
    const Arguments run = Arguments{"score", "-q", "-o", name} + options;
    REQUIRE(gpt2.run(run, original + "{1,2,3,4,5,6\n").status == 1);
    gpt2.check_rejected(1, run + Arguments{"--resume"}, "cannot resume", changed);
    check_resumes(gpt2, Arguments{"score", "-o", name} + options, 1, original);
  }
}

TEST_CASE("--resume rejects a changed generation_config.json", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments run = {"generate", "--jsonl", "-n", "3", "-o", "out.jsonl"};
  run_until_invalid_record(gpt2, run, 2);
  write_bytes(model.path() / "generation_config.json", R"({"suppress_tokens": [97]})");
  gpt2.check_rejected(1, run + Arguments{"--resume"}, "generation_config.json", corpus(0, 4));
}

TEST_CASE("the union of all shards equals an unsharded run", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const Arguments& command : {Arguments{"tokenize"}, {"score"}, {"activations"}, {"generate", "--seed", "7"}}) {
    std::vector<Json> merged;
    for (const char* shard : {"1/3", "2/3", "3/3"}) {
      const auto records = gpt2.get_records(command + Arguments{"--jsonl", "--shard", shard}, corpus(0, 11));
      CHECK(records.size() >= 3);
      merged.insert(merged.end(), records.begin(), records.end());
    }
    std::ranges::sort(merged, {}, [](const Json& record) { return record["line"].get<int>(); });
    CHECK((merged == gpt2.get_records(command + Arguments{"--jsonl"}, corpus(0, 11))));
  }
}

TEST_CASE("--resume reproduces the uninterrupted output after a full disk", "[cli]") {
  const TinyModel model;
  for (const auto& [command, name] : kCorpusRuns) {
    INFO(command[0] << " -o " << name);
    const CliRunner baseline(model.path());
    const CliRunner gpt2(model.path());
    const Arguments run = command + Arguments{"--jsonl", "-f", "in", "-o", name};
    gpt2.write_file("in", corpus(0, 1) + "{broken\n");  // Guarantees a saved state before the disk fills.
    REQUIRE(gpt2.run(run).status == 1);
    for (const CliRunner* program : {&baseline, &gpt2}) program->write_file("in", corpus(0, 300));
    baseline.run_checked(run);
    const ProcessResult failed = gpt2.run_with_file_size_limit(run + Arguments{"--resume"}, 3000);
    CHECK(failed.status == 1);
    CHECK(contains(failed.stderr_text, "add --resume"));
    CHECK(!fs::exists(gpt2.directory / name));
    gpt2.run_checked(run + Arguments{"--resume"});
    CHECK((gpt2.read_all_files() == baseline.read_all_files()));
  }
}

}  // namespace gpt2::test
