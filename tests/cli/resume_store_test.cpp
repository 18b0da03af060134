// No rerun, --resume or empty input destroys a finished or partial result.

#include <sys/xattr.h>

#include <csignal>
#include <thread>

#include "cli/corpus.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

bool has_file_with_contents(const CliRunner& gpt2, const std::string& bytes) {
  return std::ranges::any_of(gpt2.read_all_files(), [&](const auto& file) { return file.second == bytes; });
}

/// Runs a scan in short time slices, so that it saves a checkpoint before it ends on any machine. Leaves it stopped.
void throttle_until_checkpoint(const CliRunner& gpt2, const Process& process, const std::string& name) {
  const auto has_saved = [&] {
    return std::ranges::any_of(gpt2.read_all_files(), [&](const auto& file) {
      return file.first.starts_with(name + ".partial") && !file.second.empty();
    });
  };
  int slices_since_save = 0;  // A second slice lets a multi-file save finish.
  for (int slice = 1; slices_since_save < 2; ++slice) {
    REQUIRE(slice < 60);
    process.send_signal(SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds(slice * (kIsSanitized ? 50 : 5)));
    process.send_signal(SIGSTOP);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    REQUIRE(!process.has_exited());
    slices_since_save += has_saved() ? 1 : 0;
  }
}

}  // namespace

TEST_CASE("restarting keeps all partial runs, and --resume selects the longest", "[cli]") {
  const TinyModel model;
  const auto interruption_points = GENERATE(std::vector{30, 20, 10}, std::vector{10, 30, 20, 5}, std::vector{30, 0});
  for (const auto& [command, name] : kCorpusRuns) {
    INFO(command[0] << " -o " << name << ", interrupted after " << Json(interruption_points));
    const Arguments run = command + Arguments{"--jsonl", "-o", name};
    const CliRunner baseline(model.path());
    baseline.run_checked(run, corpus(0, 40));

    const CliRunner gpt2(model.path());
    for (const int document_count : interruption_points) run_until_invalid_record(gpt2, run, document_count);
    check_resumes(gpt2, run, 30, corpus(0, 40));
    CHECK(gpt2.list_files() == baseline.list_files());
    CHECK((gpt2.read_all_files() == baseline.read_all_files()));
  }
}

TEST_CASE("inactive partial runs get numbered suffixes and keep their seed", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "--jsonl", "--json", "-n", "6"};
  const Arguments run = generate + Arguments{"-o", "out"};
  std::vector<std::string> partials;
  for (const int document_count : {9, 6, 3}) {
    run_until_invalid_record(gpt2, run, document_count);
    partials.push_back(gpt2.read_file("out.partial"));
  }
  for (const std::string& partial : partials) CHECK(has_file_with_contents(gpt2, partial));
  for (const char* name : {"out.partial.old", "out.partial.old.2"})
    CHECK(std::filesystem::exists(gpt2.directory / name));

  check_resumes(gpt2, run, 9, corpus(0, 12));
  const std::string seed = parse_json_lines(partials[0]).at(0)["seed"].dump();
  CHECK((gpt2.read_file("out") == gpt2.get_stdout(generate + Arguments{"--seed", seed}, corpus(0, 12))));
}

TEST_CASE("a finished run preserves another job's partial run", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--jsonl", "-o", "out"};
  run_until_invalid_record(gpt2, score, 30);
  const std::string saved_rows = gpt2.read_file("out.partial");

  const TinyModel other({.seed = 2});
  SECTION("with other options") { gpt2.run_checked(score + Arguments{"--bos"}, corpus(0, 40)); }
  SECTION("with another model") { gpt2.run_checked(score + Arguments{"-m", other.path()}, corpus(0, 40)); }
  SECTION("with another input") { gpt2.run_checked(score, corpus(50, 90)); }
  SECTION("with a prefix of the input") { gpt2.run_checked(score, corpus(0, 3)); }
  SECTION("after being resumed") {
    run_until_invalid_record(gpt2, score + Arguments{"--bos"}, 10);
    check_resumes(gpt2, score + Arguments{"--bos"}, 10, corpus(0, 40));
  }
  REQUIRE(has_file_with_contents(gpt2, saved_rows));
  std::filesystem::remove(gpt2.directory / "out");
  check_resumes(gpt2, score, 30, corpus(0, 40));
  CHECK(gpt2.read_file("out") == gpt2.get_stdout({"score", "--jsonl"}, corpus(0, 40)));
}

TEST_CASE("--resume skips a longer run of another job", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--jsonl", "-o", "out"};
  run_until_invalid_record(gpt2, score, 10);
  SECTION("with other options") { run_until_invalid_record(gpt2, score + Arguments{"--bos"}, 30); }
  SECTION("with another input") { REQUIRE(gpt2.run(score, corpus(50, 80) + "{broken\n").status == 1); }
  const std::string saved_rows = gpt2.read_file("out.partial");
  check_resumes(gpt2, score, 10, corpus(0, 40));
  CHECK(has_file_with_contents(gpt2, saved_rows));
  CHECK(gpt2.read_file("out") == gpt2.get_stdout({"score", "--jsonl"}, corpus(0, 40)));
}

TEST_CASE("--resume accepts an existing output only if it is complete for this input, model and options", "[cli]") {
  const TinyModel model;
  const TinyModel other_model({.seed = 2});
  const auto [command, name] = GENERATE(table<std::string, std::string>(
      {{"generate", "out.jsonl"}, {"score", "out.tsv"}, {"activations", "out.npy"}, {"scan", "atlas"}}));
  INFO(command);
  const CliRunner gpt2(model.path());
  const Arguments run = {command, "--jsonl", "-o", name};
  const Arguments resume = run + Arguments{"--resume"};
  gpt2.run_checked(GENERATE(false, true) ? resume : run, corpus(0, 5));
  const auto finished = gpt2.read_all_files();
  CHECK(finished.size() == (name == "out.npy" ? 2 : 1));
#ifdef __linux__
  if (setxattr(gpt2.directory.path().c_str(), "user.probe", "1", 1, 0) != 0) {  // Such as tmpfs before Linux 6.6.
    gpt2.check_rejected(1, resume, "no completion record", corpus(0, 5));
    return;
  }
#endif
  CHECK(contains(gpt2.get_stderr(resume, corpus(0, 5)), name + " is already complete"));

  for (const std::string& input : {corpus(0, 6), corpus(0, 4), corpus(1, 6)})
    gpt2.check_rejected(1, resume, "the input has changed", input);
  gpt2.check_rejected(1, resume + Arguments{"-m", other_model.path()}, "different model weights", corpus(0, 5));
  gpt2.check_rejected(1, resume + Arguments{"--bos"}, "the options were", corpus(0, 5));
  CHECK((gpt2.read_all_files() == finished));

  std::filesystem::resize_file(gpt2.directory / finished.rbegin()->first, 0);
  gpt2.check_rejected(1, resume, "modified after the run", corpus(0, 5));
  std::filesystem::remove(gpt2.directory / name);
  gpt2.write_file(name, "");
  gpt2.check_rejected(1, resume, "no completion record", corpus(0, 5));
}

TEST_CASE("--resume does not replace a finished output with an inactive partial run", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--jsonl", "-o", "out"};
  run_until_invalid_record(gpt2, score, 10);
  gpt2.run_checked(score + Arguments{"--bos"}, corpus(0, 12));
  const auto expected = gpt2.read_all_files();
  gpt2.check_rejected(1, score + Arguments{"--resume"}, "not known to be complete", corpus(0, 12));
  CHECK((gpt2.read_all_files() == expected));
}

TEST_CASE("an empty input is an error and changes no file", "[cli]") {
  const TinyModel model;
  const auto [options, input] = GENERATE(table<Arguments, std::string>({{Arguments{"--lines"}, ""},
                                                                        {Arguments{"--lines"}, "\n \r\n"},
                                                                        {Arguments{"--jsonl"}, "\xEF\xBB\xBF\n"},
                                                                        {Arguments{"--lines", "-f", "empty"}, ""},
                                                                        {Arguments{"--jsonl", "--shard", "1/2"}, ""},
                                                                        {Arguments{}, ""},
                                                                        {Arguments{"-f", "empty"}, ""}}));
  for (const Arguments& command :
       {Arguments{"score"}, {"generate", "--seed", "1"}, {"activations"}, {"tokenize"}, {"detokenize"}, {"scan"}}) {
    INFO(command[0] << " " << Json(options));
    const CliRunner gpt2(model.path());
    gpt2.write_file("empty", "");
    gpt2.write_file("out", "a good result");
    const auto before = gpt2.read_all_files();
    CHECK(gpt2.run(command + options + Arguments{"-o", "out"}, input).status == 1);
    CHECK((gpt2.read_all_files() == before));
  }
}

TEST_CASE("an empty input preserves a partial run", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments score = {"score", "--jsonl", "-o", "out"};
  run_until_invalid_record(gpt2, score, 30);
  CHECK(gpt2.run(score).status == 1);
  CHECK(gpt2.run(score + Arguments{"--resume"}).status == 1);
  check_resumes(gpt2, score, 30, corpus(0, 40));
}

TEST_CASE("a shard may get none of an input's documents", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"score", "--jsonl", "--shard", "3/5", "-o", "out.jsonl"}, corpus(0, 2));
  CHECK(gpt2.read_all_files() == std::map<std::string, std::string>{{"out.jsonl", ""}});
}

TEST_CASE("a scan resumes after an invalid record and produces the same atlas", "[cli]") {
  const TinyModel model;
  const Arguments scan = Arguments{"scan", "--jsonl", "-o", "atlas"} +
                         GENERATE(Arguments{}, Arguments{"--shard", "0/2"},
                                  Arguments{"--window", "8", "--keep-first", "--ablate", "head.0.1"});
  const CliRunner baseline(model.path());
  baseline.run_checked(scan, corpus(0, 90));

  const CliRunner gpt2(model.path());
  run_until_invalid_record(gpt2, scan, 30);
  gpt2.check_rejected(1, scan + Arguments{"--resume", "--examples", "2", "-q"}, "the options were", corpus(0, 90));
  gpt2.check_rejected(1, scan + Arguments{"--resume", "-q"}, "of the input have changed", corpus(2, 90));
  run_until_invalid_record(gpt2, scan + Arguments{"--resume"}, 88);
  CHECK(contains(gpt2.get_stderr(scan + Arguments{"--resume"}, corpus(0, 90)), "resuming"));
  CHECK(gpt2.list_files() == baseline.list_files());
  CHECK((gpt2.read_all_files() == baseline.read_all_files()));
}

TEST_CASE("a scan resumes after a signal, even inside one long document", "[cli]") {
  const TinyModel model;
  const auto [options, signal] =
      GENERATE(table<Arguments, int>({{Arguments{"--jsonl"}, SIGINT}, {Arguments{"--raw"}, SIGKILL}}));
  const Arguments scan = Arguments{"scan", "-f", "in", "-t", "1", "-o", "atlas"} + options;
  const CliRunner baseline(model.path());
  const CliRunner gpt2(model.path());
  const std::size_t document_count = (options[0] == "--raw" ? 10'000 : 40'000) / (kIsSanitized ? 10 : 1);
  for (const CliRunner* program : {&baseline, &gpt2}) program->write_file("in", corpus(0, document_count));
  baseline.run_checked(scan);

  Process process = gpt2.start(scan);
  throttle_until_checkpoint(gpt2, process, "atlas");
  process.send_signal(signal);
  process.send_signal(SIGCONT);
  CHECK(process.wait_for_exit().status == 128 + signal);
  CHECK(!std::filesystem::exists(gpt2.directory / "atlas"));

  CHECK(contains(gpt2.get_stderr(scan + Arguments{"--resume"}), "resuming"));
  CHECK(gpt2.list_files() == baseline.list_files());
  CHECK((gpt2.read_all_files() == baseline.read_all_files()));
}

}  // namespace gpt2::test
