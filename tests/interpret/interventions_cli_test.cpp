// Intervention lists, and how explain attributes the logit of a model with interventions.

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

const Arguments kExplain = {"explain", "My dog", "--target", "x", "--versus", "y", "--top", "37"};

/// Returns the contributions by name, relative to that of the embeddings. This cancels the final LayerNorm's scale,
/// which is the only effect of an intervention on earlier components. Checks that they sum to the logit.
std::map<std::string, double> compute_relative_contributions(const CliRunner& gpt2, const Arguments& edits) {
  const Json result = gpt2.get_json(kExplain + edits);
  std::map<std::string, double> values;
  double sum = 0;
  for (const Json& component : result["parts"]) {
    sum += values[component["name"]] = component["value"];
    for (const Json& neuron : component.value("neurons", Json::array())) values[neuron["name"]] = neuron["value"];
  }
  check_json_subset(result["logit"], sum, 1e-4);
  const double embedding_contribution = values.at("embeddings");
  for (auto& [name, value] : values) value /= embedding_contribution;
  return values;
}

/// Checks that the contributions whose names start with `prefix` were scaled by `factor`. A missing one counts as 0.
void check_scaled(const std::map<std::string, double>& before, std::map<std::string, double> after,
                  const std::string& prefix, double factor) {
  Json expected;
  for (const auto& [name, value] : before) {
    if (!name.starts_with(prefix)) continue;
    expected[name] = factor * value;
    after.emplace(name, 0);
  }
  REQUIRE(!expected.empty());
  check_json_subset(after, expected, 1e-4, 1e-4);
}

}  // namespace

TEST_CASE("explain attributes an intervention on a sublayer to its heads or neurons", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto baseline = compute_relative_contributions(gpt2, {});
  const auto [edits, prefix, factor] = GENERATE(table<Arguments, std::string, double>(
      {{Arguments{"--ablate", "attn.1"}, "head.1.", 0},
       {Arguments{"--ablate", "attn.0"}, "head.0.", 0},
       {Arguments{"--ablate", "mlp.1"}, "1.", 0},
       {Arguments{"--ablate", "mlp.0"}, "0.", 0},
       {Arguments{"--ablate", "attn.1", "--ablate", "mlp.1"}, "head.1.", 0},
       {Arguments{"--ablate", "attn.1", "--ablate", "mlp.1"}, "1.", 0},
       {Arguments{"--ablate", "attn.1", "--at", "last"}, "head.1.", 0},
       {Arguments{"--ablate", "attn.1", "--at", "0"}, "head.1.", 1},
       {Arguments{"--ablate", "head.1.2"}, "head.1.2", 0},
       {Arguments{"--scale", "attn.1=2"}, "head.1.", 2},
       {Arguments{"--scale", "attn.0=2", "--scale", "attn.0=-1.5"}, "head.0.", -3},
       {Arguments{"--scale", "mlp.1=0.5"}, "1.", 0.5}}));
  INFO(Json(edits));
  const auto edited = compute_relative_contributions(gpt2, edits);
  check_scaled(baseline, edited, prefix, factor);
  CHECK(!edited.contains("edits"));
}

TEST_CASE("explain reports what the interventions added to the residual stream", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto baseline = compute_relative_contributions(gpt2, {});
  std::vector<float> doubled_embedding(21);  // The last token's embeddings.
  for (std::size_t i = 0; i < doubled_embedding.size(); ++i) {
    doubled_embedding[i] =
        2 * (model.weights.at("wte.weight").values['g' * 21 + i] + model.weights.at("wpe.weight").values[5 * 21 + i]);
  }
  gpt2.write_file("doubled.npy", serialize_npy("(21,)", doubled_embedding));
  check_json_subset(compute_relative_contributions(gpt2, {"--steer", "1=doubled.npy"}), {{"edits", 2.0}}, 1e-4);
  check_json_subset(compute_relative_contributions(gpt2, {"--steer", "0=doubled.npy", "--steer", "1=doubled.npy"}),
                    {{"edits", 4.0}}, 1e-4);
  check_json_subset(compute_relative_contributions(gpt2, {"--steer", "1=doubled.npy", "--ablate", "attn.1"}),
                    {{"edits", 2.0}}, 1e-4);
  check_scaled(baseline, compute_relative_contributions(gpt2, {"--set", "attn.1=0.5"}), "head.1.", 0);
  check_scaled(baseline, compute_relative_contributions(gpt2, {"--set", "mlp.1=0.5"}), "1.", 0);
}

TEST_CASE("--ablate takes a list", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Json listed = gpt2.get_json({"score", "My dog", "--ablate", "head.0.1,1.5,mlp.0"});
  CHECK(listed["edits"].size() == 3);
  CHECK(listed == gpt2.get_json({"score", "My dog", "--ablate", "head.0.1", "--ablate", "1.5", "--ablate", "mlp.0"}));
  gpt2.check_rejected(2, {"score", "My dog", "--ablate", "mlp.0,mlp.2", "-q"}, "layer");
}

}  // namespace gpt2::test
