// Exceptions, cancellation and lifetimes of hooks and callbacks.

#include "gpt2/activations.hpp"
#include "gpt2/score.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {
namespace {

/// Not a std::exception, like a foreign language's exception.
struct Interrupt {};

/// Throws once, after `remaining_calls` calls.
struct FaultInjector {
  void operator()() {
    if (remaining_calls-- == 0) throw Interrupt();
  }
  [[nodiscard]] bool has_thrown() const { return remaining_calls < 0; }
  long remaining_calls = 1L << 40;
};

/// A read-only hook with a signature, so that prefix caching and speculative decoding stay enabled.
struct ThrowingHook : Hook {
  explicit ThrowingHook(FaultInjector& fault_injector) : injector(fault_injector) {}
  [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override { return site == Site::q; }
  void visit(Site /*site*/, std::size_t /*layer*/, std::span<const Row> /*rows*/, MatrixView /*values*/) override {
    injector();
  }
  [[nodiscard]] std::optional<std::string> signature(const PositionContext& /*landmarks*/) const override { return ""; }
  FaultInjector& injector;
};

/// Returns whether `action` was interrupted.
bool is_interrupted(const std::function<void()>& action) {
  try {
    action();
  } catch (const Interrupt&) {
    return true;
  }
  return false;
}

}  // namespace

TEST_CASE("Generator resumes with identical output after an exception at any point", "[interruption]") {
  const std::string source = GENERATE("hook", "before_each_layer", "on_text", "is_cancelled");
  const std::size_t beams = GENERATE(1, 2);
  EngineFixture fixture({.context_length = 16});
  const std::vector<Tokens> prompts = {{1, 2, 3, 4, 5, 6}, {1, 2, 3, 4, 9}};
  // Without beams, generation exceeds the context length.
  GenerateOptions options{.max_tokens = beams == 1 ? 40U : 6U, .ignore_eos = true, .beams = beams, .logprobs = 0};
  const std::vector<Samples> expected = fixture.generate_batch(prompts, options);

  FaultInjector injector;
  const auto inject_at = [&](const char* location) {
    if (source == location) injector();
  };
  if (source == "hook") options.hooks = {std::make_shared<ThrowingHook>(injector)};
  options.is_cancelled = [&] {
    inject_at("is_cancelled");
    return false;
  };
  long call_count = 0;
  do {
    CAPTURE(source, beams, call_count);
    injector.remaining_calls = call_count++;
    Engine engine(fixture.engine.model(),
                  {.thread_count = 1, .before_each_layer = [&] { inject_at("before_each_layer"); }});
    Generator generator(engine, fixture.tokenizer, options);
    std::vector<Samples> results;
    std::vector<std::string> streamed(prompts.size());
    bool interrupted = false;
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      const auto on_text = [&, index](std::string_view text) {
        streamed[index] += text;
        inject_at("on_text");
      };
      const Request request{prompts[index], 1 + index, [&](Samples& samples) { results.push_back(samples); }, on_text};
      interrupted |= is_interrupted([&] { generator.submit(request); });
    }
    interrupted |= is_interrupted([&] { generator.drain(); });
    if (interrupted) generator.drain();
    REQUIRE(interrupted == injector.has_thrown());
    REQUIRE(results.size() == prompts.size());
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      REQUIRE(serialize_completions(results[index]) == serialize_completions(expected[index]));
      REQUIRE(streamed[index] == expected[index][0].text);
    }
  } while (injector.has_thrown());
  CHECK(call_count > 2);
}

TEST_CASE("an interrupted call leaves no incomplete entries in the prefix cache", "[interruption]") {
  const bool in_hook = GENERATE(true, false);
  const int task = GENERATE(0, 1, 2);
  EngineFixture fixture({.layer_count = 3, .context_length = 700});
  const Tokens ids = Random(1).next_tokens(650, 128);  // Two passes.
  FaultInjector injector;
  const Hooks hooks = in_hook ? Hooks{std::make_shared<ThrowingHook>(injector)} : Hooks{};
  const auto run = [&](Engine& engine) -> Floats {
    if (task == 2) {
      const GenerateOptions options{.max_tokens = 3, .logprobs = 0, .hooks = hooks};
      return generate(engine, fixture.tokenizer, fixture.tokenizer.decode(ids), options).logprobs;
    }
    const Array<float> values = task == 0
                                    ? score(engine, fixture.tokenizer, ids, {.hooks = hooks}).logprobs
                                    : activations(engine, fixture.tokenizer, {.ids = ids}, {.hooks = hooks}).values;
    return {values.begin(), values.end()};
  };
  const Floats expected = run(fixture.engine);
  for (long call_count = 0; call_count < 6; ++call_count) {
    CAPTURE(in_hook, task, call_count);
    EngineOptions options{2};
    if (!in_hook) options.before_each_layer = std::ref(injector);
    Engine engine(fixture.engine.model(), options);
    injector.remaining_calls = call_count;
    REQUIRE_THROWS_AS(run(engine), Interrupt);
    CHECK(is_bit_exact(run(engine), expected));
  }
}

TEST_CASE("Scorer drops unfinished documents after an exception and accepts new ones", "[interruption]") {
  EngineFixture fixture;
  FaultInjector injector{1};
  Scorer scorer(fixture.engine, fixture.tokenizer, {.hooks = {std::make_shared<ThrowingHook>(injector)}});
  std::vector<Scores> results;
  const auto append_result = [&](const Scores& scores) { results.push_back(scores); };
  scorer.submit({1, 2, 3, 4}, 0, append_result);
  CHECK_THROWS_AS(scorer.drain(), Interrupt);
  scorer.submit({1, 2, 3, 5}, 0, append_result);
  scorer.drain();
  REQUIRE(results.size() == 1);
  CHECK(is_bit_exact(results[0].logprobs, score(fixture.engine, fixture.tokenizer, Tokens{1, 2, 3, 5}).logprobs));
}

TEST_CASE("a hook or streaming callback cannot re-enter the engine", "[interruption]") {
  EngineFixture fixture;
  const Rows expected = compute_logits(fixture.engine, {1, 2});
  const auto run = [&](auto&&...) { compute_logits(fixture.engine, {3}); };
  CHECK_FAILS(compute_logits(fixture.engine, {1, 2}, {hook_at(Site::z, 1, run)}), "cannot run the engine");
  Generator generator(fixture.engine, fixture.tokenizer, {.ignore_eos = true});
  generator.submit({.prompt = {1, 2}, .on_text = run});
  CHECK_FAILS(generator.drain(), "cannot run the engine");
  CHECK(is_bit_exact(compute_logits(fixture.engine, {1, 2}), expected));
}

TEST_CASE("Generator, Scorer and Dumper own their hooks, and Engine does not", "[interruption]") {
  EngineFixture fixture;
  std::size_t row_count = 0;
  std::vector<std::weak_ptr<Hook>> weak_hooks;
  const auto make_hooks = [&] {
    Hooks hooks = {hook_at(Site::resid_pre, 0,
                           [&](std::size_t, std::span<const Row> rows, MatrixView) { row_count += rows.size(); })};
    weak_hooks.emplace_back(hooks[0]);
    return hooks;
  };
  const auto count_alive = [&] { return std::ranges::count(weak_hooks, false, &std::weak_ptr<Hook>::expired); };
  {
    Generator generator(fixture.engine, fixture.tokenizer, {.max_tokens = 1, .hooks = make_hooks()});
    Scorer scorer(fixture.engine, fixture.tokenizer, {.hooks = make_hooks()});
    ActivationDumper dumper(fixture.engine, fixture.tokenizer, {.hooks = make_hooks()});
    REQUIRE(count_alive() == 3);
    generator.submit({{1, 2, 3}});
    scorer.submit({1, 2, 3}, 0, [](const Scores&) {});
    dumper.submit(dumper.prepare({"abc"}), [](const Activations&) {});
    generator.drain();
    scorer.drain();
    dumper.drain();
  }
  CHECK(row_count == 3 + 2 + 3);
  CHECK(count_alive() == 0);
}

TEST_CASE("a cancelled completion is a prefix of the full completion", "[interruption]") {
  EngineFixture fixture;
  GenerateOptions options{.max_tokens = 60, .ignore_eos = true, .draft = GENERATE(true, false)};
  const Completion baseline = fixture.generate_one({1, 2}, options);
  std::size_t last_size = 0;
  for (std::size_t poll_limit = 0; poll_limit < 30; ++poll_limit) {
    CAPTURE(poll_limit);
    options.is_cancelled = [poll_count = std::size_t{0}, poll_limit]() mutable { return poll_count++ >= poll_limit; };
    const Completion partial = fixture.generate_one({1, 2}, options);
    CHECK(partial.finish == FinishReason::cancelled);
    REQUIRE(partial.ids.size() <= poll_limit);
    CHECK(partial.ids == Tokens(baseline.ids.data(), baseline.ids.data() + partial.ids.size()));
    CHECK(partial.text == fixture.tokenizer.decode(partial.ids));
    last_size = partial.ids.size();
  }
  CHECK(last_size >= 14);  // is_cancelled is polled before each pass and after each token.
  options.is_cancelled = nullptr;
  CHECK(serialize_completions({fixture.generate_one({1, 2}, options)}) == serialize_completions({baseline}));
}

TEST_CASE("cancellation ends running, waiting and beam search requests", "[interruption]") {
  EngineFixture fixture;
  GenerateOptions options{.max_tokens = 30, .ignore_eos = true};
  SECTION("more samples than batch slots") { options.samples = 50; }
  SECTION("beams") { options.beams = 3; }
  std::size_t poll_count = 0;
  options.is_cancelled = [&] { return ++poll_count > 5; };
  for (const Samples& samples : fixture.generate_batch({{1, 2}, {1, 2, 3}}, options)) {
    CHECK(std::ranges::count(samples, FinishReason::cancelled, &Completion::finish) == std::ssize(samples));
    for (const Completion& sample : samples) CHECK(sample.ids.size() <= 5);
  }
}

}  // namespace gpt2::test
