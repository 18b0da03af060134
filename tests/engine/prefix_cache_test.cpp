// Prefix caching must skip work and be bit-exact.

#include "gpt2/activations.hpp"
#include "gpt2/edits.hpp"
#include "gpt2/score.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {
namespace {

/// Counts the rows that are computed, and adds a multiple of `shift` to each.
class CountingHook : public Hook {
 public:
  explicit CountingHook(bool has_signature, float shift = 0) : has_signature_(has_signature), shift_(shift) {}
  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return site == Site::resid_pre && layer == 0;
  }
  void visit(Site /*site*/, std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) override {
    count_ += rows.size();
    prompt_row_count +=
        std::ranges::count_if(rows, [](const Row& row) { return row.position <= row.position_context.last_position; });
    for (std::size_t row = 0; row < rows.size(); ++row)
      values[row][0] += shift_ * static_cast<float>(1 + rows[row].position % 3);
  }
  [[nodiscard]] std::optional<std::string> signature(const PositionContext& /*landmarks*/) const override {
    return has_signature_ ? std::optional(std::to_string(shift_)) : std::nullopt;
  }
  std::size_t take_count() { return std::exchange(count_, 0); }

  std::size_t prompt_row_count = 0;  ///< Excludes generated and draft tokens.

 private:
  bool has_signature_;
  float shift_;
  std::size_t count_ = 0;
};

/// Each document's result, as bytes.
using Results = std::vector<std::string>;
using Task = std::function<Results(Engine&, const Tokenizer&, const std::vector<EncodedDocument>&, const Hooks&)>;

template <class Numbers>
std::string to_bytes(const Numbers& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()),
          reinterpret_cast<const char*>(numbers.data() + numbers.size())};
}

Task make_score_task(const ScoreOptions& base = {}) {
  return [base](Engine& engine, const Tokenizer& tokenizer, const std::vector<EncodedDocument>& documents,
                const Hooks& hooks) {
    ScoreOptions options = base;
    options.hooks = hooks;
    Results results;
    Scorer scorer(engine, tokenizer, options);
    for (const EncodedDocument& text : documents) {
      scorer.submit(text, [&](const ScoredText& result) {
        const Scores& scores = result.scores;
        results.push_back(to_bytes(scores.logprobs) + to_bytes(scores.entropies) + to_bytes(scores.top_ids) +
                          to_bytes(scores.ranks) + to_bytes(scores.boundaries));
      });
    }
    scorer.drain();
    return results;
  };
}

Task make_dump_task(const DumpOptions& base = {}) {
  return [base](Engine& engine, const Tokenizer& tokenizer, const std::vector<EncodedDocument>& documents,
                const Hooks& hooks) {
    DumpOptions options = base;
    options.hooks = hooks;
    Results results;
    ActivationDumper dumper(engine, tokenizer, options);
    for (const EncodedDocument& text : documents) {
      dumper.submit(text, [&](const Activations& result) {
        results.push_back(to_bytes(result.values) + to_bytes(result.indices));
      });
    }
    dumper.drain();
    return results;
  };
}

/// Appends each prompt plus completion to `generated`, unless it is null.
Task make_generate_task(const GenerateOptions& base, std::vector<Tokens>* generated = nullptr) {
  return [=](Engine& engine, const Tokenizer& tokenizer, const std::vector<EncodedDocument>& documents,
             const Hooks& hooks) {
    GenerateOptions options = base;
    options.hooks = hooks;
    Results results;
    Generator generator(engine, tokenizer, options);
    for (const EncodedDocument& text : documents) {
      const auto on_done = [&](Samples& samples) {
        results.push_back(serialize_completions(samples));
        if (generated == nullptr) return;
        Tokens& all_ids = generated->emplace_back(text.ids);
        all_ids.insert(all_ids.end(), samples[0].ids.begin(), samples[0].ids.end());
      };
      generator.submit({.prompt = text.ids, .on_done = on_done, .at = text.document.edit_positions});
    }
    generator.drain();
    return results;
  };
}

Task make_logits_task(SlidingWindow windows) {
  return [=](Engine& engine, const Tokenizer& /*tokenizer*/, const std::vector<EncodedDocument>& documents,
             const Hooks& hooks) {
    Results results;
    for (const EncodedDocument& text : documents)
      results.push_back(to_bytes(compute_all_logits(engine, text, hooks, windows)));
    return results;
  };
}

template <class T>
T pick_random(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random.next_index(choices.size())];
}

IndexList make_random_positions(Random& random) {
  return {pick_random(random, {"last", "last", "-2", "0", "3", "2-6", "4-last", "3--2", "0,last"}), "position"};
}

/// Draws from a small set, so that identical and nearly identical hooks are often consecutive.
Hooks make_random_hooks(Random& random, const Config& config) {
  Hooks hooks;
  for (auto count = pick_random(random, {0, 1, 1, 1, 2}); count > 0; --count) {
    if (random.next_index(4) == 0) {
      hooks.push_back(std::make_shared<CountingHook>(random.next_index(2) == 0, pick_random(random, {0.5F, 1.0F})));
      continue;
    }
    const Edit edit = pick_random<Edit>(random, {{Edit::Kind::set, {Component::Kind::neuron, 0, 1}, 3},
                                                 {Edit::Kind::set, {Component::Kind::neuron, 0, 1}, 4},
                                                 {Edit::Kind::set, {Component::Kind::neuron, 0, 2}, 3},
                                                 {Edit::Kind::scale, {Component::Kind::neuron, 0, 1}, 3},
                                                 {Edit::Kind::ablate, {Component::Kind::head, 0, 0}},
                                                 {Edit::Kind::ablate, {Component::Kind::head, 1, 0}},
                                                 {Edit::Kind::ablate, {Component::Kind::attention, 0}}});
    const IndexList at = random.next_index(3) == 0 ? IndexList() : make_random_positions(random);
    hooks.push_back(std::make_shared<Edits>(config, std::vector{edit}, at));
  }
  return hooks;
}

DumpOptions make_random_dump_options(Random& random, SlidingWindow windows, bool fits_window) {
  DumpOptions options{.site = pick_random(random, {Site::mlp_post, Site::mlp_post, Site::k, Site::final_norm})};
  if (fits_window && random.next_index(6) == 0) return {.site = Site::attn_pattern};
  options.windows = windows;
  if (options.site != Site::final_norm) options.layers = {pick_random(random, {"0", "1", "last", "0-last"}), "layer"};
  if (random.next_index(2) == 0) {
    IndexList& columns = options.site == Site::k && random.next_index(2) == 0 ? options.heads : options.neurons;
    columns = {pick_random(random, {"0-1", "1-2"}), "column"};
  }
  if (random.next_index(3) == 0) options.positions = {pick_random(random, {"last", "1-5", "1,last"}), "position"};
  if (random.next_index(3) == 0) options.top = 1;
  if (random.next_index(4) == 0) options.pool = pick_random(random, {Pool::mean, Pool::last});
  if (fits_window && random.next_index(6) == 0) options.generate = {.max_tokens = 6};
  return options;
}

GenerateOptions make_random_generate_options(Random& random, bool fits_context) {
  if (fits_context && random.next_index(4) == 0) return {.max_tokens = 5, .beams = 3, .logprobs = 0};
  return {.max_tokens = 1 + random.next_index(25),
          .seed = random.next_index(2),
          .stop = {"e", "t"},
          .samples = 1 + random.next_index(2),
          .logprobs = 1};
}

/// Truncates and extends one of the latest sequences.
Tokens make_related_tokens(Random& random, const std::vector<Tokens>& history, std::size_t max_length) {
  Tokens ids = history[history.size() - 1 - random.next_index(std::min<std::size_t>(history.size(), 8))];
  if (random.next_index(2) == 0) ids.resize(ids.size() - random.next_index(ids.size() / 2 + 1));
  if (random.next_index(2) == 0) {
    for (const Token id : random.next_tokens(random.next_index(max_length / 3), 3)) ids.push_back('a' + id);
  }
  if (random.next_index(4) == 0) ids[random.next_index(ids.size())] = ' ';
  ids.resize(std::clamp<std::size_t>(ids.size(), 2, max_length), 'a');
  return ids;
}

}  // namespace

TEST_CASE("random call sequences are bit-exact with uncached, unbatched runs", "[prefix_cache]") {
  const std::uint32_t seed = GENERATE(range(0, 6));
  const auto precision = static_cast<Precision>(seed % 3);
  const std::size_t context = seed < 3 ? 40 : 200;  // The longer documents need several passes.
  EngineFixture fixture({.layer_count = 3, .context_length = context}, {2, Isa::automatic, precision});
  Random random(seed);
  std::vector<Tokens> history = {random.next_tokens(context / 2, 128)};
  Hooks hooks;
  std::size_t cached_row_count = 0;
  std::size_t uncached_row_count = 0;
  for (int call = 0; call < (seed < 3 ? 400 : 100); ++call) {
    if (random.next_index(3) == 0) hooks = make_random_hooks(random, fixture.engine.config());
    const std::size_t max_length = pick_random(random, {context - 6, context, 2 * context});
    const SlidingWindow windows =
        pick_random<SlidingWindow>(random, {{}, {}, {context / 2, context / 2}, {context / 2, 7}});
    const std::size_t kind = random.next_index(max_length > context ? 5 : 7);
    Task task = make_score_task({windows, kind == 1});
    if (kind == 2 || kind == 3) task = make_dump_task(make_random_dump_options(random, windows, max_length < context));
    if (kind == 4) task = make_logits_task(windows);
    if (kind >= 5) task = make_generate_task(make_random_generate_options(random, max_length < context), &history);

    std::vector<EncodedDocument> documents;
    for (std::size_t count = 1 + random.next_index(7); count > 0; --count) {
      history.push_back(make_related_tokens(random, history, max_length));
      EncodedDocument& text = documents.emplace_back(encode(fixture.tokenizer, {.ids = history.back()}));
      if (random.next_index(4) == 0)
        text.document.edit_positions = std::make_shared<IndexList>(make_random_positions(random));
      if (kind != 0 || random.next_index(2) == 0) continue;
      text.context_token_count = random.next_index(text.ids.size());
      text.ranges.resize(text.ids.size() - text.context_token_count);
    }

    CountingHook cached_counter(true);
    const Results batched = task(fixture.engine, fixture.tokenizer, documents, followed_by(hooks, cached_counter));
    REQUIRE(batched.size() == documents.size());
    cached_row_count += cached_counter.prompt_row_count;
    for (std::size_t index = 0; index < documents.size(); ++index) {
      CAPTURE(seed, call, kind, index);
      Engine new_engine(fixture.engine.model(), {1, Isa::automatic, precision});
      CountingHook uncached(false);
      REQUIRE((batched[index] ==
               task(new_engine, fixture.tokenizer, {documents[index]}, followed_by(hooks, uncached)).at(0)));
      uncached_row_count += uncached.prompt_row_count;
    }
  }
  CAPTURE(cached_row_count, uncached_row_count);
  CHECK(cached_row_count < uncached_row_count * 9 / 10);  // Verifies that the cache was hit.
}

TEST_CASE("a common prefix is computed once, unless a hook has no signature", "[prefix_cache]") {
  EngineFixture fixture;
  const Tokens prefix = Random(1).next_tokens(30, 128);
  std::vector<EncodedDocument> documents;
  for (const Token next : {1, 2, 3}) {
    Tokens ids = prefix;
    ids.insert(ids.end(), {next, 9});
    documents.push_back(encode(fixture.tokenizer, {.ids = ids}));
  }
  // The rows computed for the three documents: without the cache, with it, and when they are repeated.
  struct Expected {
    Task task;
    std::size_t uncached;
    std::size_t cached;
    std::size_t repeated;
  };
  // Scoring needs no row for the last token, and a row's score also depends on the token after it.
  const std::vector<Expected> cases = {{make_score_task(), 93, 31 + 2 + 2, 3},
                                       {make_dump_task(), 96, 32 + 2 + 2, 0},
                                       {make_logits_task({}), 96, 32 + 2 + 2, 0},
                                       {make_generate_task({.max_tokens = 1}), 96, 32 + 2 + 2, 3}};
  for (const Expected& expected : cases) {
    CAPTURE(&expected - cases.data());
    Engine engine(fixture.engine.model(), {1});
    const auto count_rows = [&](CountingHook counter) {
      expected.task(engine, fixture.tokenizer, documents, followed_by({}, counter));
      return counter.take_count();
    };
    CHECK(count_rows(CountingHook(false)) == expected.uncached);
    CHECK(count_rows(CountingHook(true)) == expected.cached);
    CHECK(count_rows(CountingHook(true)) == expected.repeated);
    CHECK(count_rows(CountingHook(false)) == expected.uncached);
    CHECK(count_rows(CountingHook(true, 1)) == expected.cached);
  }
}

TEST_CASE("an edit applies to each document's positions regardless of cached prefixes", "[prefix_cache]") {
  EngineFixture fixture;
  const Tokens all_ids = Random(2).next_tokens(12, 128);
  const std::vector<Edit> edit = {{Edit::Kind::set, {Component::Kind::neuron, 0, 4}, 6}};
  const Hooks at_last = {std::make_shared<Edits>(fixture.engine.config(), edit, IndexList("last", "position"))};
  struct TestCase {
    std::size_t length;
    const char* at;
    std::size_t edited;
  };
  for (const TestCase& text : {TestCase{8, nullptr, 7},
                               {12, nullptr, 11},
                               {5, nullptr, 4},
                               {12, "3", 3},
                               {12, "4", 4},
                               {8, "3", 3},
                               {12, "-2", 10},
                               {8, "-2", 6},
                               {8, nullptr, 7}}) {
    CAPTURE(text.length, text.edited);
    const Tokens ids(all_ids.data(), all_ids.data() + text.length);
    EncodedDocument encoded = encode(fixture.tokenizer, {.ids = ids});
    if (text.at != nullptr) encoded.document.edit_positions = std::make_shared<IndexList>(text.at, "position");
    const auto manual_edit = hook_at(
        Site::mlp_post, 0, [&](std::size_t, std::span<const Row>, MatrixView rows) { rows[text.edited][4] = 6; });
    const Array<float> logits = compute_all_logits(fixture.engine, encoded, at_last);
    const Rows expected = compute_logits(fixture.engine, ids, {manual_edit});
    for (std::size_t row = 0; row < ids.size(); ++row) CHECK(is_bit_exact(logits.row(row), expected[row]));
  }
}

TEST_CASE("a hook without a signature for a document sees no draft tokens of it", "[prefix_cache]") {
  struct ConditionalSignatureHook : CountingHook {
    ConditionalSignatureHook() : CountingHook(true) {}
    [[nodiscard]] std::optional<std::string> signature(const PositionContext& landmarks) const override {
      return landmarks.last_position == 2 ? std::nullopt : CountingHook::signature(landmarks);
    }
  } hook;
  EngineFixture fixture;
  fixture.generate_one({1, 2, 3}, {.max_tokens = 60, .ignore_eos = true, .hooks = followed_by({}, hook)});
  CHECK(hook.take_count() == 3 + 59);
}

}  // namespace gpt2::test
