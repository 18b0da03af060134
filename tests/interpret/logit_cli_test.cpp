// The explain and patch commands, on tiny models.

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

double sum_contributions(const Json& explanation) {
  double sum = 0;
  for (const Json& part : explanation["parts"]) sum += part["value"].get<double>();
  return sum;
}

}  // namespace

TEST_CASE("explain's contributions sum to the logit, which matches score", "[cli]") {
  const TinyModel model({.tie_word_embeddings = GENERATE(true, false)});
  const CliRunner gpt2(model.path());
  const Arguments explain = {"explain", "Hello the cat"};
  gpt2.write_file("steering.npy",
                  serialize_npy("(21,)", gpt2.get_json({"activations", "a", "--site", "mlp_out"})["values"][0][0]));
  for (const Arguments& options :
       {Arguments{}, {"--ablate", "attn.1"}, {"--set", "0.3=5"}, {"--steer", "0=steering.npy"}}) {
    const Json top = gpt2.get_json(explain + options);
    CHECK(std::abs(sum_contributions(top) - top["logit"].get<double>()) < 1e-4);

    const Json difference = gpt2.get_json(explain + options + Arguments{"--target", "x", "--versus", "y"});
    const Json x = gpt2.get_json(Arguments{"score", "Hello the catx"} + options);
    const double y = gpt2.get_json(Arguments{"score", "Hello the caty"} + options)["logprobs"].back();
    CHECK(std::abs(sum_contributions(difference) - (x["logprobs"].back().get<double>() - y)) < 1e-4);
    CHECK(top["target_id"] == x["top_ids"].back());
    CHECK(difference.contains("edits") == !options.empty());
  }
  CHECK(gpt2.get_json(explain)["parts"].size() == 2 + model.options.layer_count * (3 + 1));
  gpt2.check_rejected(2, explain + Arguments{"--target", " the cat"}, "\" the\"");
  gpt2.check_rejected(1, {"explain", std::string(65, 'x')}, "64");
  gpt2.check_rejected(1, {"explain", ""}, "0 tokens");
}

TEST_CASE("patching recovers everything where the prompts differ, and nothing before", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments patch = {"patch", "--clean", "abcde", "--corrupt", "abXde", "--target", "x", "--versus", "y"};
  check_json_subset(gpt2.get_json(patch)["recovered"][0], {0.0, 0.0, 1.0, 0.0, 0.0}, 1e-5);
  check_json_subset(gpt2.get_json(patch + Arguments{"--site", "resid_post"})["recovered"][1], {0.0, 0.0, 0.0, 0.0, 1.0},
                    1e-5);
  CHECK(flatten_numbers(gpt2.get_json(patch + Arguments{"--over", "heads"})["recovered"]).size() ==
        model.options.layer_count * 3);
  CHECK(flatten_numbers(gpt2.get_json(patch + Arguments{"--over", "neurons"})["recovered"]).size() ==
        model.options.intermediate_size);
  gpt2.check_rejected(2, {"patch", "--clean", "Hello", "--corrupt", "ab", "--target", "x"}, R"(["a","b"])");
  gpt2.check_rejected(1, {"patch", "--clean", "ab", "--corrupt", "ab", "--target", "x"}, "same");
}

}  // namespace gpt2::test
