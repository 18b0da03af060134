#include <array>
#include <future>

#include "engine/engine_context.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/recorder.hpp"

namespace gpt2::test {
namespace {

constexpr double kTolerance = 5e-5;

/// Wide enough to give every thread work.
TinyOptions make_wide_options() {
  return {.layer_count = 2,
          .head_count = 5,
          .hidden_size = 135,
          .intermediate_size = 301,
          .context_length = 140,
          .vocab_size = 1003};
}

std::vector<TinyOptions> list_architectures() {
  return {
      {},
      {.layer_count = 1,
       .head_count = 1,
       .hidden_size = 5,
       .intermediate_size = 1,
       .context_length = 3,
       .vocab_size = 2},
      {.layer_count = 3,
       .head_count = 25,
       .hidden_size = 75,
       .intermediate_size = 65,
       .context_length = 11,
       .scale_by_layer = true},
      {.layer_count = 1,
       .head_count = 2,
       .hidden_size = 160,
       .intermediate_size = 259,
       .context_length = 9,
       .activation = "gelu"},
      {.layer_count = 1,
       .head_count = 1,
       .hidden_size = 128,
       .context_length = 7,
       .activation = "relu",
       .tie_word_embeddings = false},
      {.head_count = 2,
       .hidden_size = 6,
       .context_length = 301,
       .vocab_size = 17,
       .epsilon = 0.01,
       .scale_by_head_size = false},
      {.context_length = 19, .activation = "gelu_pytorch_tanh", .dtype = "F16"},
      {.context_length = 19, .activation = "gelu_fast", .prefix = "transformer.", .dtype = "BF16", .shard_count = 3}};
}

/// Overwrites one site of one layer.
class OverwriteHook : public Hook {
 public:
  OverwriteHook(Site site, std::size_t layer, Rows values) : site_(site), layer_(layer), values_(std::move(values)) {}
  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return site == site_ && layer == layer_;
  }
  void visit(Site /*site*/, std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) override {
    for (std::size_t row = 0; row < rows.size(); ++row)
      std::ranges::copy(values_[rows[row].position], values[row].begin());
  }

 private:
  Site site_;
  std::size_t layer_;
  Rows values_;
};

Rows compute_logits_with_hook(Engine& engine, const Tokens& tokens, Hook& hook) {
  return compute_logits(engine, tokens, followed_by({}, hook));
}

}  // namespace

TEST_CASE("logits and every hook site match the reference", "[model]") {
  for (const TinyOptions& options : list_architectures()) {
    const TinyModel tiny(options);
    const Tokens tokens = Random(1).next_tokens(options.context_length, options.vocab_size);
    const reference::Result expected = reference::forward(tiny, tokens);
    for (const Isa isa : get_supported_isas()) {
      CAPTURE(to_string(isa), create_tiny_config(options), options.dtype);
      Engine engine(Model(tiny.path()), {2, isa});
      CHECK(compute_max_error(compute_logits(engine, tokens), expected.logits, kTolerance, kTolerance) <= 1);

      RecordingHook recorder;
      compute_logits_with_hook(engine, tokens, recorder);
      REQUIRE(recorder.sites.size() == expected.sites.size());
      for (const auto& site : expected.sites) {
        CAPTURE(site.first.first, site.first.second);
        CHECK(compute_max_error(recorder.sites.at(site.first), site.second, kTolerance, kTolerance) <= 1);
      }
    }
  }
}

TEST_CASE("logits are bit-exact across thread counts, chunk sizes and batches", "[model]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  const Precision precision = GENERATE(Precision::fp32, Precision::int16, Precision::int8);
  CAPTURE(to_string(isa), precision);
  static const TinyModel tiny(make_wide_options());
  const Model model(tiny.path());
  const Config& config = model.config();
  const Tokens tokens = Random(2).next_tokens(131, config.vocab_size);
  Engine engine(model, {1, isa, precision});
  const Rows expected = compute_logits(engine, tokens);

  SECTION("threads") {
    for (const std::size_t threads : {2, 3, 8}) {
      CHECK(is_bit_exact(compute_logits(tiny.path(), tokens, {threads, isa, precision}), expected));
    }
  }
  SECTION("preloaded weights") {
    Engine loaded(Model(tiny.path()), {3, isa, precision});
    loaded.load_weights();
    CHECK(is_bit_exact(compute_logits(loaded, tokens), expected));
  }
  SECTION("chunked prefill, during which the weights are packed") {
    for (const std::size_t chunk : {1, 2, 5, 16, 49, 130}) {
      CAPTURE(chunk);
      KvCache cache(config, config.context_length);
      Rows logits;
      for (std::size_t offset = 0; offset < tokens.size(); offset += chunk) {
        const std::size_t count = std::min(chunk, tokens.size() - offset);
        const SequenceInput input{&cache, std::span(tokens).subspan(offset, count), count};
        for (const Floats& row : copy_rows(engine.compute_logits(engine.forward({&input, 1})))) logits.push_back(row);
      }
      CHECK(is_bit_exact(logits, expected));
    }
  }
  SECTION("batched sequences with partial outputs") {
    const Tokens other = Random(3).next_tokens(57, config.vocab_size);
    const std::span all(tokens);
    std::vector<KvCache> caches(4);
    for (KvCache& cache : caches) cache.reset(config, config.context_length);
    const std::vector<SequenceInput> batch = {
        {caches.data(), all.first(1), 1}, {&caches[1], other, 0}, {&caches[2], all.first(9), 1}, {&caches[3], all, 2}};
    CHECK(is_bit_exact(copy_rows(engine.compute_logits(engine.forward(batch))),
                       {expected[0], expected[8], expected[129], expected[130]}));
    const std::vector<SequenceInput> next = {{&caches[2], all.subspan(9, 1)}, {caches.data(), all.subspan(1, 3)}};
    CHECK(is_bit_exact(copy_rows(engine.compute_logits(engine.forward(next))), {expected[9], expected[3]}));
  }
  SECTION("read-only hooks") {
    for (const std::optional<Site> site : {std::optional<Site>(), {Site::mlp_pre}, {Site::attn_pattern}}) {
      RecordingHook recorder(site);
      CHECK(is_bit_exact(compute_logits_with_hook(engine, tokens, recorder), expected));
    }
  }
  SECTION("a copied KV cache, after rollback of rejected draft tokens") {
    KvCache first(config, 30);
    Tokens drafted(tokens.begin(), tokens.begin() + 20);
    drafted.resize(30, 7);
    const SequenceInput draft_input{&first, drafted, 0};
    CHECK(engine.forward({&draft_input, 1}).row_count == 0);
    first.resize(20);
    KvCache second(config, 77);
    second.copy_from(first, 20);
    for (KvCache* cache : {&first, &second}) {
      const SequenceInput input{cache, std::span(tokens).subspan(20, 2)};
      CHECK(is_bit_exact(copy_rows(engine.compute_logits(engine.forward({&input, 1}))), {expected[21]}));
    }
  }
}

TEST_CASE("every SIMD instruction set is bit-exact with AVX2", "[model]") {
  const Isa isa = GENERATE(Isa::avx_vnni, Isa::avx512);
  if (std::ranges::count(get_supported_isas(), isa) == 0) {
    GPT2_SKIP("this CPU cannot run " + std::string(to_string(isa)));
    return;
  }
  const TinyModel tiny(make_wide_options());
  const Tokens tokens = Random(2).next_tokens(131, tiny.options.vocab_size);
  for (const Precision precision : {Precision::fp32, Precision::int16, Precision::int8}) {
    CAPTURE(to_string(isa), to_string(precision));
    CHECK(is_bit_exact(compute_logits(tiny.path(), tokens, {2, isa, precision}),
                       compute_logits(tiny.path(), tokens, {1, Isa::avx2, precision})));
  }
}

TEST_CASE("engines on several threads can share a model while its weights are packed and quantized", "[model]") {
  const TinyModel tiny;
  const Tokens tokens = Random(8).next_tokens(3, kTinyVocabSize);
  const Precision precision = GENERATE(Precision::fp32, Precision::int16, Precision::int8);
  const EngineOptions options{.thread_count = 2, .precision = precision};
  const Rows expected = compute_logits(tiny.path(), tokens, options);
  const Model model(tiny.path());
  const auto count_mismatches = [&] {
    Engine engine(model, options);
    int mismatch_count = 0;
    for (int pass = 0; pass < 80; ++pass) {
      if (pass == 40) engine.context().expect_passes(1000);  // Enough to pack at any measured cost.
      mismatch_count += is_bit_exact(compute_logits(engine, tokens), expected) ? 0 : 1;
    }
    return mismatch_count;
  };
  std::array<std::future<int>, 3> runs;
  for (auto& run : runs) run = std::async(std::launch::async, count_mismatches);
  for (auto& run : runs) CHECK(run.get() == 0);
  CHECK(!Engine(model).context().transformer().arena.get_allocated_ranges().empty());
}

TEST_CASE("a short fp32 run copies no weights", "[model]") {
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  for (int pass = 0; pass < 16; ++pass) compute_logits(engine, Tokens{1, 2, 3});
  CHECK(engine.context().transformer().arena.get_allocated_ranges().empty());
}

TEST_CASE("int16 and int8 logits are close to the reference", "[model]") {
  TinyOptions options = make_wide_options();
  options.dtype = GENERATE("F32", "F16");
  const TinyModel tiny(options);
  const Tokens tokens = Random(4).next_tokens(12, options.vocab_size);
  const reference::Table expected = reference::forward(tiny, tokens).logits;
  for (const Isa isa : get_supported_isas()) {
    CAPTURE(to_string(isa), options.dtype);
    // The logits have a standard deviation of 3.5, and nine consecutive GEMMs each add about 1% of noise.
    CHECK(compute_max_error(compute_logits(tiny.path(), tokens, {2, isa, Precision::int8}), expected, 0.5) <= 1);
    // A group of 256 values has about 45 times as many levels in int16.
    CHECK(compute_max_error(compute_logits(tiny.path(), tokens, {2, isa, Precision::int16}), expected, 0.5 / 45) <= 1);
  }
}

TEST_CASE("compute_top_k_logits returns the exact top-k logits", "[model]") {
  const TinyModel tiny(make_wide_options());
  Engine engine(Model(tiny.path()), {2, GENERATE(from_range(get_supported_isas()))});
  const Tokens tokens = Random(5).next_tokens(20, tiny.options.vocab_size);
  KvCache cache(engine.config(), tokens.size());
  const SequenceInput input{&cache, tokens, tokens.size()};
  const MatrixView hidden = engine.forward({&input, 1});
  Rows exact = copy_rows(engine.compute_logits(hidden));
  Rows approximate = copy_rows(engine.context().compute_top_k_logits(hidden, 3));
  for (Rows* rows : {&exact, &approximate}) {
    for (Floats& row : *rows) {
      std::ranges::sort(row, std::greater());
      row.resize(3);
    }
  }
  CHECK(is_bit_exact(approximate, exact));
}

TEST_CASE("a hook's writes affect the rest of the forward pass", "[model]") {
  TinyModel tiny;
  const Tokens tokens = Random(6).next_tokens(9, kTinyVocabSize);
  // Zeroing each site is equivalent to zeroing the listed weights.
  const auto [site, zeroed] =
      GENERATE(table<Site, std::vector<std::string>>({{Site::attn_norm, {"ln_1.weight", "ln_1.bias"}},
                                                      {Site::v, {"attn.c_proj.weight"}},
                                                      {Site::mlp_norm, {"ln_2.weight", "ln_2.bias"}},
                                                      {Site::z, {"attn.c_proj.weight"}},
                                                      {Site::attn_out, {"attn.c_proj.weight", "attn.c_proj.bias"}},
                                                      {Site::mlp_pre, {"mlp.c_fc.weight", "mlp.c_fc.bias"}},
                                                      {Site::mlp_post, {"mlp.c_proj.weight"}},
                                                      {Site::mlp_out, {"mlp.c_proj.weight", "mlp.c_proj.bias"}}}));
  const bool is_intermediate = site == Site::mlp_pre || site == Site::mlp_post;
  OverwriteHook zero(
      site, 1,
      Rows(tokens.size(), Floats(is_intermediate ? tiny.options.intermediate_size : tiny.options.hidden_size)));
  Engine engine(Model(tiny.path()), {1});
  const Rows logits = compute_logits_with_hook(engine, tokens, zero);
  for (const std::string& name : zeroed) std::ranges::fill(tiny.weights.at("h.1." + name).values, 0);
  CHECK(compute_max_error(logits, reference::forward(tiny, tokens).logits, kTolerance, kTolerance) <= 1);
}

TEST_CASE("a pass over the later layers can resume from an early exit", "[model]") {
  const TinyModel tiny({.layer_count = 3});
  Engine engine(Model(tiny.path()), {1});
  const Tokens tokens = Random(7).next_tokens(9, kTinyVocabSize);
  const Rows expected = compute_logits(engine, tokens);

  KvCache cache(engine.config(), tokens.size());
  const SequenceInput input{&cache, tokens, tokens.size()};
  RecordingHook recorder(Site::resid_post);
  CHECK(engine.forward({&input, 1}, followed_by({}, recorder), {.end = 2}).row_count == 0);
  CHECK(recorder.sites.size() == 2);

  cache.resize(0);
  OverwriteHook resume(Site::resid_pre, 2, recorder.sites.at({"resid_post", 1}));
  CHECK(is_bit_exact(
      copy_rows(engine.compute_logits(engine.forward({&input, 1}, followed_by({}, resume), {.first = 2}))), expected));
}

TEST_CASE("hooks receive every row and its position, including rows without logits", "[model]") {
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  const Tokens tokens = {1, 2, 3};
  KvCache first(engine.config(), 3);
  KvCache second(engine.config(), 3);
  const std::vector<SequenceInput> batch = {{&first, tokens}, {&second, std::span(tokens).first(2), 1, 100, {500}}};
  RecordingHook recorder(GENERATE(Site::mlp_post, Site::final_norm));
  CHECK(engine.forward(batch, followed_by({}, recorder)).row_count == 2);
  std::vector<std::size_t> actual;
  for (const Row& row : recorder.last_rows)
    actual.insert(actual.end(), {row.sequence_index, row.position, row.position_context.last_position});
  CHECK(actual == std::vector<std::size_t>{0, 0, 2, 0, 1, 2, 0, 2, 2, 1, 100, 500, 1, 101, 500});
}

TEST_CASE("a forward pass can be retried after an exception", "[model]") {
  struct ThrowingHook : Hook {
    [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override { return site == Site::mlp_post; }
    void visit(Site /*site*/, std::size_t /*layer*/, std::span<const Row> /*rows*/, MatrixView /*values*/) override {
      throw Error("hook failed");
    }
  } thrower;
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  const Tokens tokens = {1, 2, 3};
  const Floats expected = compute_logits(engine, tokens).back();
  KvCache cache(engine.config(), 8);
  const SequenceInput input{&cache, tokens};
  CHECK_FAILS(engine.forward({&input, 1}, followed_by({}, thrower)), "hook failed");
  CHECK(is_bit_exact(copy_rows(engine.compute_logits(engine.forward({&input, 1}))), {expected}));
}

TEST_CASE("KvCache::reset to a smaller capacity releases memory", "[model]") {
  const Config config = Model(TinyModel({.context_length = 1000}).path()).config();
  KvCache cache(config, 1000);
  cache.reset(config, 10);
  CHECK(cache.size_bytes() < KvCache::compute_size_bytes(config, 20));
}

TEST_CASE("an invalid SequenceInput is rejected and leaves the KV caches unchanged", "[model]") {
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  const Tokens tokens = {1, 2, 3};
  const Tokens out_of_vocab = {kTinyVocabSize};
  const Tokens negative = {-1};
  KvCache valid_cache(engine.config(), 8);
  KvCache small(engine.config(), 2);
  KvCache incompatible(Config{}, 3);
  const auto run = [&](const SequenceInput& input) {
    engine.forward(std::vector<SequenceInput>{{&valid_cache, tokens}, input});
  };
  CHECK_FAILS(run({nullptr, tokens}), "needs a cache");
  CHECK_FAILS(run({&small, {}}), "at least one token");
  CHECK_FAILS(run({&small, std::span(tokens).first(1), 2}), "no more outputs than tokens");
  CHECK_FAILS(run({&small, tokens}), "do not fit");
  CHECK_FAILS(run({&incompatible, tokens}), "another shape");
  CHECK_FAILS(run({&small, out_of_vocab}), "token 269 has no row");
  CHECK_FAILS(run({&small, negative}), "token -1 has no row");
  CHECK(valid_cache.size() == 0);
  CHECK_FAILS(KvCache(engine.config(), 65), "context of 64");
  CHECK_FAILS(small.copy_from(valid_cache, 1), "can only copy");
}

}  // namespace gpt2::test
