// Per-token updates, prompt log-probabilities and chunked prefill.

#include "gpt2/score.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {

TEST_CASE("prompt log-probabilities equal the scorer's after chunking, prefix sharing and cancellation", "[generate]") {
  EngineFixture fixture({.context_length = 1024});
  std::mt19937 random(GENERATE(1, 2, 3));
  Tokens base(900);
  std::ranges::generate(base, [&] { return static_cast<Token>(random() % 256); });

  Generator generator(fixture.engine, fixture.tokenizer, {});
  std::size_t streamed_count = 0;
  generator.enqueue({.prompt = {1},
                     .options = GenerateOptions{.max_tokens = 200, .ignore_eos = true},
                     .on_update = [&](auto&&...) { ++streamed_count; }});
  generator.step();

  std::vector<Tokens> prompts;
  std::map<std::size_t, Completion> completions;
  bool is_first_cancelled = false;
  for (std::size_t index = 0; index < 4; ++index) {
    Tokens& prompt =
        prompts.emplace_back(base.begin(), base.begin() + 700 + static_cast<std::ptrdiff_t>(random() % 200));
    prompt[600 + random() % 100] = 0;
    generator.enqueue(
        {.prompt = prompt,
         .options = GenerateOptions{.max_tokens = index % 2,
                                    .logprobs = 2,
                                    .is_cancelled = [&, index] { return index == 0 && is_first_cancelled; },
                                    .scores_prompt = true},
         .on_update = [&, index](std::size_t /*sample_index*/, const Completion& so_far, bool /*is_finished*/) {
           completions[index] = so_far;
         }});
  }
  generator.step();
  CHECK(streamed_count == 2);
  CHECK(completions.empty());
  is_first_cancelled = true;
  generator.drain();

  CHECK(streamed_count == 200);
  CHECK(completions.at(0).finish == FinishReason::cancelled);
  for (std::size_t index = 1; index < prompts.size(); ++index) {
    Engine engine(fixture.engine.model(), {1});
    const Scores expected = score(engine, fixture.tokenizer, prompts[index]);
    CHECK(completions.at(index).prompt_logprobs == std::vector(expected.logprobs.begin() + 1, expected.logprobs.end()));
    CHECK(completions.at(index).prompt_alternatives.back()[0].token == expected.top_ids[prompts[index].size() - 1]);
    CHECK(completions.at(index).ids.size() == index % 2);
  }
}

}  // namespace gpt2::test
