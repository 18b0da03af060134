// Atlases and partial runs are matched to a model and edits by content, not by path.

#include "cli/corpus.hpp"
#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"

namespace gpt2::test {
namespace {

const Arguments kScore = {"score", "--jsonl", "-o", "out.tsv"};
const Arguments kMerge = {"scan", "--merge", "1", "2"};

void scan_shard(const CliRunner& gpt2, const std::string& shard, const Arguments& options) {
  gpt2.run_checked(Arguments{"scan", "--jsonl", "--shard", shard + "/2", "-o", shard} + options, corpus(0, 9));
}

/// Checks that shards 1 and 2 merge into what one scan with `options` gives, apart from the header.
void check_merges(const CliRunner& gpt2, const Arguments& options) {
  std::vector<Json> expected = gpt2.get_records(Arguments{"scan", "--jsonl"} + options, corpus(0, 9));
  expected.at(0) = {{"tokens", expected[0]["tokens"]}};
  check_json_subset(gpt2.get_records(kMerge), expected, 1e-5);
}

void write_vector(const CliRunner& gpt2, const std::string& name, float last) {
  std::vector<float> values(21, 0.25F);
  values.back() = last;
  gpt2.write_file(name, serialize_npy("(21,)", values));
}

}  // namespace

TEST_CASE("changing any single weight changes the fingerprint", "[cli]") {
  const TinyModel model({.tie_word_embeddings = false});
  const CliRunner gpt2(model.path());
  scan_shard(gpt2, "1", {});
  run_until_invalid_record(gpt2, kScore, 5);

  const std::string tensor = GENERATE("h.1.mlp.c_fc.bias", "h.0.attn.c_attn.bias", "h.0.ln_1.bias", "ln_f.bias",
                                      "wte.weight", "wpe.weight", "h.1.mlp.c_proj.weight", "lm_head.weight");
  INFO(tensor);
  TinyModel other({.tie_word_embeddings = false});
  float& value = other.weights.at(tensor).values.back();
  value = std::nextafter(value, 9.0F);
  other.save();
  const Arguments with_other = {"-m", other.path(), "-q"};
  gpt2.check_rejected(1, Arguments{"neuron", "1.5", "--atlas", "1"} + with_other, "model");
  gpt2.check_rejected(1, Arguments{"neuron", "--find", "x", "--atlas", "1"} + with_other, "model");
  gpt2.check_rejected(1, Arguments{"score", "My dog", "--ablate-mean", "mlp.1", "--atlas", "1"} + with_other, "model");
  gpt2.check_rejected(1, kScore + Arguments{"--resume"} + with_other, "different model weights", corpus(0, 9));
  scan_shard(gpt2, "2", with_other);
  gpt2.check_rejected(1, kMerge, "different");
}

TEST_CASE("a fingerprint depends on the weights and config, not on the file layout", "[cli]") {
  const auto compute_fingerprint = [](const TinyOptions& options) -> std::string {
    const TinyModel model(options);
    return CliRunner(model.path()).get_records({"scan", "My dog"}).at(0)["fingerprint"];
  };
  const std::string expected = compute_fingerprint({});
  CHECK(expected.size() == 32);
  CHECK(compute_fingerprint({.header_padding = 3}) == expected);
  CHECK(compute_fingerprint({.prefix = "transformer.", .shard_count = 3, .has_mask_tensors = true}) == expected);
  CHECK(compute_fingerprint({.activation = "relu"}) != expected);
  CHECK(compute_fingerprint({.head_count = 7}) != expected);
}

TEST_CASE("the spelling of a model's path does not matter", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  std::filesystem::copy(model.path(), gpt2.directory / "copy");
  const Arguments alternate_path = {"-m", GENERATE("./copy", "copy/", "copy/model.safetensors")};
  SECTION("in a merge") {
    scan_shard(gpt2, "1", {});
    scan_shard(gpt2, "2", alternate_path);
    check_merges(gpt2, {});
  }
  SECTION("in a resumed run") {
    run_until_invalid_record(gpt2, kScore, 5);
    check_resumes(gpt2, kScore + alternate_path, 5, corpus(0, 9));
    CHECK(gpt2.read_file("out.tsv") == gpt2.get_stdout({"score", "--jsonl"}, corpus(0, 9)));
  }
}

TEST_CASE("steering vectors and an atlas's means are identified by their contents", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const bool is_steering = GENERATE(true, false);
  const auto create_edit_arguments = [&](const std::string& name, int version) {
    if (is_steering) {
      write_vector(gpt2, name + ".npy", static_cast<float>(version));
      return Arguments{"--steer", "0=" + name + ".npy", "-q"};
    }
    gpt2.run_checked({"scan", "My dog " + std::to_string(version), "-o", name});
    return Arguments{"--ablate-mean", "mlp.0", "--atlas", name, "-q"};
  };
  scan_shard(gpt2, "1", create_edit_arguments("first", 1));
  run_until_invalid_record(gpt2, kScore + create_edit_arguments("first", 1), 5);
  SECTION("other contents under the same name") {
    const Arguments changed = create_edit_arguments("first", 2);
    scan_shard(gpt2, "2", changed);
    gpt2.check_rejected(1, kMerge, "different");
    gpt2.check_rejected(1, kScore + changed + Arguments{"--resume"}, "cannot resume", corpus(0, 9));
  }
  SECTION("the same contents under another name") {
    const Arguments renamed = create_edit_arguments("second", 1);
    scan_shard(gpt2, "2", renamed);
    check_merges(gpt2, renamed);
    gpt2.run_checked(kScore + renamed + Arguments{"--resume"}, corpus(0, 9));
    CHECK(gpt2.read_file("out.tsv") == gpt2.get_stdout(Arguments{"score", "--jsonl"} + renamed, corpus(0, 9)));
  }
}

TEST_CASE("neuron shows the edits that an atlas was made with", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments neuron = {"neuron", "1.5", "--atlas", "atlas"};
  gpt2.run_checked({"scan", "My dog", "-o", "atlas"});
  CHECK(!gpt2.get_json(neuron).contains("atlas_edits"));

  gpt2.run_checked({"scan", "My dog", "--ablate", "head.0.2", "--scale", "mlp.0=2", "-o", "atlas"});
  const Json edits =
      Json::parse(R"({"atlas_edits": [{"edit": "ablate", "what": "head.0.2"}, {"edit": "scale", "what": "mlp.0=2"}]})");
  check_json_subset(gpt2.get_json(neuron), edits);
  check_json_subset(gpt2.get_json({"neuron", "--find", "d", "--atlas", "atlas"}), edits);
  for (const char* what : {"head.0.2", "mlp.0"}) CHECK(contains(gpt2.get_stdout(neuron), what));
}

TEST_CASE("--resume rejects an instruction set that rounds differently", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  if (gpt2.run({"score", "My dog", "--isa", "avx2"}).status != 0) {
    GPT2_SKIP("this CPU has no AVX2");
    return;
  }
  const auto [first, second] =
      GENERATE(table<std::string, std::string>({{"avx2", "portable"}, {"portable", "avx2"}, {"auto", "portable"}}));
  run_until_invalid_record(gpt2, kScore + Arguments{"--isa", first}, 5);
  gpt2.check_rejected(1, kScore + Arguments{"--isa", second, "--resume"}, "portable", corpus(0, 9));
  check_resumes(gpt2, kScore + Arguments{"--isa", first}, 5, corpus(0, 9));
}

TEST_CASE("--resume rejects a tokenizer that gives other ids", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments run = {GENERATE("score", "tokenize"), "--jsonl", "-o", "out.tsv"};
  run_until_invalid_record(gpt2, run, 5);
  add_prefix_space(model.path());
  gpt2.check_rejected(1, run + Arguments{"--resume"}, "cannot resume", corpus(0, 9));
}

}  // namespace gpt2::test
