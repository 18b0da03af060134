// The sublayer command, on tiny models.

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

TEST_CASE("an MLP is position-wise, and attention is causal", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments dump = {"activations", "Hello the cat", "--layers", "1", "--site"};
  for (const auto& [part, input, output] :
       {std::tuple("mlp.1", "resid_mid", "mlp_out"), {"attn.1", "resid_pre", "attn_out"}}) {
    gpt2.run_checked(dump + Arguments{input, "-o", "rows.npy"});
    const Arguments sublayer = {"sublayer", part, "--rows", "rows.npy"};
    const Json all = gpt2.get_json(sublayer)["values"];
    CHECK(flatten_numbers(all) == flatten_numbers(gpt2.get_json(dump + Arguments{output})["values"]));
    CHECK(std::ranges::count(split_lines(gpt2.get_stdout(sublayer)).back(), '\t') == std::ssize(all[0]));
    CHECK(gpt2.get_json(sublayer + Arguments{"--positions", "0-2"})["values"][2] == all[2]);
    const bool is_position_independent = gpt2.get_json(sublayer + Arguments{"--positions", "2"})["values"][0] == all[2];
    CHECK(is_position_independent == contains(part, "mlp"));
  }
}

TEST_CASE("sublayer's --at uses the positions of its output", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"activations", "Hello the cat", "--layers", "1", "--site", "resid_mid", "-o", "rows.npy"});
  const std::string part = GENERATE("mlp.1", "attn.1");
  const Arguments sublayer = {"sublayer", part, "--rows", "rows.npy", "--positions", GENERATE("2-3", "2,5")};
  const Json baseline = gpt2.get_json(sublayer);
  for (const std::size_t row : {0, 1}) {
    Json expected = baseline["values"];
    expected[row] = std::vector(21, 0.0);
    check_json_subset(
        gpt2.get_json(sublayer + Arguments{"--ablate", part, "--at", baseline["positions"][row].dump()})["values"],
        expected);
  }
  check_json_subset(gpt2.get_json(sublayer + Arguments{"--ablate", part, "--at", "0-1"})["values"], baseline["values"]);
}

}  // namespace gpt2::test
