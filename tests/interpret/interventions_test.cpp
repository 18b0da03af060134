#include "gpt2/edits.hpp"

#include "gpt2/parameters.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {

using Kind = Edit::Kind;

TEST_CASE("an intervention matches the equivalent change to the weights", "[edits]") {
  const TinyModel original;
  Engine engine(Model(original.path()), {1});
  const Config& config = engine.config();
  std::vector<Edit> edits;
  TinyModel modified;
  const std::size_t width = modified.options.hidden_size;
  const auto scale_rows = [&](const std::string& name, std::size_t first, std::size_t count, float factor) {
    for (float& weight : std::span(modified.weights.at(name).values).subspan(first * width, count * width))
      weight *= factor;
  };
  const auto add_to_bias = [&](std::span<const float> direction, float factor) {
    for (std::size_t i = 0; i < width; ++i)
      modified.weights.at("h.0.mlp.c_proj.bias").values[i] += factor * direction[i];
  };

  SECTION("a head") {
    edits = {{Kind::scale, parse_component("head.last.1", config), -2}};
    scale_rows("h.1.attn.c_proj.weight", 7, 7, -2);
  }
  SECTION("an attention layer") {
    edits = {{Kind::ablate, parse_component("attn.0", config)}};
    scale_rows("h.0.attn.c_proj.weight", 0, width, 0);
    scale_rows("h.0.attn.c_proj.bias", 0, 1, 0);
  }
  SECTION("a neuron, edited twice in order") {
    edits = {{Kind::set, parse_component("0.36", config), 5}, {Kind::scale, parse_component("0.last", config), 0.5F}};
    add_to_bias(std::span(modified.weights.at("h.0.mlp.c_proj.weight").values).last(width), 2.5F);
    scale_rows("h.0.mlp.c_proj.weight", 36, 1, 0);
  }
  SECTION("a steering vector") {
    const Floats direction = Random(1).next_floats(width);
    edits = {{Kind::steer, parse_residual_layer("0", config), 2, direction}};
    add_to_bias(direction, 2);
  }
  const Tokens tokens = {5, 6, 7, 8};
  const Hooks hooks = {std::make_shared<Edits>(config, edits)};
  CHECK(compute_max_error(compute_logits(engine, tokens, hooks), reference::forward(modified, tokens).logits, 5e-5) <=
        1);
}

TEST_CASE("an intervention does not affect earlier positions, and an overflow is reported", "[edits]") {
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  const auto create_last_position_hooks = [&](const Edit& edit) {
    return Hooks{std::make_shared<Edits>(engine.config(), std::vector{edit}, IndexList("last", "position"))};
  };
  const Rows baseline = compute_logits(engine, {5, 6, 7});
  const Rows edited =
      compute_logits(engine, {5, 6, 7}, create_last_position_hooks({Kind::ablate, {Component::Kind::mlp, 0}}));
  CHECK(is_bit_exact(edited[1], baseline[1]));
  CHECK_FALSE(is_bit_exact(edited[2], baseline[2]));
  CHECK_FAILS(compute_logits(engine, {5, 6, 7},
                             create_last_position_hooks({Kind::set, {Component::Kind::neuron, 1, 0}, 1e38F})),
              "overflowed");
}

TEST_CASE("an invalid component name or value is a usage error", "[edits]") {
  const Config config;
  for (const char* text :
       {"", ".", "9", "12.0", "0.3072", "-1.0", "head.0.12", "head.0", "mlp.0.0", "norm.0", "0.0x"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_component(text, config), UsageError);
  }
  for (const float value : {kNan, kInf}) {
    for (const Kind kind : {Kind::set, Kind::scale})
      CHECK_THROWS_AS(Edits(config, {{kind, {Component::Kind::neuron, 0, 0}, value}}), UsageError);
  }
  CHECK_FAILS(Edits(config, {{Kind::steer, {Component::Kind::residual, 0}, 1, {1, 2}}}), "has 2 values");
}

TEST_CASE("parameters are counted without masks, and a tied head once", "[parameters]") {
  const bool is_tied = GENERATE(true, false);
  std::size_t expected = 0;
  for (const auto& entry : create_tiny_weights({.tie_word_embeddings = is_tied}))
    expected += entry.second.values.size();
  TinyModel tiny({.tie_word_embeddings = is_tied, .has_mask_tensors = true});
  CHECK(ParameterCounts(Model(tiny.path())).total() == expected);
  tiny.weights["lm_head.weight"] = tiny.weights.at("wte.weight");
  tiny.save();
  CHECK(ParameterCounts(Model(tiny.path())).total() == expected);
}

}  // namespace gpt2::test
