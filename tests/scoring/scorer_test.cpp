#include "gpt2/score.hpp"

#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

using reference::Vector;

/// The log-softmax that predicts each token, from the first window that contains it after position 0.
reference::Table compute_reference_logprobs(const TinyModel& tiny, const Tokens& tokens, SlidingWindow windows) {
  reference::Table table(tokens.size());
  for (std::size_t window_start = 0; window_start < tokens.size() && table.back().empty();
       window_start += windows.stride) {
    const auto window = std::span(tokens).subspan(window_start, std::min(windows.window, tokens.size() - window_start));
    if (window.size() < 2) break;
    const reference::Table logits = reference::forward(tiny, {window.begin(), window.end() - 1}).logits;
    for (std::size_t position = 1; position < window.size(); ++position) {
      if (table[window_start + position].empty())
        table[window_start + position] = reference::log_softmax(logits[position - 1]);
    }
  }
  return table;
}

void check_scores(const Scores& scores, const Tokens& tokens, const reference::Table& expected) {
  REQUIRE(scores.logprobs.size() == tokens.size());
  for (std::size_t position = 0; position < tokens.size(); ++position) {
    CAPTURE(position);
    const Vector& logprobs = expected[position];
    REQUIRE(std::isnan(scores.logprobs[position]) == logprobs.empty());
    if (logprobs.empty()) {
      REQUIRE(
          (std::isnan(scores.entropies[position]) && scores.top_ids[position] == -1 && scores.ranks[position] == -1));
      continue;
    }
    double entropy = 0;
    for (const double logprob : logprobs) entropy -= std::exp(logprob) * logprob;
    const double token_logprob = logprobs[tokens[position]];
    REQUIRE(compute_max_error(Floats{scores.logprobs[position], scores.entropies[position]},
                              Vector{token_logprob, entropy}, 5e-5) <= 1);
    REQUIRE(scores.top_ids[position] == std::ranges::max_element(logprobs) - logprobs.begin());
    REQUIRE(scores.ranks[position] ==
            1 + std::ranges::count_if(logprobs, [&](double other) { return other > token_logprob; }));
  }
}

}  // namespace

TEST_CASE("sliding windows score each token as the reference does", "[score]") {
  const TinyModel tiny({.context_length = 12, .vocab_size = 19});
  Engine engine(Model(tiny.path()), {2});
  const Tokenizer tokenizer(tiny.path());
  for (const SlidingWindow& windows : {SlidingWindow{12, 6}, {12, 12}, {12, 11}, {5, 1}, {2, 1}, {2, 2}, {7, 3}}) {
    for (const std::size_t length : {0, 1, 2, 11, 12, 13, 24, 25, 31}) {
      CAPTURE(windows.window, windows.stride, length);
      const Tokens tokens = Random(1).next_tokens(length, 19);
      const reference::Table expected = compute_reference_logprobs(tiny, tokens, windows);
      for (const bool words : {false, true})
        check_scores(score(engine, tokenizer, tokens, {windows, words}), tokens, expected);
    }
  }
  const Tokens tokens = Random(2).next_tokens(40, 19);
  check_scores(score(engine, tokenizer, tokens), tokens, compute_reference_logprobs(tiny, tokens, {12, 6}));
  // A window's last token is only predicted, so a window of 13 needs 12 positions.
  check_scores(score(engine, tokenizer, tokens, {{13, 12}}), tokens,
               compute_reference_logprobs(tiny, tokens, {13, 12}));
}

TEST_CASE("Scorer batches documents, preserves their order and skips their context tokens", "[score]") {
  const TinyModel tiny({.layer_count = 1,
                        .head_count = 1,
                        .hidden_size = 6,
                        .intermediate_size = 5,
                        .context_length = 700,
                        .vocab_size = 7});
  Engine engine(Model(tiny.path()), {2});
  Scorer scorer(engine, Tokenizer(tiny.path()));
  Random random(3);
  std::size_t done_count = 0;
  for (std::size_t index = 0; index < 200; ++index) {
    const Tokens tokens = random.next_tokens(index % 100 == 50 ? 1100 : random.next_index(20), 7);
    const std::size_t context = index % 3 == 0 ? random.next_index(tokens.size() + 1) : 0;
    scorer.submit(tokens, context, [&, tokens, context, index](const Scores& scores) {
      REQUIRE(index == done_count++);
      reference::Table expected = compute_reference_logprobs(tiny, tokens, {700, 350});
      std::fill_n(expected.begin(), context, Vector());
      check_scores(scores, tokens, expected);
    });
  }
  scorer.drain();
  CHECK(done_count == 200);
}

TEST_CASE("word surprisal follows Pimentel and Meister", "[score]") {
  const TinyModel tiny;
  Engine engine(Model(tiny.path()), {1});
  const Tokenizer tokenizer(tiny.path());
  const std::string text = "Hello, the ax";
  Tokens tokens = tokenizer.encode(text);
  REQUIRE(tokens == Tokens{kTinyHello, ',', 258, 264, 'x'});
  tokens.insert(tokens.begin(), kTinyEndOfText);

  reference::Table probabilities;
  for (const Vector& logits : reference::forward(tiny, tokens).logits)
    probabilities.push_back(reference::softmax(logits));
  const auto get_space_probability = [&](std::size_t position) {
    return probabilities[position][' '] + probabilities[position][256] + probabilities[position][258] +
           probabilities[position][264];
  };
  const auto get_word_end_bits = [&](std::size_t position) {
    return -std::log2(get_space_probability(position) + probabilities[position][kTinyEndOfText]);
  };
  const auto get_token_bits = [&](std::size_t position) {
    return -std::log2(probabilities[position - 1][tokens[position]]);
  };
  const Vector uncorrected = {get_token_bits(1) + get_token_bits(2), get_token_bits(3),
                              get_token_bits(4) + get_token_bits(5)};
  const Vector corrected = {uncorrected[0] + get_word_end_bits(2) + std::log2(1 - get_space_probability(0)),
                            uncorrected[1] + get_word_end_bits(3) - get_word_end_bits(2),
                            uncorrected[2] + get_word_end_bits(5) - get_word_end_bits(3)};

  const auto score_words = [&](bool bos) {
    const EncodedDocument encoded =
        encode(tokenizer, {text}, {.bos = bos ? BosPolicy::always : BosPolicy::tokenizer_default});
    return score(engine, tokenizer, encoded, {.scores_words = true}).words.value_or(std::vector<WordScore>());
  };
  const std::vector<WordScore> words = score_words(true);
  REQUIRE(words.size() == 3);
  CHECK((words[0].word == "Hello,"));
  for (std::size_t word = 0; word < words.size(); ++word) {
    const Floats actual = {words[word].surprisal_bits.value_or(kNan), words[word].corrected_bits.value_or(kNan)};
    CHECK(compute_max_error(actual, Vector{uncorrected[word], corrected[word]}, 1e-4) <= 1);
  }

  CHECK_FALSE(score_words(false).at(0).surprisal_bits.has_value());
}

TEST_CASE("GPT-2's log-probabilities in int16 are within a thousandth of fp32's, on average", "[score][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const Tokenizer tokenizer(*directory);
  const Tokens tokens = tokenizer.encode(
      "The ferry left at 6:40, twelve minutes late, with a cargo of onions and one unhappy goat. \"We'll make it up "
      "by noon,\" said the mate, who had said so every day since March.\n\nfor (int i = 0; i < n; ++i) total += x[i];");
  const auto compute_logprobs = [&](Precision precision) {
    Engine engine(Model(*directory), {.precision = precision});
    return score(engine, tokenizer, tokens).logprobs;
  };
  const Array<float> fp32 = compute_logprobs(Precision::fp32);
  const Array<float> quantized = compute_logprobs(Precision::int16);
  double total = 0;
  for (std::size_t position = 1; position < tokens.size(); ++position) {
    CHECK(std::abs(quantized[position] - fp32[position]) <= 3e-2);
    total += std::abs(quantized[position] - fp32[position]);
  }
  CHECK(total > 0);
  CHECK(total / static_cast<double>(tokens.size() - 1) <= 1e-3);
}

TEST_CASE("scoring rejects invalid windows, out-of-range tokens and a corrupt LM head", "[score]") {
  TinyModel tiny({.tie_word_embeddings = false});
  tiny.weights.at("lm_head.weight").values[100] = kNan;
  tiny.save();
  Engine engine(Model(tiny.path()), {1});
  const Tokenizer tokenizer(tiny.path());
  for (const SlidingWindow& windows : {SlidingWindow{66, 0}, {8, 9}, {1, 1}}) {
    CHECK_THROWS_AS(score(engine, tokenizer, Tokens{1, 2}, {windows}), UsageError);
  }
  CHECK_FAILS(score(engine, tokenizer, Tokens{1, kTinyVocabSize}), "no row");
  CHECK_FAILS(score(engine, tokenizer, Tokens{1, 2}), "lm_head.weight holds NaN");
}

}  // namespace gpt2::test
