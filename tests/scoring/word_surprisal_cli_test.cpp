// Word surprisal and its correction, across line breaks and beside special tokens.

#include <numbers>

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {
namespace {

const Arguments kByWord = {"score", "--by", "word"};
const Ids kSpaceTokens = {' ', 256, 258, 264};
const Ids kOtherWhitespaceTokens = {'\t', '\n', '\v', '\f', '\r', 265};

/// A word, and the whitespace before it.
using Word = std::pair<std::string, std::string>;

std::string join_words(const std::vector<Word>& words) {
  std::string text;
  for (const auto& [whitespace, word] : words) text += whitespace + word;
  return text;
}

double sum_probabilities(const reference::Vector& probabilities, const Ids& ids) {
  double sum = 0;
  for (const int id : ids) sum += probabilities[id];
  return sum;
}

/// Pimentel and Meister's formula on the reference's probabilities, for a text that follows `ids`.
Json compute_reference_words(const TinyModel& model, const std::vector<Word>& words, Ids ids = {kTinyEndOfText}) {
  std::size_t position = ids.size() - 1;  // The last token before the word.
  std::ranges::copy(to_byte_ids(join_words(words)), std::back_inserter(ids));
  const reference::Table logits = reference::forward(model, ids).logits;
  const auto get_boundary_probability = [&](const std::string& whitespace) {
    const reference::Vector next = reference::softmax(logits[position]);
    if (whitespace.empty()) return 1 - sum_probabilities(next, kSpaceTokens);
    const bool only_spaces = whitespace.find_first_not_of(' ') == std::string::npos;
    return sum_probabilities(next, kSpaceTokens) + next[kTinyEndOfText] +
           (only_spaces ? 0 : sum_probabilities(next, kOtherWhitespaceTokens));
  };
  Json expected;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto& [whitespace, word] = words[i];
    const double before = get_boundary_probability(whitespace);
    double bits = 0;
    for (const std::size_t last = position + whitespace.size() + word.size(); position < last; ++position) {
      bits -= reference::log_softmax(logits[position])[ids[position + 1]] / std::numbers::ln2;
    }
    const double after = get_boundary_probability(i + 1 < words.size() ? words[i + 1].first : " ");
    expected.push_back(
        {{"word", word}, {"surprisal_bits", bits}, {"surprisal_corrected_bits", bits + std::log2(before / after)}});
  }
  return expected;
}

}  // namespace

TEST_CASE("the word boundary correction includes each kind of whitespace between words", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string whitespace = GENERATE(" ", "\n", "\n\n", "\t", "  ", " \n", "\n ", "\r\n", "\f");
  const std::vector<Word> words = {{"", "My"}, {" ", "dog,"}, {whitespace, "so"}, {whitespace, "big"}, {" ", "now."}};
  INFO(Json(whitespace));
  check_json_subset(gpt2.get_json(kByWord + Arguments{join_words(words)})["words"],
                    compute_reference_words(model, words), 1e-4);
}

TEST_CASE("corrected surprisal is nonnegative even if the model predicts a line break", "[cli]") {
  // The blocks and position embeddings add nothing, and each token of "a\nb c" predicts the next with probability near
  // 1.
  TinyModel model({.tie_word_embeddings = false});
  for (auto& [name, tensor] : model.weights) {
    if (contains(name, "c_proj") || name == "wpe.weight" || name == "lm_head.weight")
      std::ranges::fill(tensor.values, 0);
  }
  const Ids chain = to_byte_ids("a\nb c");
  for (std::size_t link = 1; link < chain.size(); ++link) {
    for (std::size_t i = 0; i < 21; ++i) {
      model.weights.at("lm_head.weight").values[chain[link] * 21 + i] =
          3 * model.weights.at("wte.weight").values[chain[link - 1] * 21 + i];
    }
  }
  model.save();
  const CliRunner gpt2(model.path());
  for (const char* text : {"a\nb c", "\nb c", "a\n\nb\nc d\n", "a\tb c", "a<|endoftext|>\nb c"}) {
    const Json words = gpt2.get_json(kByWord + Arguments{text})["words"];
    INFO(words);
    REQUIRE(words.size() >= 2);
    for (const Json& word : words) CHECK(word["surprisal_corrected_bits"].get<double>() > -1e-5);
  }
}

TEST_CASE("a text that starts with BOS gets no second BOS", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<Word> words = {{GENERATE("", " "), "My"}, {" ", "dog"}};
  for (const Arguments& options : {Arguments{}, {"--no-bos"}}) {
    const Json result = gpt2.get_json(kByWord + options + Arguments{"<|endoftext|>" + join_words(words)});
    CHECK(std::ranges::count(result["ids"].get<Ids>(), kTinyEndOfText) == 1);
    check_json_subset(result["words"], compute_reference_words(model, words), 1e-4);
  }
}

TEST_CASE("a special token is neither a word nor part of one", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto get_words = [&](const std::string& text, const Arguments& options = {}) {
    return get_column(parse_table(gpt2.get_stdout(kByWord + options + Arguments{text}), '\t'), "word");
  };
  for (const char* text :
       {"My<|endoftext|>dog", "My <|endoftext|> dog", "My dog<|endoftext|>", "My\n<|endoftext|><|endoftext|>\ndog"}) {
    CHECK(get_words(text) == Arguments{"My", "dog"});
  }
  CHECK(get_words("My<|endoftext|>dog", {"--no-special"}) == Arguments{"My<|endoftext|>dog"});

  // The word after a special token is corrected as a document's first word.
  const Json words = gpt2.get_json(kByWord + Arguments{"My<|endoftext|>dog"})["words"];
  REQUIRE(words.size() == 2);
  check_json_subset(words[0], {{"surprisal_bits", compute_reference_words(model, {{"", "My"}})[0]["surprisal_bits"]}},
                    1e-4);
  check_json_subset(words[1],
                    compute_reference_words(model, {{"", "dog"}}, {kTinyEndOfText, 'M', 'y', kTinyEndOfText})[0], 1e-4);
}

TEST_CASE("an inserted space before the first word is corrected like an explicit one", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<Word> words = {{" ", "My"}, {" ", "dog"}};
  SECTION("from add_prefix_space") {
    add_prefix_space(model.path());
    check_json_subset(gpt2.get_json(kByWord + Arguments{"My dog"})["words"], compute_reference_words(model, words),
                      1e-4);
  }
  SECTION("from joining a prefix") {
    check_json_subset(gpt2.get_json(kByWord + Arguments{"My dog", "--prefix", "So"})["words"],
                      compute_reference_words(model, words, {kTinyEndOfText, 'S', 'o'}), 1e-4);
  }
}

TEST_CASE("GPT-2's word surprisal across line breaks and after BOS", "[cli][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  const auto check_corrected = [&](const std::string& text, const std::vector<double>& bits) {
    Json expected;
    for (const double value : bits) expected.push_back({{"surprisal_corrected_bits", value}});
    check_json_subset(gpt2.get_json(kByWord + Arguments{text})["words"], expected, 1e-3);
  };
  // The formula on transformers' probabilities.
  check_corrected("Cook:\nMore salt.\n\nCook:\nMore salt.\n\nCook:\nNo more.",
                  {22.4003, 22.3634, 12.4952, 20.2489, 18.2534, 3.6287, 1.4254, 25.7720, 10.1894});
  for (const char* text : {"The dog slept.", "<|endoftext|>The dog slept."})
    check_corrected(text, {4.6885, 12.6875, 19.8693});
}

}  // namespace gpt2::test
