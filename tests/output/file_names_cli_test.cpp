// The extension of -o selects the format, and a file name is not accepted as a prompt.

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

const Arguments kGenerate = {"generate", "My dog", "-n", "3", "--seed", "1"};
const Arguments kSublayer = {"sublayer", "mlp.1", "--rows", "rows.npy"};

const std::vector<Arguments> kCommandsWithOutput = {kGenerate,
                                                    kSublayer,
                                                    {"score", "My dog"},
                                                    {"score", "My dog", "--lines"},
                                                    {"activations", "My dog"},
                                                    {"tokenize", "My dog"},
                                                    {"detokenize", "77,121"},
                                                    {"params"},
                                                    {"scan", "My dog"},
                                                    {"neuron", "1.5"},
                                                    {"explain", "My dog"},
                                                    {"patch", "--clean", "ab", "--corrupt", "cb", "--target", "x"}};

struct OutputFixture {
  OutputFixture() { gpt2.write_file("rows.npy", serialize_npy("(1, 21)", std::vector<float>(21, 1))); }

  /// Runs `command -o name`, and returns the contents of the file.
  [[nodiscard]] std::string write_output(const Arguments& command, const std::string& name) const {
    gpt2.run_checked(command + Arguments{"-o", name});
    return gpt2.read_file(name);
  }

  TinyModel model;
  CliRunner gpt2{model.path()};
};

}  // namespace

TEST_CASE_METHOD(OutputFixture, ".json and .jsonl select JSON, case-insensitively", "[cli]") {
  for (const Arguments& command : kCommandsWithOutput) {
    const std::string json = gpt2.get_stdout(command + Arguments{"--json"});
    for (const char* name : {"y.json", "y.JSON", "y.Jsonl"}) {
      INFO(command[0] << " -o " << name);
      CHECK((write_output(command, name) == json));
    }
  }
}

TEST_CASE_METHOD(OutputFixture, ".npy selects an array, case-insensitively", "[cli]") {
  for (const Arguments& command :
       {Arguments{"activations", "My dog"}, {"activations", "My dog", "--lines"}, kSublayer}) {
    const std::vector<float> values = flatten_numbers(gpt2.get_json(command)["values"]);
    CHECK((parse_npy(write_output(command, "y.NPY")).values == values));
  }
  CHECK(Json::parse(gpt2.read_file("y.NPY.json"))["shape"] == Json{6, 2, 37});
  gpt2.check_rejected(2, {"score", "My dog", "-o", "z.NPY"}, "npy");
}

TEST_CASE_METHOD(OutputFixture, ".csv and .tsv give a table or a usage error", "[cli]") {
  for (const Arguments& command : kCommandsWithOutput) {
    for (const auto& [name, delimiter] : {std::pair("y.tsv", '\t'), {"y.TSV", '\t'}, {"y.Csv", ','}}) {
      std::filesystem::remove(gpt2.directory / name);
      INFO(command[0] << " -o " << name);
      if (gpt2.run(command + Arguments{"-o", name}).status == 2) {
        CHECK(!std::filesystem::exists(gpt2.directory / name));
      } else {
        CHECK(parse_table(gpt2.read_file(name), delimiter).at(0).size() > 1);
      }
    }
  }
}

TEST_CASE_METHOD(OutputFixture, "generate writes a table for a single prompt", "[cli]") {
  const Arguments generate = {"generate", "My dog", "-n", "0"};
  CHECK(get_column(parse_table(write_output(generate, "y.tsv"), '\t'), "prompt") == Arguments{"My dog"});
  CHECK(get_column(parse_table(write_output(generate, "y.CSV"), ','), "prompt") == Arguments{"My dog"});
  for (const char* name : {"y.txt", "y", "run-0.5"}) CHECK(write_output(generate, name) == "My dog\n");
}

TEST_CASE_METHOD(OutputFixture, "an unsupported output extension is rejected", "[cli]") {
  for (const Arguments& command : kCommandsWithOutput)
    gpt2.check_rejected(2, command + Arguments{"-o", "y.json.gz"}, "gz");
  for (const std::string extension : {"npz", "xlsx", "parquet", "html", "tsv.gz", "zip", "pkl"}) {
    for (const char* command : {"score", "activations"}) {
      gpt2.check_rejected(2, {command, "My dog", "-o", "y." + extension}, extension.substr(extension.find('.') + 1));
    }
  }
  for (const char* name : {"y.XLSX", "y.Json.GZ"})
    gpt2.check_rejected(2, {"score", "My dog", "-o", name}, "does not write");
  gpt2.check_rejected(2, {"score", "My dog", "-o", "page.html"}, "--html");
}

TEST_CASE_METHOD(OutputFixture, "a file name given as a prompt is rejected, with a hint about -f", "[cli]") {
  for (const char* name : {"items.jsonl", "notes.txt", "TABLE.CSV", "dog"})
    gpt2.write_file(name, R"({"text": "My dog"})");
  for (const char* command : {"score", "generate", "activations", "tokenize", "scan"}) {
    gpt2.check_rejected(2, {command, "items.jsonl", "--lines"}, "-f");
    gpt2.check_rejected(2, {command, "notes.txt"}, "-f");
  }
  gpt2.check_rejected(2, {"score", "dog", "--lines"}, "-f");
  gpt2.check_rejected(2, {"score", "dog", "--jsonl"}, "-f");
  gpt2.check_rejected(2, {"score", "TABLE.CSV"}, "-f");
  gpt2.check_rejected(2, {"explain", gpt2.directory / "notes.txt"}, "-f");
  gpt2.check_rejected(2, {"score", "missing.txt"}, "-f");

  // These are literal prompts.
  for (const std::string text : {"dog", ".", "see doc.txt"})
    CHECK(gpt2.get_json({"tokenize", text})["offsets"].back()[1] == text.size());
  CHECK(gpt2.get_json({"tokenize"}, "notes.txt")["ids"].size() == 9);
  CHECK(gpt2.get_json({"tokenize", std::string(5000, 'x'), "--lines"})["ids"].size() == 5000);  // Exceeds NAME_MAX.
}

}  // namespace gpt2::test
