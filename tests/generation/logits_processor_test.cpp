#include <thread>

#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {

TEST_CASE("greedy decoding with a bias and penalties matches the reference model", "[generate]") {
  EngineFixture fixture;
  const SamplerOptions sampler{
      .temperature = 0, .presence_penalty = 1.5F, .frequency_penalty = -0.4F, .logit_bias = {{7, 3}, {'a', 2}}};
  const Tokens prompt = {7, 7, 'a'};
  const Tokens actual = fixture.generate_one(prompt, {.max_tokens = 20, .sampler = sampler, .ignore_eos = true}).ids;
  Tokens sequence = prompt;
  Tokens expected;
  while (expected.size() < 20) {
    reference::Vector logits = reference::forward(fixture.tiny_model, sequence).logits.back();
    logits[7] += 3;
    logits['a'] += 2;
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const auto count = static_cast<double>(std::ranges::count(expected, static_cast<Token>(token)));
      logits[token] -= count > 0 ? 1.5 - 0.4 * count : 0;
    }
    expected.push_back(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
    sequence.push_back(expected.back());
  }
  CHECK(actual == expected);
  for (const Token token : {Token{-1}, static_cast<Token>(kTinyVocabSize)})
    CHECK_FAILS(fixture.generate_one(prompt, {.sampler = {.logit_bias = {{token, 1}}}}), "token id of a logit bias");
}

TEST_CASE("a logits processor equals the logit bias that it applies, in every decoding mode", "[generate]") {
  EngineFixture fixture({}, {2, Isa::automatic, GENERATE(Precision::fp32, Precision::int8)});
  const std::vector<Tokens> prompts = {{1, 2, 'a'}, {'b'}};
  for (GenerateOptions options :
       {GenerateOptions{.sampler = kGreedy}, {.samples = 3}, {.sampler = {.top_k = 0, .top_p = 0.9F}}, {.beams = 3}}) {
    options.max_tokens = 20;
    options.logprobs = 1;
    const std::vector<Samples> unbiased = fixture.generate_batch(prompts, options);
    const Token first_token = unbiased[0][0].ids.at(0);
    options.sampler.logit_bias = {{first_token, -100}};
    const std::vector<Samples> expected = fixture.generate_batch(prompts, options);
    CHECK(expected[0][0].ids != unbiased[0][0].ids);
    options.sampler.logit_bias.clear();
    options.sampler.logits_processor = [&](auto /*ids*/, std::span<float> logits) { logits[first_token] = -kInf; };
    const std::vector<Samples> actual = fixture.generate_batch(prompts, options);
    for (std::size_t index = 0; index < prompts.size(); ++index)
      CHECK(serialize_completions(actual[index]) == serialize_completions(expected[index]));
  }
}

TEST_CASE("a logits processor sees each real prefix once, on the calling thread", "[generate]") {
  EngineFixture fixture({.context_length = 16}, {2});
  std::vector<Tokens> actual;
  const std::thread::id caller = std::this_thread::get_id();
  GenerateOptions options{.max_tokens = 30, .sampler = kGreedy, .ignore_eos = true};
  options.sampler.logits_processor = [&](std::span<const Token> ids, auto /*logits*/) {
    if (std::this_thread::get_id() == caller) actual.emplace_back(ids.begin(), ids.end());
  };
  const std::vector<Tokens> prompts = {{1, 2, 1, 2, 'a'}, {3, 3, 'b'}};
  const std::vector<Samples> results = fixture.generate_batch(prompts, options);
  std::vector<Tokens> expected;
  for (std::size_t step = 0; step < options.max_tokens; ++step) {
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      std::copy_n(results[index][0].ids.begin(), step, std::back_inserter(expected.emplace_back(prompts[index])));
    }
  }
  CHECK(actual == expected);
}

TEST_CASE("a logits processor's error leaves the engine usable", "[generate]") {
  EngineFixture fixture({}, {2});
  GenerateOptions options{.max_tokens = 8, .beams = GENERATE(1U, 3U)};
  const Tokens expected = fixture.generate_one({'a'}, options).ids;
  const auto generate_with = [&](const std::function<void(std::span<float>)>& edit_logits) {
    options.sampler.logits_processor = [&](std::span<const Token> ids, std::span<float> logits) {
      if (ids.size() == 3) edit_logits(logits);
    };
    return fixture.generate_one({'a'}, options).ids;
  };
  CHECK_FAILS(generate_with([](auto logits) { logits[5] = kNan; }), "token id 5 to nan");
  CHECK_FAILS(generate_with([](auto logits) { logits[5] = kInf; }), "token id 5 to inf");
  CHECK_FAILS(generate_with([](auto logits) { std::ranges::fill(logits, -kInf); }), "every logit is -inf");
  CHECK_THROWS_AS(generate_with([](auto /*logits*/) { throw std::range_error("user error"); }), std::range_error);
  CHECK_THROWS_AS(generate_with([&](auto /*logits*/) { fixture.generate_one({'b'}, {}); }), UsageError);
  CHECK(generate_with([](auto /*logits*/) {}) == expected);
}

}  // namespace gpt2::test
