#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "gpt2/document.hpp"
#include "gpt2/engine.hpp"

namespace gpt2 {

/// Per-token log-probability, entropy, argmax id and rank. They are NaN and -1 for a context token, and for a token
/// that is first in every window that contains it.
struct Scores {
  Array<float> logprobs;      ///< The natural log of each token's probability.
  Array<float> entropies;     ///< The entropy of the prediction, in nats.
  Array<Token> top_ids;       ///< The argmax of the prediction.
  Array<std::int32_t> ranks;  ///< Each token's rank in the prediction, which is 1 for the argmax.

  /// The probabilities that the next token starts with a space, starts with a space or is EOS, and starts with other
  /// whitespace. They are NaN at positions that were not computed.
  struct BoundaryProbabilities {
    float space;
    float space_or_eos;
    float other_whitespace;
  };
  std::vector<BoundaryProbabilities> boundaries;  ///< One per token, or none without ScoreOptions::scores_words.
};

/// The surprisal of a word, or of a TextSpan.
struct WordScore {
  std::string word;
  std::array<std::size_t, 2> offsets{};   ///< The word's [start, end) in code points.
  std::optional<float> surprisal_bits{};  ///< The sum over the tokens that start in it.
  std::optional<float> corrected_bits{};  ///< The boundary-corrected surprisal (Pimentel and Meister, 2024).
  bool shares_token = false;              ///< Whether a token spans it and an adjacent word.
};

/// A document's scores. The totals cover only the scored tokens.
struct ScoredText {
  EncodedDocument input;
  Scores scores;
  SlidingWindow windows;
  std::size_t scored_tokens = 0;
  std::optional<double> logprob{};
  std::optional<double> bits_per_byte{};
  std::optional<std::vector<WordScore>> words{};

  [[nodiscard]] std::optional<double> perplexity() const;
};

/// What each choice's log-probability is divided by before they are compared.
enum class Normalize { none, tokens, characters };
constexpr auto get_enum_names(Normalize /*any*/) { return make_enum_names("none", "tokens", "characters"); }

/// A multiple-choice question, with each choice tokenized after the prefix.
struct Question {
  Document document;
  std::vector<EncodedDocument> choices;
};

struct ScoredQuestion {
  Document document;
  std::vector<ScoredText> choices;
  Normalize normalize = Normalize::none;
  std::size_t best_index = 0;  ///< The index of the highest-scoring choice, or the first one in a tie.
  bool is_tie = false;
  std::optional<bool> correct{};
};

struct Accuracy {
  std::size_t correct_count = 0;
  std::size_t question_count = 0;
  std::size_t one_based_correct_count = 0;    ///< The correct count if ambiguous numeric labels are read as one-based.
  std::size_t one_based_candidate_count = 0;  ///< The number of questions with an ambiguous numeric label above 0.

  /// Returns a warning with the one-based accuracy, if every label could be one-based.
  [[nodiscard]] std::optional<std::string> get_label_warning() const;
  void add(const ScoredQuestion& question);
  [[nodiscard]] double mean() const;
  [[nodiscard]] double standard_error() const;
};

struct ScoreOptions {
  SlidingWindow windows{};
  bool scores_words = false;  ///< Whether to compute the surprisal of each word or span.
  Hooks hooks{};
  ProgressCallback on_progress{};  ///< Progress within one document.
  Normalize normalize = Normalize::none;

  /// Only word surprisal needs the prediction at a document's last position.
  [[nodiscard]] SlidingWindow resolve_windows(const Config& config) const {
    return windows.resolve(config, scores_words);
  }
};

/// Scores documents of any length in batched forward passes, with prefix caching. `on_done` callbacks run in submission
/// order. If a call throws, the unfinished documents are dropped.
class Scorer {
 public:
  Scorer(Engine& engine, const Tokenizer& tokenizer, const ScoreOptions& options = {});
  ~Scorer();

  /// Tokenize and validate a document for `submit`. Choices with no prefix get BOS, so that their first token is
  /// scored.
  [[nodiscard]] EncodedDocument prepare(Document document, const TextOptions& options = {}) const;
  [[nodiscard]] Question prepare_question(Document document, TextOptions options = {}) const;

  void submit(EncodedDocument encoded, std::function<void(ScoredText)> on_done);
  void submit(Question question, std::function<void(ScoredQuestion)> on_done);
  /// The first `context_token_count` tokens are not scored.
  void submit(Tokens tokens, std::size_t context_token_count, std::function<void(const Scores&)> on_done);
  void drain();

 private:
  class Batch;
  std::unique_ptr<Batch> batch_;
};

/// Scores one document.
Scores score(Engine& engine, const Tokenizer& tokenizer, Tokens tokens, const ScoreOptions& options = {});
ScoredText score(Engine& engine, const Tokenizer& tokenizer, EncodedDocument encoded, const ScoreOptions& options = {});

/// Returns the logits at every position, as [token_count, vocab_size]. A long document uses a sliding window.
Array<float> compute_all_logits(Engine& engine, const EncodedDocument& encoded, const Hooks& hooks = {},
                                SlidingWindow windows = {});

}  // namespace gpt2
