#include "reference/gpt2.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {

TEST_CASE("a hook's change to attn_pattern is applied", "[hooks]") {
  TinyModel tiny;
  const Tokens tokens = Random(1).next_tokens(60, kTinyVocabSize);  // More rows than one attention task takes.
  Engine engine(Model(tiny.path()), {2});
  const auto set_uniform_attention = [&](std::size_t /*layer*/, std::span<const Row> rows, MatrixView pattern) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::size_t key_count = rows[row].position + 1;
      for (std::size_t head = 0; head < tiny.options.head_count; ++head)
        std::fill_n(&pattern[row][head * tokens.size()], key_count, 1 / static_cast<float>(key_count));
    }
  };
  const Rows actual = compute_logits(engine, tokens, {hook_at(Site::attn_pattern, 1, set_uniform_attention)});

  // Zero queries also give uniform attention. They are the first third of each row of c_attn.
  for (const char* name : {"h.1.attn.c_attn.weight", "h.1.attn.c_attn.bias"}) {
    Floats& values = tiny.weights.at(name).values;
    for (std::size_t offset = 0; offset < values.size(); offset += 3 * tiny.options.hidden_size)
      std::fill_n(&values[offset], tiny.options.hidden_size, 0.0F);
  }
  CHECK(compute_max_error(actual, reference::forward(tiny, tokens).logits, 5e-5, 5e-5) <= 1);
}

TEST_CASE("a nonzero attn_pattern weight on a masked key is rejected", "[hooks]") {
  EngineFixture fixture;
  const auto unmask = [](std::size_t /*layer*/, std::span<const Row> /*rows*/, MatrixView pattern) {
    pattern[1][2] = 1;
  };
  CHECK_FAILS(compute_logits(fixture.engine, {1, 2, 3}, {hook_at(Site::attn_pattern, 0, unmask)}),
              "nonzero weight in attn_pattern (layer 0, head 0, query position 1)");
}

TEST_CASE("a hook that the forward pass would never call is rejected", "[hooks]") {
  EngineFixture fixture({.layer_count = 3});
  const Tokens tokens = {1, 2, 3};
  const auto count_calls = [&](Site site, std::optional<std::size_t> layer, LayerRange layers) {
    KvCache cache(fixture.engine.config(), tokens.size());
    const SequenceInput input{&cache, tokens};
    std::size_t call_count = 0;
    fixture.engine.forward({&input, 1}, {hook_at(site, layer, [&](auto&&...) { ++call_count; })}, layers);
    return call_count;
  };
  CHECK_FAILS(count_calls(Site::z, 3, {}), "hook layer 3 is out of range for z");
  CHECK_FAILS(count_calls(Site::final_norm, 2, {}), "hook layer 2 is out of range for final_norm");
  CHECK_FAILS(count_calls(Site::z, 2, {.end = 2}), "z of layer 2 would never be called");
  CHECK_FAILS(count_calls(Site::z, 0, {.first = 1}), "z of layer 0 would never be called");
  CHECK_FAILS(count_calls(Site::final_norm, 0, {.end = 2}), "final_norm of layer 0 would never be called");
  CHECK(count_calls(Site::z, 1, {.end = 2}) == 1);
  CHECK(count_calls(Site::z, std::nullopt, {.end = 2}) == 2);
  CHECK(count_calls(Site::final_norm, 0, {.first = 1}) == 1);
}

}  // namespace gpt2::test
