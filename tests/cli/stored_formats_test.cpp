// Compatibility with atlases and partial runs of earlier releases. See tests/stored/README.md.

#include "cli/corpus.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

const TinyOptions kStoredModel = {.intermediate_size = 5};
const fs::path kStoredDirectory = fs::path(GPT2_TESTS_DIR) / "stored";
const fs::path kStoredFormat2 = kStoredDirectory / "90c03f8";

/// A working directory with the model under its original path.
struct StoredFixture {
  StoredFixture() { fs::copy(model.path(), gpt2.directory / "model"); }

  /// Copies the stored files whose names start with `prefix`.
  void copy_stored_files(const std::string& prefix, const fs::path& directory = kStoredDirectory) const {
    for (const std::string& name : list_directory(directory)) {
      if (name.starts_with(prefix)) gpt2.write_file(name, read_bytes(directory / name));
    }
  }

  /// Returns the output of an uninterrupted `run` with the seed of the stored run that writes `name`.
  [[nodiscard]] std::string run_baseline(Arguments run, const std::string& name) const {
    const Json state = Json::parse(split_lines(gpt2.read_file(name + ".partial.state")).at(0));
    if (run[0] == "generate") run = run + Arguments{"--seed", state["seed"].dump()};
    const StoredFixture baseline;
    baseline.gpt2.run_checked(run, input);
    return baseline.gpt2.read_file(name);
  }

  TinyModel model{kStoredModel};
  CliRunner gpt2{"model"};
  std::string input = read_bytes(kStoredDirectory / "corpus.jsonl");
};

/// Erases the keys that an atlas of commit 8035eb4 lacks.
void erase_newer_keys(Json& value) {
  if (value.is_object()) {
    for (const char* key : {"activations", "histogram", "middle_examples"}) value.erase(key);
  }
  if (!value.is_structured()) return;
  for (Json& item : value) erase_newer_keys(item);
}

}  // namespace

TEST_CASE_METHOD(StoredFixture, "an atlas of commit 8035eb4 gives the same results as a new one", "[cli]") {
  copy_stored_files("atlas");
  gpt2.run_checked({"scan", "--jsonl", "--examples", "3", "-o", "current"}, input);
  const auto check_equivalent = [&](const Arguments& arguments) {
    Json current = gpt2.get_json(arguments + Arguments{"--atlas", "current"});
    current.erase("edits");  // They contain the path of the atlas.
    erase_newer_keys(current);
    check_json_subset(gpt2.get_json(arguments + Arguments{"--atlas", "atlas.jsonl"}), current, 1e-4);
    return current;
  };
  for (int i = 0; i < 10; ++i) {
    const Json neuron = check_equivalent({"neuron", std::to_string(i / 5) + "." + std::to_string(i % 5)});
    REQUIRE(neuron["examples"].size() == 3);
    CHECK(!check_equivalent({"neuron", "--find", neuron["examples"][0]["token"]})["neurons"].empty());
  }
  for (const char* what : {"0.3", "mlp.1"}) check_equivalent({"score", "My dog", "--ablate-mean", what});

  const TinyModel other({.intermediate_size = 5, .seed = 2});
  gpt2.check_rejected(1, {"neuron", "0.3", "--atlas", "atlas.jsonl", "-m", other.path()}, "model");
  gpt2.check_rejected(
      1, {"score", "My dog", "--ablate-mean", "mlp.1", "--atlas", "atlas.jsonl", "-m", other.path(), "-q"}, "model");
}

TEST_CASE_METHOD(StoredFixture, "shards of commit 8035eb4 merge into a valid atlas", "[cli]") {
  copy_stored_files("atlas");
  gpt2.run_checked({"scan", "--merge", "atlas-1.jsonl", "atlas-0.jsonl", "-o", "merged"});
  std::vector<Json> expected = parse_json_lines(gpt2.read_file("atlas.jsonl"));
  expected.at(0).erase("shards");
  check_json_subset(parse_json_lines(gpt2.read_file("merged")), expected, 1e-5);
  check_json_subset(gpt2.get_json({"neuron", "1.4", "--atlas", "merged"}), {{"mean", expected.at(10)["mean"]}}, 1e-5);
}

TEST_CASE_METHOD(StoredFixture, "a format 1 run resumes with its saved rows and columns", "[cli]") {
  const auto [command, name] =
      GENERATE(table<Arguments, std::string>({{Arguments{"generate", "-n", "6"}, "texts.jsonl"},
                                              {Arguments{"score"}, "scores.tsv"},
                                              {Arguments{"score"}, "scores.jsonl"},
                                              {Arguments{"activations", "--layers", "1"}, "values.npy"}}));
  INFO(name);
  const Arguments run = command + Arguments{"--jsonl", "--isa", "portable", "-o", name};
  copy_stored_files(name);
  const std::string seed = Json::parse(gpt2.read_file(name + ".partial.state"))["seed"].dump();

  const TinyModel other({.intermediate_size = 5, .seed = 2});
  gpt2.check_rejected(1, run + Arguments{"--resume", "-m", other.path()}, "different model weights", input);
  gpt2.check_rejected(1, run + Arguments{"--resume", "--bos"}, "the options were", input);
  check_resumes(gpt2, run, 3, input);

  const StoredFixture baseline;
  baseline.gpt2.run_checked(command[0] == "generate" ? run + Arguments{"--seed", seed} : run, input);
  for (const CliRunner* program : {&std::as_const(gpt2), &baseline.gpt2}) fs::remove_all(program->directory / "model");
  auto expected = baseline.gpt2.read_all_files();
  if (command[0] == "score") {
    // Format 1 tables have no passthrough column, and its JSON records have no offsets.
    const std::vector<std::string> lines = split_lines(expected[name]);
    std::string& bytes = expected[name] = read_bytes(kStoredDirectory / (name + ".partial"));
    for (std::size_t i = split_lines(bytes).size(); i < lines.size(); ++i)
      bytes += lines[i].substr(0, lines[i].rfind('\t')) + '\n';
  }
  CHECK(gpt2.read_all_files() == expected);
}

TEST_CASE_METHOD(StoredFixture, "a format 1 int8 run is recomputed", "[cli]") {
  copy_stored_files("scores.tsv");
  Json state = Json::parse(gpt2.read_file("scores.tsv.partial.state"));
  state["options"] = "score --jsonl=true --precision=int8";
  gpt2.write_file("scores.tsv.partial.state", state.dump());
  const Arguments run = {"score", "--jsonl", "--precision", "int8", "-o"};
  CHECK(contains(gpt2.run(run + Arguments{"scores.tsv", "--resume"}, input).stderr_text, "recomputed"));
  gpt2.run_checked(run + Arguments{"baseline.tsv"}, input);
  CHECK(gpt2.read_file("scores.tsv") == gpt2.read_file("baseline.tsv"));
}

TEST_CASE_METHOD(StoredFixture, "an atlas of commit 90c03f8 gives the same results as a new one", "[cli]") {
  copy_stored_files("atlas", kStoredFormat2);
  gpt2.run_checked({"scan", "--jsonl", "--examples", "3", "--isa", "portable", "-o", "new"}, input);
  for (const Arguments& command : {Arguments{"neuron", "1.4"}, {"score", "My dog", "--ablate-mean", "mlp.1"}}) {
    Json expected = gpt2.get_json(command + Arguments{"--atlas", "new"});
    expected.erase("edits");  // They contain the path of the atlas.
    check_json_subset(gpt2.get_json(command + Arguments{"--atlas", "atlas.jsonl"}), expected, 1e-4);
  }
}

TEST_CASE_METHOD(StoredFixture, "a format 2 run resumes to the bytes of an uninterrupted run", "[cli]") {
  const auto [command, name] =
      GENERATE(table<Arguments, std::string>({{Arguments{"generate", "-n", "6"}, "texts.jsonl"},
                                              {Arguments{"score"}, "scores.tsv"},
                                              {Arguments{"score", "--by", "word"}, "words.tsv"},
                                              {Arguments{"activations", "--layers", "1"}, "values.npy"},
                                              {Arguments{"scan", "--examples", "3"}, "scan.jsonl"}}));
  INFO(name);
  const Arguments run = command + Arguments{"--jsonl", "--isa", "portable", "-o", name};
  copy_stored_files(name, kStoredFormat2);
  const std::string expected = run_baseline(run, name);
  gpt2.check_rejected(1, run + Arguments{"--resume", "-q"}, "of the input have changed", corpus(0, 5));
  check_resumes(gpt2, run, 3, input);
  CHECK(gpt2.read_file(name) == expected);
}

TEST_CASE_METHOD(StoredFixture, "a format 2 run whose results have changed is kept and recomputed once", "[cli]") {
  const auto [command, name] =
      GENERATE(table<Arguments, std::string>({{Arguments{"score"}, "guarded.csv"},
                                              {Arguments{"score", "--prefix", "("}, "joined.tsv"},
                                              {Arguments{"activations", "--top", "2"}, "top.npy"},
                                              {Arguments{"generate", "-n", "6", "--precision", "int8"}, "int8.jsonl"},
                                              {Arguments{"generate", "-n", "6"}, "texts.jsonl"}}));
  INFO(name);
  const Arguments run = command + Arguments{"--jsonl", "--isa", "portable", "-o", name};
  copy_stored_files(name, kStoredFormat2);
  std::string expected;
  if (name == "texts.jsonl") {
    write_bytes(gpt2.directory / "model/generation_config.json", R"({"top_k": 1})");
  } else {
    expected = run_baseline(run, name);
  }
  const auto interrupted = gpt2.run(run + Arguments{"--resume"}, split_lines(input)[0] + "\n{broken\n");
  CHECK(contains(interrupted.stderr_text, "recomputed"));
  check_resumes(gpt2, run, 1, input);
  CHECK(gpt2.read_file(name + ".partial.old") == read_bytes(kStoredFormat2 / (name + ".partial")));
  if (!expected.empty()) CHECK(gpt2.read_file(name) == expected);
}

TEST_CASE_METHOD(StoredFixture, "a state with two accuracy counters resumes with their totals", "[cli]") {
  // Identical choices tie, and the first one wins.
  const std::string correct = "{\"a\": \"x\", \"b\": \"x\", \"label\": 0}\n";
  const std::string incorrect = "{\"a\": \"x\", \"b\": \"x\", \"label\": 1}\n";
  const Arguments run = {"score", "--jsonl", "--choices", "a,b", "--answer", "label", "-o", "out.jsonl"};
  REQUIRE(gpt2.run(run, correct + incorrect + "{broken\n").status == 1);
  Json state = Json::parse(split_lines(gpt2.read_file("out.jsonl.partial.state")).at(0));
  state["tallies"] = {1, 2};
  gpt2.write_file("out.jsonl.partial.state", state.dump());
  const std::string log = gpt2.run(run + Arguments{"--resume"}, correct + incorrect + correct).stderr_text;
  CHECK(contains(log, "resuming after document 2"));
  CHECK(contains(log, "(2 of 3 "));
}

TEST_CASE_METHOD(StoredFixture, "a format 2 table is not continued under another header", "[cli]") {
  copy_stored_files("scores.tsv", kStoredFormat2);
  const auto before = gpt2.read_file("scores.tsv.partial");
  gpt2.write_file("in.jsonl", input + R"({"text": "Hello", "note": 1})");
  const Arguments run = {"score",    "--jsonl", "-f",         "in.jsonl", "--isa",
                         "portable", "-o",      "scores.tsv", "-q",       "--resume"};
  gpt2.check_rejected(1, run, "does not match the table's columns");
  CHECK(gpt2.read_file("scores.tsv.partial") == before);
}

TEST_CASE_METHOD(StoredFixture, "a format 1 table keeps its columns when it is resumed twice", "[cli]") {
  copy_stored_files("scores.tsv");
  const Arguments run = {"score", "--jsonl", "--isa", "portable", "-o", "scores.tsv"};
  REQUIRE(gpt2.run(run + Arguments{"--resume"}, input + "{broken\n").status == 1);
  check_resumes(gpt2, run, 5, input + corpus(0, 1));
  for (const std::string& line : split_lines(gpt2.read_file("scores.tsv"))) CHECK(std::ranges::count(line, '\t') == 5);
}

}  // namespace gpt2::test
