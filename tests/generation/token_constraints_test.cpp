#include "reference/gpt2.hpp"
#include "support/engine_fixture.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

/// Greedy decoding with the reference model. The tokens of each banned string are its bytes.
Tokens generate_reference_ids(const TinyModel& tiny, Tokens sequence, Token eos_token, const GenerateOptions& options) {
  Tokens ids;
  while (ids.size() < options.max_tokens) {
    reference::Vector logits = reference::forward(tiny, sequence).logits.back();
    const std::string history(sequence.begin(), sequence.end());
    for (const std::string& banned : options.ban) {
      if (history.ends_with(banned.substr(0, banned.size() - 1))) logits[banned.back()] = -kInf;
    }
    if (ids.size() < options.min_tokens) logits[eos_token] = -kInf;
    const auto best = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
    sequence.push_back(best);
    ids.push_back(best);
    if (best == eos_token) break;  // It is not a special token, so it is kept.
  }
  return ids;
}

}  // namespace

TEST_CASE("greedy decoding with ban and min_tokens matches the reference model", "[generate]") {
  // All tokens are control characters, so no BPE merge applies.
  constexpr Token kEos = 5;
  EngineFixture fixture({.vocab_size = 9, .tie_word_embeddings = false, .eos_token_id = std::to_string(kEos)});
  Random random(1);
  int changed_by_ban = 0;
  int changed_by_min_tokens = 0;
  for (int trial = 0; trial < 60; ++trial) {
    CAPTURE(trial);
    const Tokens prompt = random.next_tokens(3 + random.next_index(5), 9);
    GenerateOptions options{.max_tokens = 16, .sampler = kGreedy, .draft = trial % 2 == 0};
    const Tokens unconstrained = fixture.generate_one(prompt, options).ids;
    options.min_tokens = trial % 3 == 0 ? unconstrained.size() + random.next_index(2) : random.next_index(20);
    const Tokens with_min_tokens = generate_reference_ids(fixture.tiny_model, prompt, kEos, options);
    CHECK(fixture.generate_one(prompt, options).ids == with_min_tokens);
    changed_by_min_tokens += with_min_tokens != unconstrained ? 1 : 0;
    if (with_min_tokens.empty()) continue;

    // Ban substrings of the output. They may start in the prompt.
    std::string output_bytes(prompt.end() - 2, prompt.end());
    output_bytes.append(with_min_tokens.begin(), with_min_tokens.end());
    for (int count = 0; count < 2; ++count) {
      const std::size_t size = 1 + random.next_index(3);
      options.ban.push_back(output_bytes.substr(3 + random.next_index(with_min_tokens.size()) - size, size));
    }
    const Tokens banned = generate_reference_ids(fixture.tiny_model, prompt, kEos, options);
    CHECK(fixture.generate_one(prompt, options).ids == banned);
    changed_by_ban += banned != with_min_tokens ? 1 : 0;
  }
  CHECK(changed_by_ban > 30);
  CHECK(changed_by_min_tokens > 10);
}

TEST_CASE("ban and min_tokens hold in greedy decoding, sampling and beam search, in fp32 and int8", "[generate]") {
  EngineFixture fixture({.eos_token_id = "[268, 3, 4, 5, 6, 7, 8, 9]"},
                        {1, Isa::automatic, GENERATE(Precision::fp32, Precision::int8)});
  for (GenerateOptions options : {GenerateOptions{.sampler = kGreedy}, {.samples = 20}, {.beams = 3}}) {
    options.max_tokens = 50;
    options.min_tokens = 40;
    for (char character = '!'; character <= '~'; ++character) options.ban.emplace_back(1, character);
    const std::vector<Samples> results = fixture.generate_batch({{1, 2}}, options);
    for (const Completion& sample : results[0]) {
      CHECK(sample.ids.size() >= 40);
      CHECK(std::ranges::none_of(sample.ids, [](Token id) { return id >= '!' && id <= '~'; }));
    }
  }
}

TEST_CASE("an empty ban, or a ban of every token, is rejected", "[generate]") {
  EngineFixture fixture({.vocab_size = 3, .eos_token_id = "0"});
  CHECK_THROWS_AS(fixture.generate_one({1}, {.ban = {""}}), UsageError);
  CHECK_FAILS(fixture.generate_one({1}, {.ban = {"a"}}), "no row");
  CHECK_FAILS(fixture.generate_one({1}, {.min_tokens = 1, .ban = {"\1", "\2"}}), "every token is banned");
  CHECK(fixture.generate_one({1}, {.ban = {"\1", "\2"}}).finish == FinishReason::eos);
}

TEST_CASE("GPT-2 gives transformers' text with bad_words_ids and min_new_tokens", "[generate][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  Engine engine{Model(*directory)};
  const Tokenizer tokenizer(*directory);
  const auto generate_text = [&](const char* prompt, GenerateOptions options) {
    options.max_tokens = 12;
    options.sampler = kGreedy;
    return generate(engine, tokenizer, prompt, options).text;
  };
  const std::vector<std::string> ban = {" a", " of the", " flooded"};
  CHECK(generate_text("The river bank was", {.ban = ban}) == " built in the early 1800s, and was built in the");
  CHECK(generate_text("The river bank was", {.beams = 3, .ban = ban}) ==
        " built in the late 19th century, and it has been");
  const char* const eos_prompt = "Thanks for reading!\n\nAdvertisements";
  CHECK(generate_text(eos_prompt, {}).empty());
  CHECK(generate_text(eos_prompt, {.min_tokens = 5}) == "\n\nShare this: Twitter\n\nFacebook\n\nGoogle");
  CHECK(generate_text("All rights reserved.", {.beams = 3, .min_tokens = 5}) ==
        " Do not reproduce without permission.");
}

}  // namespace gpt2::test
