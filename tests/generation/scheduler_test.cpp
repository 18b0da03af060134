#include "gpt2/generate.hpp"

#include <numeric>

#include "gpt2/edits.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/engine_fixture.hpp"
#include "support/numbers.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

GenerateOptions create_random_options(Random& random) {
  const auto sample_bernoulli = [&] { return random.next_index(3) == 0; };
  GenerateOptions options{
      .max_tokens = 30 + random.next_index(90), .seed = random.next_index(1000), .ignore_eos = sample_bernoulli()};
  options.sampler.temperature = sample_bernoulli() ? 0 : random.next_float(0.3F, 2);
  options.sampler.top_k = sample_bernoulli() ? 0 : 1 + random.next_index(60);
  if (sample_bernoulli()) options.sampler.top_p = random.next_float(0.5F, 1);
  if (sample_bernoulli()) options.sampler.min_p = random.next_float(0, 0.2F);
  if (sample_bernoulli()) options.sampler.repetition_penalty = random.next_float(0.8F, 1.6F);
  if (sample_bernoulli()) options.sampler.no_repeat_ngram = 2 + random.next_index(3);
  if (sample_bernoulli())
    options.stop = {"e", "l", "é", "ab", std::string(1, static_cast<char>(32 + random.next_index(90)))};
  if (sample_bernoulli()) options.samples = 2 + random.next_index(2);
  if (sample_bernoulli()) options.min_tokens = random.next_index(40);
  if (sample_bernoulli()) options.ban = {"a", " the", "xy"};
  if (sample_bernoulli()) options.sampler.presence_penalty = random.next_float(-1, 1);
  if (sample_bernoulli()) options.sampler.frequency_penalty = random.next_float(-0.1F, 0.5F);
  if (sample_bernoulli()) options.sampler.logit_bias = {{'b', random.next_float(-3, 3)}, {200, -100}};
  if (!sample_bernoulli()) options.logprobs = random.next_index(4);
  return options;
}

/// Forces the output tokens by replacing the LM head's input with a large multiple of each token's embedding.
class ForcedTokensHook : public Hook {
 public:
  ForcedTokensHook(const TinyModel& tiny, Tokens forced_tokens)
      : embedding_(tiny.weights.at("wte.weight").values), forced_tokens_(std::move(forced_tokens)) {}
  [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override { return site == Site::final_norm; }
  void visit(Site /*site*/, std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) override {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const Token token = forced_tokens_[std::min(rows[row].position, forced_tokens_.size() - 1)];
      for (std::size_t i = 0; i < values.column_count; ++i)
        values[row][i] = 100 * embedding_[token * values.column_count + i];
    }
  }

 private:
  Floats embedding_;
  Tokens forced_tokens_;
};

}  // namespace

TEST_CASE("greedy decoding matches the reference model, including across context shifts", "[generate]") {
  EngineFixture fixture({.context_length = 16});
  Tokens window = Random(1).next_tokens(GENERATE(1, 15, 16), kTinyVocabSize);
  window.back() = 'a';  // A complete UTF-8 character, so that the text has only generated tokens.
  CAPTURE(window.size());
  const Completion completion =
      fixture.generate_one(window, {.max_tokens = 30, .sampler = kGreedy, .ignore_eos = true, .logprobs = 2});
  REQUIRE(completion.ids.size() == 30);
  std::size_t shift_count = 0;
  for (std::size_t step = 0; step < 30; ++step) {
    if (window.size() > 16) {
      window.erase(window.begin(), window.end() - 8);
      ++shift_count;
    }
    reference::Vector logprobs = reference::log_softmax(reference::forward(fixture.tiny_model, window).logits.back());
    window.push_back(static_cast<Token>(std::ranges::max_element(logprobs) - logprobs.begin()));
    REQUIRE(completion.ids[step] == window.back());
    std::ranges::sort(logprobs, std::greater());
    const Floats actual = {completion.logprobs[step], completion.alternatives[step].at(1).logprob};
    CHECK(compute_max_error(actual, std::span(logprobs).first(2), 5e-5) <= 1);
  }
  CHECK(completion.context_shifts == shift_count);
  CHECK(completion.text == fixture.tokenizer.decode(completion.ids));
}

TEST_CASE("speculative decoding and batching are bit-exact", "[generate]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  const Precision precision = GENERATE(Precision::fp32, Precision::int16, Precision::int8);
  // Nearly equal logits cause enough rejected draft tokens.
  EngineFixture fixture({.hidden_size = 45,
                         .intermediate_size = 70,
                         .context_length = 48,
                         .eos_token_id = "[268, 3]",
                         .embedding_scale = 0.2F},
                        {2, isa, precision});
  Random random(2);
  std::map<FinishReason, int> finish_counts;
  for (int trial = 0; trial < 60; ++trial) {
    CAPTURE(to_string(isa), to_string(precision), trial);
    GenerateOptions options = create_random_options(random);
    const std::vector<Edit> edits = {{Edit::Kind::scale, {Component::Kind::head, 0, 1}, 3}};
    const IndexList positions(trial % 2 == 0 ? "last" : "5-60", "position");
    if (trial % 5 == 0) options.hooks = {std::make_shared<Edits>(fixture.engine.config(), edits, positions)};
    std::vector<Tokens> prompts(1 + random.next_index(1 + trial % 4));
    for (Tokens& prompt : prompts)
      prompt = random.next_tokens(trial % 7 == 0 ? 47 + random.next_index(2) : random.next_index(40), kTinyVocabSize);

    const std::vector<Samples> speculative = fixture.generate_batch(prompts, options);
    options.draft = false;
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      REQUIRE(serialize_completions(speculative[index]) ==
              serialize_completions(fixture.generate_batch({prompts[index]}, options, 1 + index)[0]));
      ++finish_counts[speculative[index][0].finish];
    }
  }
  CHECK(finish_counts.size() == 3);
  if (isa == Isa::portable) return;  // It may be compute-bound, and then nothing is drafted.
  CHECK(fixture.accepted_draft_count > (precision == Precision::int8 ? 20 : 1000));  // int8 uses only n-gram lookup.
  CHECK(fixture.rejected_draft_count > 20);
}

TEST_CASE("speculative decoding is bit-exact on GPT-2", "[generate][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  Engine engine(Model(*directory), {.precision = GENERATE(Precision::fp32, Precision::int16, Precision::int8)});
  const Tokenizer tokenizer(*directory);
  for (const SamplerOptions& sampler :
       {kGreedy,
        {},
        {.repetition_penalty = 1.2F, .top_k = 0, .top_p = 0.9F},
        {.presence_penalty = 0.5F, .frequency_penalty = -0.2F, .logit_bias = {{3290, 6}}}}) {
    GenerateOptions options{.max_tokens = 40, .sampler = sampler, .seed = 1, .ignore_eos = true, .logprobs = 2};
    const Completion speculative = generate(engine, tokenizer, "The river bank was", options);
    options.draft = false;
    CHECK(serialize_completions({speculative}) ==
          serialize_completions({generate(engine, tokenizer, "The river bank was", options)}));
  }
}

TEST_CASE("Generator preserves output order and results when requests exceed kMaxSequences", "[generate]") {
  EngineFixture fixture({.layer_count = 1, .context_length = 700},
                        {2, Isa::automatic, GENERATE(Precision::fp32, Precision::int16, Precision::int8)});
  Random random(3);
  std::vector<Tokens> prompts(50);
  for (Tokens& prompt : prompts)
    prompt = random.next_tokens(1 + random.next_index(random.next_index(8) == 0 ? 700 : 20), kTinyVocabSize);
  GenerateOptions options{.max_tokens = 20, .seed = 9, .stop = {"a", "e", "i", "o", "u"}, .samples = 2};
  const std::vector<Samples> batched = fixture.generate_batch(prompts, options);
  options.samples = 1;
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    CHECK(serialize_completions({batched[index][0]}) ==
          serialize_completions(fixture.generate_batch({prompts[index]}, options, 1 + index)[0]));
  }
}

TEST_CASE("a request gives the same result alone and in a batch with other options", "[generate]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::int8);
  const bool draft = GENERATE(true, false);
  EngineFixture fixture({.context_length = 48, .eos_token_id = "[268, 3]"}, {2, Isa::automatic, precision});
  Random random(5);
  for (const std::size_t request_count : {2, 2, 3, 3, 12}) {
    const GenerateOptions defaults{.max_tokens = 9, .seed = 77, .draft = draft};
    const Tokens shared_prefix = random.next_tokens(6, kTinyVocabSize);
    std::vector<Request> requests(request_count);
    std::vector<Samples> batched;
    Generator generator(fixture.engine, fixture.tokenizer, defaults);
    for (std::size_t index = 0; index < request_count; ++index) {
      Request& request = requests[index];
      request.prompt = shared_prefix;
      request.prompt.push_back(static_cast<Token>(index));
      request.on_done = [&](Samples& samples) { batched.push_back(samples); };
      if (index != 3) request.options.emplace(create_random_options(random)).draft = draft;
      if (index == 4) request.options = GenerateOptions{.max_tokens = 5, .beams = 2};
      generator.submit(request);
    }
    generator.drain();
    for (std::size_t index = 0; index < request_count; ++index) {
      CAPTURE(to_string(precision), draft, request_count, index);
      GenerateOptions options = requests[index].options.value_or(defaults);
      options.draft = false;
      REQUIRE(serialize_completions(batched.at(index)) ==
              serialize_completions(fixture.generate_batch({requests[index].prompt}, options)[0]));
    }
  }
}

TEST_CASE("cancelling a request during prefill does not affect one that shares its prompt", "[generate]") {
  EngineFixture fixture;
  const Tokens prompt = Random(6).next_tokens(30, 100);
  const GenerateOptions options{.max_tokens = 8, .logprobs = 0};
  std::vector<Samples> results;
  const auto on_done = [&](Samples& samples) { results.push_back(samples); };
  Generator generator(fixture.engine, fixture.tokenizer, options);
  generator.submit(
      {.prompt = prompt, .on_done = on_done, .options = GenerateOptions{.is_cancelled = [] { return true; }}});
  generator.submit({.prompt = prompt, .on_done = on_done});
  generator.drain();
  CHECK(results.at(0)[0].finish == FinishReason::cancelled);
  CHECK(serialize_completions(results.at(1)) == serialize_completions({EngineFixture().generate_one(prompt, options)}));
}

TEST_CASE("a request with invalid options or other hooks is rejected on submission", "[generate]") {
  EngineFixture fixture;
  ForcedTokensHook forced_tokens(fixture.tiny_model, {'a'});
  Generator generator(fixture.engine, fixture.tokenizer, {});
  CHECK_FAILS(generator.submit({.options = GenerateOptions{.samples = 0}}), "samples must be from 1");
  CHECK_FAILS(generator.submit({.options = GenerateOptions{.hooks = followed_by({}, forced_tokens)}}),
              "hooks apply to the whole batch");
  CHECK_FALSE(generator.step());
}

TEST_CASE("each seed, line and sample index gives a different completion", "[generate]") {
  EngineFixture fixture;
  GenerateOptions options{.max_tokens = 20, .ignore_eos = true, .samples = 2};
  const std::vector<Samples> results = fixture.generate_batch({{1, 2}, {1, 2}}, options);
  CHECK(results[0][0].ids != results[0][1].ids);
  CHECK(results[0][0].ids != results[1][0].ids);
  CHECK(results[0][1].ids != results[1][0].ids);
  options.seed = 1;
  CHECK(fixture.generate_one({1, 2}, options).ids != results[0][0].ids);
}

TEST_CASE("generation ends at a stop string, EOS or max_tokens", "[generate]") {
  EngineFixture fixture({.head_count = 2, .hidden_size = 64});
  ForcedTokensHook forced_tokens(fixture.tiny_model, {'a', kTinyHello, 0xC3, 0xA9, kTinyEndOfText, 'z'});
  GenerateOptions options{.sampler = kGreedy, .hooks = followed_by({}, forced_tokens)};
  const auto check_completion = [&](const std::string& text, std::size_t id_count, FinishReason finish) {
    const Completion completion = fixture.generate_one({'>'}, options);
    CHECK(completion.text == text);
    CHECK(completion.ids.size() == id_count);
    CHECK(completion.finish == finish);
  };
  check_completion("aHelloé", 4, FinishReason::eos);
  options.max_tokens = SIZE_MAX;
  check_completion("aHelloé", 4, FinishReason::eos);
  options.stop = {"ell"};
  check_completion("aH", 2, FinishReason::stop);
  options.stop = {">a", "é!"};  // Neither the prompt nor a partial match counts.
  check_completion("aHelloé", 4, FinishReason::eos);
  options.max_tokens = 3;
  check_completion("aHello\uFFFD", 3, FinishReason::length);
  options.max_tokens = 0;
  check_completion("", 0, FinishReason::length);
  options.max_tokens = 6;
  options.ignore_eos = true;
  check_completion("aHelloé<|endoftext|>z", 6, FinishReason::length);
  options.max_tokens = 1;
  CHECK(fixture.generate_one({'>', 'a', kTinyHello, 0xC3}, options).text ==
        "é");  // The prompt ends with its first byte.
}

TEST_CASE("an empty prompt starts from BOS", "[generate]") {
  EngineFixture fixture;
  CHECK(generate(fixture.engine, fixture.tokenizer, "", {.seed = 3}).ids ==
        fixture.generate_one({kTinyEndOfText}, {.seed = 3}).ids);
}

TEST_CASE("padding ids are never sampled, and an id without an embedding fails only when used", "[generate]") {
  EngineFixture padded({.vocab_size = 600},
                       {1, Isa::automatic, GENERATE(Precision::fp32, Precision::int16, Precision::int8)});
  for (const GenerateOptions& options : {GenerateOptions{.sampler = kGreedy, .ignore_eos = true},
                                         {.sampler = {.temperature = 5, .top_k = 0}, .ignore_eos = true},
                                         {.max_tokens = 20, .ignore_eos = true, .beams = 3}}) {
    CHECK(std::ranges::max(padded.generate_one({1}, options).ids) <= kTinyEndOfText);
  }
  EngineFixture truncated({.vocab_size = kTinyVocabSize - 1});
  CHECK(generate(truncated.engine, truncated.tokenizer, "Hello", {.max_tokens = 5}).ids.size() == 5);
  CHECK_FAILS(generate(truncated.engine, truncated.tokenizer, "<|endoftext|>"), "no row");
}

TEST_CASE("padding ids with large logits do not displace the int8 top-k candidates", "[generate]") {
  TinyModel tiny({.vocab_size = 900, .tie_word_embeddings = false});
  std::vector<float>& head = tiny.weights.at("lm_head.weight").values;
  for (float& weight : std::span(head).subspan(kTinyVocabSize * tiny.options.hidden_size)) weight *= 20;
  tiny.save();
  Engine engine(Model(tiny.path()), {1, Isa::automatic, Precision::int8});
  const Tokenizer tokenizer(tiny.path());
  for (const char* prompt : {"Hello", "a", "the cat", "123"}) {
    GenerateOptions options{.max_tokens = 50, .sampler = kGreedy, .ignore_eos = true};
    const Tokens without_logprobs = generate(engine, tokenizer, prompt, options).ids;
    options.logprobs = 0;  // Log-probabilities use the full LM head.
    CHECK(without_logprobs == generate(engine, tokenizer, prompt, options).ids);
  }
}

TEST_CASE("an exhaustive beam search finds the most probable sequence", "[generate]") {
  EngineFixture fixture(
      {.vocab_size = 5, .eos_token_id = "null", .seed = static_cast<std::uint32_t>(GENERATE(1, 2, 3, 4))});
  std::pair<double, Tokens> best = {-kInf, {}};
  for (int combination = 0; combination < 125; ++combination) {
    const Tokens sequence = {4, 0, combination / 25, combination / 5 % 5, combination % 5};
    const reference::Table logits = reference::forward(fixture.tiny_model, sequence).logits;
    double sum = 0;
    for (std::size_t position = 2; position < sequence.size(); ++position)
      sum += reference::log_softmax(logits[position - 1])[sequence[position]];
    best = std::max(best, {sum, Tokens(sequence.begin() + 2, sequence.end())});
  }
  const Completion completion = fixture.generate_one({4, 0}, {.max_tokens = 3, .beams = 25, .logprobs = 0});
  CHECK(completion.ids == best.second);
  CHECK(std::abs(std::accumulate(completion.logprobs.begin(), completion.logprobs.end(), 0.0) - best.first) < 1e-4);
}

TEST_CASE("a long beam search reports the log-probabilities of the sequence that it returns", "[generate]") {
  EngineFixture fixture;
  Tokens sequence = {1, 2, 3};
  const Completion completion =
      fixture.generate_one(sequence, {.max_tokens = 62, .ignore_eos = true, .beams = 4, .logprobs = 0});
  REQUIRE(completion.ids.size() == 62);
  sequence.insert(sequence.end(), completion.ids.begin(), completion.ids.end() - 1);
  const reference::Table logits = reference::forward(fixture.tiny_model, sequence).logits;
  reference::Vector expected;
  for (std::size_t step = 0; step < 62; ++step)
    expected.push_back(reference::log_softmax(logits[2 + step])[completion.ids[step]]);
  CHECK(compute_max_error(completion.logprobs, expected, 5e-5) <= 1);
}

TEST_CASE("a prompt beyond the context length and incompatible options are rejected", "[generate]") {
  EngineFixture fixture;
  CHECK_FAILS(fixture.generate_one(Tokens(65, 1), {}), "65 tokens, but the context length is 64");
  CHECK_FAILS(fixture.generate_one({1, 2}, {.max_tokens = 64, .beams = 2}), "cannot go past the context");
  CHECK_FAILS(fixture.generate_one({1, 2}, {.max_tokens = SIZE_MAX, .beams = 2}), "cannot go past the context");
  const std::vector<GenerateOptions> invalid_options = {
      {.stop = {""}},          {.samples = 0}, {.beams = 0}, {.samples = 2, .beams = 2}, {.stop = {"a"}, .beams = 2},
      {.length_penalty = kNan}};
  for (const GenerateOptions& options : invalid_options)
    CHECK_THROWS_AS(fixture.generate_one({1}, options), UsageError);
}

TEST_CASE("NaN in the LM head row of an unsampled token is an error", "[generate]") {
  TinyModel tiny({.tie_word_embeddings = false});
  tiny.weights.at("lm_head.weight").values[100] = kNan;
  tiny.save();
  Engine engine(Model(tiny.path()), {1, Isa::automatic, GENERATE(Precision::fp32, Precision::int16, Precision::int8)});
  const std::size_t beams = GENERATE(1, 2);
  CHECK_FAILS(generate(engine, Tokenizer(tiny.path()), "a", {.sampler = kGreedy, .beams = beams}),
              "lm_head.weight holds NaN");
}

}  // namespace gpt2::test
