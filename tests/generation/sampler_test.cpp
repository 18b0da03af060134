#include "gpt2/sampler.hpp"

#include <numeric>
#include <set>

#include "generation/history_index.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

using reference::Vector;

/// Returns each token's probability after transformers' logits processors, in their order.
Vector compute_expected_probabilities(const Floats& logits, const Tokens& history, const SamplerOptions& options) {
  Vector scores(logits.begin(), logits.end());
  for (const Token token : std::set(history.begin(), history.end())) {
    scores[token] *= scores[token] < 0 ? options.repetition_penalty : 1.0 / options.repetition_penalty;
  }
  for (std::size_t token = 0; token < scores.size(); ++token) {
    Tokens extended_history = history;
    extended_history.push_back(static_cast<Token>(token));
    const std::size_t n = options.no_repeat_ngram;
    if (n > 0 && n <= extended_history.size()) {
      const auto ngram = std::span(extended_history).last(n);
      if (std::search(history.begin(), history.end(), ngram.begin(), ngram.end()) != history.end())
        scores[token] = -kInf;
    }
    scores[token] /= options.temperature;
  }
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) { return scores[a] > scores[b]; });

  const double kth = options.top_k > 0 && options.top_k < order.size() ? scores[order[options.top_k - 1]] : -kInf;
  for (double& score : scores) score = score < kth ? -kInf : score;
  const Vector probabilities = reference::softmax(scores);
  double cumulative = 0;
  for (const std::size_t token : order) {
    const bool exceeds_top_p = options.top_p < 1 && token != order[0] && cumulative >= options.top_p;
    if (exceeds_top_p || probabilities[token] < options.min_p * probabilities[order[0]]) scores[token] = -kInf;
    cumulative += probabilities[token];
  }
  return reference::softmax(scores);
}

/// A sampler with a row of logits that is padded with NaN.
struct SamplerFixture {
  SamplerFixture(const Floats& values, const SamplerOptions& options, const Tokens& suppressed_tokens = {})
      : sampler(options, {.suppressed_tokens = suppressed_tokens}), row(values), size(values.size()) {
    row.resize(round_up(size, 16), kNan);
  }
  /// Returns -1 if a logit is not finite.
  Token sample_token(const Tokens& history = {}, const RandomKey& key = {}) {
    return sampler.sample_token({row.data(), size}, {history}, key).value_or(SampledToken{-1, 0}).token;
  }

  Sampler sampler;
  Floats row;
  std::size_t size;
};

/// Pearson's chi-squared test at about 5 sigma. No token of probability 0 may occur, and every probable one must.
void check_chi_squared(const std::vector<int>& counts, const Vector& probabilities) {
  const double sample_count = std::accumulate(counts.begin(), counts.end(), 0.0);
  double statistic = 0;
  double bin_count = 0;
  double rare_expected = 0;
  double rare_observed = 0;
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double expected = sample_count * probabilities[token];
    if ((expected == 0 && counts[token] > 0) || (expected > 20 && counts[token] == 0)) {
      FAIL("token " << token << " was drawn " << counts[token] << " times, not " << expected);
    }
    if (expected < 10) {
      rare_expected += expected;
      rare_observed += counts[token];
      continue;
    }
    statistic += std::pow(counts[token] - expected, 2) / expected;
    ++bin_count;
  }
  CHECK(statistic < bin_count + 5 * std::sqrt(2 * bin_count) + 10);
  CHECK(std::abs(rare_observed - rare_expected) < 5 * std::sqrt(rare_expected) + 3);
}

std::set<Token> collect_sampled_tokens(const Floats& logits, const SamplerOptions& options,
                                       const Tokens& history = {}) {
  SamplerFixture fixture(logits, options);
  std::set<Token> tokens;
  for (std::uint64_t seed = 0; seed < 500; ++seed) tokens.insert(fixture.sample_token(history, {seed}));
  return tokens;
}

}  // namespace

TEST_CASE("sampled tokens follow the distribution that the options define", "[sampler]") {
  const std::vector<SamplerOptions> settings = {{},
                                                {.temperature = 1, .top_k = 0},
                                                {.temperature = 0.3F, .top_k = 0},
                                                {.temperature = 20, .top_k = 0},
                                                {.top_k = 3},
                                                {.top_k = 5000},
                                                {.top_k = 0, .top_p = 0.9F},
                                                {.temperature = 2, .top_k = 8, .top_p = 0.6F},
                                                {.temperature = 1.5F, .top_k = 0, .min_p = 0.3F},
                                                {.repetition_penalty = 0.98F,
                                                 .no_repeat_ngram = 2,
                                                 .temperature = 1.2F,
                                                 .top_k = 40,
                                                 .top_p = 0.95F,
                                                 .min_p = 0.05F},
                                                {.repetition_penalty = 1.01F, .top_k = 6}};
  Floats logits = Random(1).next_floats(131, -108, -100);  // The typical range of GPT-2's logits.
  logits[130] = -99;
  logits[16] = -99.5F;
  const Tokens history = {7, 16, 130, 130, 7};
  for (std::size_t index = 0; index < settings.size(); ++index) {
    CAPTURE(index);
    SamplerFixture fixture(logits, settings[index]);
    std::vector<int> counts(logits.size());
    for (std::uint64_t seed = 0; seed < 20000; ++seed) ++counts.at(fixture.sample_token(history, {seed}));
    check_chi_squared(counts, compute_expected_probabilities(logits, history, settings[index]));
    CHECK(is_bit_exact({fixture.row.data(), logits.size()}, logits));
  }
}

TEST_CASE("top-p without top-k gives the token that sorting the vocabulary gives", "[sampler]") {
  Random random(1);
  constexpr std::size_t kVocabSize = 1000;
  for (std::uint64_t iteration = 0; iteration < 60; ++iteration) {
    Floats logits = random.next_floats(kVocabSize, -3, 3);
    for (float& logit : logits)
      logit = iteration % 4 == 0 ? std::round(logit) : logit * logit * logit / 3;  // With ties.
    SamplerOptions options{.temperature = std::array{1e-30F, 0.3F, 0.8F, 1.0F, 50.0F}[iteration % 5],
                           .top_k = 0,
                           .top_p = std::array{0.0F, 0.02F, 0.5F, 0.9F, 0.95F, 0.9999F, 0.3F}[iteration % 7],
                           .min_p = iteration % 3 == 0 ? 0.01F : 0};
    SamplerFixture unsorted(logits, options, {3, 4});
    options.top_k = kVocabSize;  // Keeps every token, but takes the path that sorts them.
    SamplerFixture sorted(logits, options, {3, 4});
    CAPTURE(iteration);
    for (std::uint64_t seed = 0; seed < 12; ++seed)
      CHECK(unsorted.sample_token({}, {seed}) == sorted.sample_token({}, {seed}));
  }
}

TEST_CASE("adjacent seeds, lines, sample indices and positions give independent samples", "[sampler]") {
  SamplerFixture fixture(Floats(4), {.temperature = 1});
  const Tokens one_token_history = {0};
  for (const int key_variant : {0, 1, 2, 3, 4}) {
    CAPTURE(key_variant);
    std::vector<int> pair_counts(16);
    for (std::uint64_t n = 0; n < 16000; n += 2) {
      const std::vector<RandomKey> adjacent_keys = {{n + 1, 1, 0}, {n, 2, 0}, {n, 1, 1}, {n, 1, 0}, {n, 0, 1}};
      ++pair_counts.at(
          4 * fixture.sample_token({}, {n, 1, 0}) +
          fixture.sample_token(key_variant == 3 ? one_token_history : Tokens(), adjacent_keys[key_variant]));
    }
    check_chi_squared(pair_counts, Vector(16, 1.0 / 16));
  }
}

TEST_CASE("the repetition penalty applies once per token, to raw logits", "[sampler]") {
  const SamplerOptions options{.repetition_penalty = 1.5F, .temperature = 0};
  CHECK(SamplerFixture({-80, -81}, options).sample_token({0, 0}) == 1);
  CHECK(SamplerFixture({-80, -121}, options).sample_token({0, 0}) == 0);
  CHECK(SamplerFixture({3, 2.1F}, options).sample_token({0, 0}) == 1);
  CHECK(SamplerFixture({3, 1.9F}, options).sample_token({0, 0}) == 0);
}

TEST_CASE("penalties match their definition when any prefix of the history is indexed", "[sampler]") {
  const SamplerOptions options{.repetition_penalty = 2, .no_repeat_ngram = GENERATE(1U, 2U, 3U, 9U)};
  const Sampler sampler(options);
  Tokens history = Random(4).next_tokens(40, 5);
  history.resize(80);
  std::copy_n(history.begin(), 40, history.begin() + 40);  // So that long n-grams repeat.
  HistoryIndex index;
  for (std::size_t indexed_count = 0; indexed_count + 3 <= history.size(); ++indexed_count) {
    index.extend(std::span(history).first(indexed_count), 0, options);
    for (const std::size_t size : {indexed_count, indexed_count + 3}) {
      const auto tokens = std::span(history).first(size);
      Floats expected(6, 1);
      for (const Token token : tokens) expected[token] = 0.5F;
      for (std::size_t start = 0, n = options.no_repeat_ngram; start + n <= size; ++start) {
        if (std::ranges::equal(tokens.subspan(start, n - 1), tokens.last(n - 1)))
          expected[tokens[start + n - 1]] = -kInf;
      }
      Floats actual(6, 1);
      sampler.apply_penalties(actual, {.tokens = tokens, .index = &index});
      REQUIRE(actual == expected);
    }
  }
}

TEST_CASE("the logit bias precedes the penalties, of which only the repetition penalty counts the prompt",
          "[sampler]") {
  const SamplerOptions options{
      .repetition_penalty = 2, .presence_penalty = 0.5F, .frequency_penalty = -0.125F, .logit_bias = {{1, 4}, {5, -2}}};
  const Sampler sampler(options);
  const Tokens history = {0, 1, 1, 2, 1, 3, 2, 2};
  for (std::size_t indexed_count = 0; indexed_count <= history.size(); ++indexed_count) {
    HistoryIndex index;
    index.extend(std::span(history).first(indexed_count), 3, options);
    Floats scores(6, 8);
    sampler.apply_penalties(scores, {history, 3, &index});
    CHECK(scores == Floats{4, 6 - 0.5F + 0.125F, 4 - 0.5F + 0.375F, 4 - 0.5F + 0.125F, 8, 6});
  }
}

TEST_CASE("count_candidate_panels covers each token that a bias, a penalty or a processor can promote", "[sampler]") {
  const auto count_panels = [](const SamplerOptions& options) { return Sampler(options).count_candidate_panels(); };
  CHECK(count_panels({.top_k = 3, .logit_bias = {{0, -1}, {15, -100}, {16, -1}}}) == 5);
  CHECK(count_panels({.top_k = 3, .logit_bias = {{0, -1}, {16, 0.1F}}}) == 0);
  CHECK(count_panels({.presence_penalty = 1}) == 0);
  CHECK(count_panels({.frequency_penalty = -1}) == 0);
  CHECK(count_panels({.logits_processor = [](auto /*ids*/, auto /*logits*/) {}}) == 0);
}

TEST_CASE("a temperature at or near 0 is greedy under every seed", "[sampler]") {
  for (const float temperature : {0.0F, 1e-6F, 1e-44F}) {
    for (const std::size_t top_k : {0, 50}) {
      CHECK(collect_sampled_tokens({-100.01F, -100, -250},
                                   {.temperature = temperature, .top_k = top_k, .top_p = 0.9F, .min_p = 0.1F}) ==
            std::set{1});
    }
  }
  Floats tied(100);
  tied[40] = tied[41] = tied[90] = 1;
  CHECK(collect_sampled_tokens(tied, {.temperature = 0}) == std::set{40});
}

TEST_CASE("top-k, top-p, min-p and the n-gram ban match transformers at their boundaries", "[sampler]") {
  const Floats logits = {std::log(0.2F), std::log(0.5F), std::log(0.3F)};
  CHECK(collect_sampled_tokens({1, 2, 1, 0}, {.top_k = 2}) == std::set{0, 1, 2});
  CHECK(collect_sampled_tokens(logits, {.temperature = 1, .top_p = 0.51F}) == std::set{1, 2});
  CHECK(collect_sampled_tokens(logits, {.temperature = 1, .top_k = 2, .top_p = 0.6F}) == std::set{1});
  CHECK(collect_sampled_tokens(logits, {.top_p = 0}) == std::set{1});
  CHECK(collect_sampled_tokens(logits, {.min_p = 1}) == std::set{1});
  CHECK(collect_sampled_tokens(Floats(4), {.no_repeat_ngram = 1}, {0, 2}) == std::set{1, 3});
  CHECK(collect_sampled_tokens(Floats(4), {.no_repeat_ngram = 3}, {0, 1, 2, 3, 1, 0, 0, 1}) == std::set{0, 1, 3});
  CHECK(collect_sampled_tokens(Floats(2), {.no_repeat_ngram = SIZE_MAX}, {0, 0}) == std::set{0, 1});
  CHECK(SamplerFixture({9, 1, 8}, {.top_k = 1}, {0, 2}).sample_token() == 1);
  CHECK_FAILS(SamplerFixture({1, 2}, {.no_repeat_ngram = 1}).sample_token({0, 1}), "every token is banned");
}

TEST_CASE("Sampler rejects non-finite logits and options out of range", "[sampler]") {
  for (const float non_finite : {kNan, kInf, -kInf}) CHECK(SamplerFixture({1, non_finite, 2}, {}).sample_token() == -1);
  const std::vector<SamplerOptions> invalid_options = {{.repetition_penalty = 0},
                                                       {.temperature = -1},
                                                       {.temperature = kNan},
                                                       {.temperature = kInf},
                                                       {.top_p = 1.1F},
                                                       {.top_p = kNan},
                                                       {.min_p = -0.1F},
                                                       {.presence_penalty = 2.1F},
                                                       {.frequency_penalty = -2.1F},
                                                       {.logit_bias = {{0, 101}}},
                                                       {.logit_bias = {{0, kNan}}}};
  for (const SamplerOptions& options : invalid_options) CHECK_THROWS_AS(Sampler(options), UsageError);
}

}  // namespace gpt2::test
