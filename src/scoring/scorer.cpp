#include "gpt2/score.hpp"

#include <cstring>
#include <numbers>

#include "engine/distribution.hpp"
#include "engine/window_batcher.hpp"
#include "scoring/word_surprisal.hpp"
#include "util/fail.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// One position's prediction of the next token. The window batcher stores its bytes as that position's result.
struct RowScore {
  float logprob;
  float entropy;
  Token top_id;
  std::uint32_t rank;
  Scores::BoundaryProbabilities boundary;
};

struct ScoreJob : WindowBatcher::Job {
  ScoreJob(Tokens ids, std::size_t context_token_count, bool scores_words) {
    tokens = std::move(ids);
    const std::size_t size = tokens.size();
    scores = {Array<float>::from_vector(std::vector(size, NAN)), Array<float>::from_vector(std::vector(size, NAN)),
              Array<Token>::from_vector(Tokens(size, -1)), Array<Token>::from_vector(Tokens(size, -1)),
              std::vector<Scores::BoundaryProbabilities>(scores_words ? size : 0, {NAN, NAN, NAN})};
    floats_per_result = sizeof(RowScore) / sizeof(float);
    result_begin = std::max<std::size_t>(context_token_count, 1) - 1;
    // The last position is needed only for the probability that the last word ends there.
    if (!scores_words && size > 0) result_end = size - 1;
  }

  void consume_results(std::size_t first, std::size_t row_count, const float* results) override {
    for (std::size_t position = first; position < first + row_count; ++position) {
      RowScore row;
      std::memcpy(&row, results + (position - first) * floats_per_result, sizeof(row));
      if (!scores.boundaries.empty()) scores.boundaries[position] = row.boundary;
      if (position + 1 == tokens.size()) break;
      scores.logprobs[position + 1] = row.logprob;
      scores.entropies[position + 1] = row.entropy;
      scores.top_ids[position + 1] = row.top_id;
      scores.ranks[position + 1] = static_cast<std::int32_t>(row.rank);
    }
  }
  void finish() override { on_done(scores); }

  Scores scores;
  std::function<void(Scores&)> on_done;
};

void compute_totals(ScoredText& text, bool has_vocabulary) {
  const EncodedDocument& input = text.input;
  double sum = 0;
  std::size_t byte_count = 0;
  for (std::size_t i = 0; i < input.ranges.size(); ++i) {
    const float logprob = text.scores.logprobs[input.context_token_count + i];
    if (std::isnan(logprob)) continue;
    ++text.scored_tokens;
    sum += logprob;
    byte_count += input.ranges[i].end - input.ranges[i].begin + (i == 0 ? input.leading_space_count : 0);
  }
  if (text.scored_tokens > 0) text.logprob = sum;
  if (byte_count > 0 && has_vocabulary)
    text.bits_per_byte = -sum * std::numbers::log2e_v<float> / static_cast<double>(byte_count);
}

void select_best_choice(ScoredQuestion& question) {
  const auto get_normalized_logprob = [&](const ScoredText& choice) {
    const std::string& text = choice.input.document.text;
    std::size_t length = question.normalize == Normalize::tokens ? choice.scored_tokens : 1;
    if (question.normalize == Normalize::characters)
      length = text.size() - std::ranges::count_if(text, is_continuation_byte);
    return choice.logprob.value_or(-INFINITY) / static_cast<double>(length);
  };
  question.best_index =
      std::ranges::max_element(question.choices, {}, get_normalized_logprob) - question.choices.begin();
  question.is_tie = std::ranges::count(question.choices, get_normalized_logprob(question.choices[question.best_index]),
                                       get_normalized_logprob) > 1;
  if (question.document.answer) question.correct = question.best_index == *question.document.answer;
}

}  // namespace

class Scorer::Batch {
 public:
  Batch(Engine& scoring_engine, Tokenizer scoring_tokenizer, const ScoreOptions& score_options)
      : engine(scoring_engine),
        tokenizer(std::move(scoring_tokenizer)),
        options(score_options),
        batcher(engine, {.windows = options.windows,
                         .result_source = WindowBatcher::ResultSource::predictions,
                         .hooks = options.hooks,
                         .result_kind = options.scores_words ? "word scores " + tokenizer.fingerprint() : "scores",
                         .compute_results = [this](auto chunks, MatrixView hidden) { score_rows(chunks, hidden); },
                         .on_progress = options.on_progress,
                         .computes_last_token = options.scores_words}) {
    options.windows = options.resolve_windows(engine.config());
    if (score_options.windows.window == 1) fail<UsageError>("window must be at least 2 tokens, not 1");
    if (!options.scores_words) return;
    if (!tokenizer.has_vocabulary()) fail("this model has no tokenizer, so it cannot split the input into words");
    space_mask_.reshape(1, engine.config().vocab_size);
    for (Token token = 0; token < static_cast<Token>(engine.config().vocab_size); ++token) {
      space_mask_[0][token] = starts_with_space(tokenizer, token) ? 1 : 0;
      if (starts_with_other_whitespace(tokenizer, token)) other_whitespace_tokens_.push_back(token);
    }
    for (const Token token : tokenizer.end_tokens()) {
      if (is_special_eos(tokenizer, token) && token < static_cast<Token>(engine.config().vocab_size))
        eos_tokens_.push_back(token);
    }
  }

  void submit(Tokens tokens, std::size_t context_token_count, const IndexList* edit_positions,
              std::function<void(Scores&)> on_done) {
    check_tokens(engine.config(), tokens);
    const auto job = std::make_shared<ScoreJob>(std::move(tokens), context_token_count, options.scores_words);
    job->position_context.edit_positions = edit_positions;
    job->on_done = std::move(on_done);
    batcher.submit(job);
  }

  Engine& engine;
  Tokenizer tokenizer;
  ScoreOptions options;
  WindowBatcher batcher;

 private:
  void score_rows(std::span<const WindowBatcher::Chunk* const> chunks, MatrixView hidden) const {
    std::vector<std::pair<const WindowBatcher::Chunk*, std::size_t>> row_positions;
    for (const auto* chunk : chunks) {
      for (std::size_t position = chunk->result_begin; position < chunk->end; ++position)
        row_positions.emplace_back(chunk, position);
    }
    for (std::size_t first = 0; first < row_positions.size(); first += kMaxLogitRows) {
      const MatrixView logits =
          engine.compute_logits(hidden.slice_rows(first, std::min(kMaxLogitRows, row_positions.size() - first)));
      engine.context().thread_pool().parallel_for(logits.row_count, [&](std::size_t row, std::size_t /*thread*/) {
        const auto [chunk, position] = row_positions[first + row];
        const Tokens& tokens = chunk->job->tokens;
        const RowScore score = score_row(logits[row], position + 1 < tokens.size() ? tokens[position + 1] : 0);
        std::memcpy(chunk->get_result(position).data(), &score, sizeof(score));
      });
    }
  }

  [[nodiscard]] RowScore score_row(std::span<const float> logits, Token next_token) const {
    const Distribution distribution(engine, logits, options.scores_words ? space_mask_[0].data() : nullptr,
                                    logits[next_token]);
    const auto add_probabilities = [&](float sum, const Tokens& tokens) {
      for (const Token token : tokens) sum += std::exp(distribution.logprob(token));
      return sum;
    };
    const float space = distribution.masked_probability();
    return {distribution.logprob(next_token),
            distribution.entropy(),
            distribution.argmax(),
            distribution.rank(),
            {space, add_probabilities(space, eos_tokens_), add_probabilities(0, other_whitespace_tokens_)}};
  }

  Matrix space_mask_;  // 1 for each token that starts with a space.
  Tokens other_whitespace_tokens_;
  Tokens eos_tokens_;
};

Scorer::Scorer(Engine& engine, const Tokenizer& tokenizer, const ScoreOptions& options)
    : batch_(std::make_unique<Batch>(engine, tokenizer, options)) {}
Scorer::~Scorer() = default;
void Scorer::drain() { batch_->batcher.drain(); }

EncodedDocument Scorer::prepare(Document document, const TextOptions& options) const {
  EncodedDocument text = encode(batch_->tokenizer, std::move(document), options);
  check_tokens(batch_->engine.config(), text.ids);
  return text;
}

Question Scorer::prepare_question(Document document, TextOptions options) const {
  if (document.choices.size() < 2) fail("a question needs at least 2 choices, but has {}", document.choices.size());
  if (document.answer >= document.choices.size())
    fail("answer {} is out of range for {} choices (0-based)", *document.answer, document.choices.size());
  if (options.bos == BosPolicy::never && document.prefix.find_first_not_of(' ') == std::string::npos)
    fail("choices need a prefix or the BOS token, because a first token without context has no log-probability");
  if (options.bos == BosPolicy::tokenizer_default) options.bos = BosPolicy::if_no_prefix;
  Question question;
  for (const std::string& choice : document.choices) {
    if (choice.empty()) fail("choice {} is empty, so it has no score", question.choices.size());
    question.choices.push_back(
        prepare({.text = choice, .prefix = document.prefix, .edit_positions = document.edit_positions}, options));
  }
  document.has_bos = question.choices[0].document.has_bos;
  question.document = std::move(document);
  return question;
}

void Scorer::submit(Tokens tokens, std::size_t context_token_count, std::function<void(const Scores&)> on_done) {
  batch_->submit(std::move(tokens), context_token_count, nullptr, std::move(on_done));
}

void Scorer::submit(EncodedDocument encoded, std::function<void(ScoredText)> on_done) {
  const auto input = std::make_shared<EncodedDocument>(std::move(encoded));
  batch_->submit(input->ids, input->context_token_count, input->document.edit_positions.get(),
                 [&batch = *batch_, input, on_done = std::move(on_done)](Scores& scores) {
                   ScoredText result{std::move(*input), std::move(scores), batch.options.windows};
                   compute_totals(result, batch.tokenizer.has_vocabulary());
                   if (batch.options.scores_words)
                     result.words = score_words(batch.tokenizer, result.input, result.scores);
                   on_done(std::move(result));
                 });
}

void Scorer::submit(Question question, std::function<void(ScoredQuestion)> on_done) {
  const auto result = std::make_shared<ScoredQuestion>();
  *result = {std::move(question.document), {}, batch_->options.normalize};
  const auto add_choice = [result, count = question.choices.size(), on_done = std::move(on_done)](ScoredText choice) {
    result->choices.push_back(std::move(choice));
    if (result->choices.size() < count) return;
    select_best_choice(*result);
    on_done(std::move(*result));
  };
  for (EncodedDocument& choice : question.choices) submit(std::move(choice), add_choice);
}

std::optional<double> ScoredText::perplexity() const {
  return logprob ? std::optional(std::exp(-*logprob / static_cast<double>(scored_tokens))) : std::nullopt;
}

void Accuracy::add(const ScoredQuestion& question) {
  question_count += question.correct ? 1 : 0;
  correct_count += question.correct == true ? 1 : 0;
  if (!question.document.is_answer_assumed_zero_based || question.document.answer == 0) return;
  ++one_based_candidate_count;
  one_based_correct_count += question.document.answer == question.best_index + 1 ? 1 : 0;
}

std::optional<std::string> Accuracy::get_label_warning() const {
  if (question_count == 0 || one_based_candidate_count < question_count) return std::nullopt;
  return fmt::format("label 0 never occurs; if the labels are one-based (--answer-type index1), the accuracy is {:.4f}",
                     static_cast<double>(one_based_correct_count) / static_cast<double>(question_count));
}

double Accuracy::mean() const { return static_cast<double>(correct_count) / static_cast<double>(question_count); }

double Accuracy::standard_error() const {
  return std::sqrt(mean() * (1 - mean()) / static_cast<double>(question_count - 1));
}

Scores score(Engine& engine, const Tokenizer& tokenizer, Tokens tokens, const ScoreOptions& options) {
  Scores result;
  Scorer scorer(engine, tokenizer, options);
  scorer.submit(std::move(tokens), 0, [&](const Scores& scores) { result = scores; });
  scorer.drain();
  return result;
}

ScoredText score(Engine& engine, const Tokenizer& tokenizer, EncodedDocument encoded, const ScoreOptions& options) {
  ScoredText result;
  Scorer scorer(engine, tokenizer, options);
  scorer.submit(std::move(encoded), [&](ScoredText scored) { result = std::move(scored); });
  scorer.drain();
  return result;
}

}  // namespace gpt2
