#include <deque>

#include "engine/distribution.hpp"
#include "gpt2/predict.hpp"
#include "scoring/hidden_state_batcher.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2 {

/// Collects the hidden states of the selected positions, so that short documents share one LM head call.
class Predictor::Batch {
 public:
  Batch(Engine& engine, Tokenizer tokenizer, const PredictOptions& options)
      : engine_(engine),
        tokenizer_(std::move(tokenizer)),
        options_(options),
        batcher_(std::in_place, engine, options.windows, options.hooks, options.on_progress) {
    if (options.top == 0) fail<UsageError>("top must be at least 1");
    options_.top = std::min(options.top, engine.config().vocab_size);
    options_.windows = options.windows.resolve(engine.config());
  }

  [[nodiscard]] EncodedDocument prepare(Document document, const TextOptions& options, bool is_strict) const {
    EncodedDocument encoded = encode(tokenizer_, std::move(document), options);
    if (encoded.ids.empty()) encoded = encode(tokenizer_, std::move(encoded.document), {.bos = BosPolicy::if_empty});
    check_tokens(engine_.config(), encoded.ids);
    if (is_strict) static_cast<void>(options_.positions.resolve(encoded.ids.size()));
    return encoded;
  }

  void submit(EncodedDocument encoded, std::function<void(Prediction)> on_done) try {
    std::vector<std::size_t> positions = options_.positions.select_below(encoded.ids.size());
    check_result_fits(positions.size());
    const std::vector<std::size_t> shape = {positions.size(), options_.top};
    const auto job = std::make_shared<Job>();
    job->batch = this;
    job->result_begin = positions.empty() ? 0 : positions.front();
    job->result_end = positions.empty() ? 0 : positions.back() + 1;
    job->prediction = {std::move(encoded), options_.windows, std::move(positions), Array<Token>(shape),
                       Array<float>(shape)};
    job->on_done = std::move(on_done);
    jobs_.push_back(job);
    batcher_->submit(job->prediction.input, job);
    deliver_finished();
  } catch (...) {
    drop_unfinished();
    throw;
  }

  void drain() try {
    batcher_->drain();
    deliver_finished();
  } catch (...) {
    drop_unfinished();
    throw;
  }

 private:
  struct Job : WindowBatcher::Job {
    void consume_results(std::size_t first, std::size_t row_count, const float* results) override {
      const std::vector<std::size_t>& positions = prediction.positions;
      for (; next_index < positions.size() && positions[next_index] < first + row_count; ++next_index) {
        batch->add_row({results + (positions[next_index] - first) * floats_per_result, floats_per_result},
                       {prediction.ids.row(next_index), prediction.logprobs.row(next_index)});
      }
    }
    void finish() override { is_finished = true; }

    Batch* batch = nullptr;
    Prediction prediction;
    std::function<void(Prediction)> on_done;
    std::size_t next_index = 0;  // Of `prediction.positions`.
    bool is_finished = false;
  };

  /// One position's part of a Prediction.
  struct OutputRow {
    std::span<Token> ids;
    std::span<float> logprobs;
  };

  void check_result_fits(std::size_t position_count) const {
    const auto bytes = static_cast<double>(position_count * options_.top * (sizeof(Token) + sizeof(float)));
    if (exceeds_available_memory(bytes)) {
      fail("the top {} tokens at {} positions need {:.1f} GB, which exceeds the available memory", options_.top,
           position_count, bytes / 1e9);
    }
  }

  void add_row(std::span<const float> hidden_state, OutputRow output) {
    std::ranges::copy(hidden_state, hidden_[pending_rows_.size()].begin());
    pending_rows_.push_back(output);
    if (pending_rows_.size() == kMaxLogitRows) compute_pending_rows();
  }

  void compute_pending_rows() {
    if (pending_rows_.empty()) return;
    const MatrixView logits = engine_.compute_logits(hidden_.slice_rows(0, pending_rows_.size()));
    engine_.context().thread_pool().parallel_for(logits.row_count, [&](std::size_t row, std::size_t /*thread*/) {
      const std::vector<TokenLogprob> top_tokens = Distribution(engine_, logits[row]).get_top_logprobs(options_.top);
      std::ranges::transform(top_tokens, pending_rows_[row].ids.begin(), &TokenLogprob::token);
      std::ranges::transform(top_tokens, pending_rows_[row].logprobs.begin(), &TokenLogprob::logprob);
    });
    pending_rows_.clear();
  }

  void deliver_finished() {
    compute_pending_rows();
    while (!jobs_.empty() && jobs_.front()->is_finished) {
      const std::shared_ptr<Job> job = std::move(jobs_.front());
      jobs_.pop_front();
      job->on_done(std::move(job->prediction));
    }
  }

  void drop_unfinished() {
    pending_rows_.clear();
    jobs_.clear();
    batcher_.emplace(engine_, options_.windows, options_.hooks, options_.on_progress);
  }

  Engine& engine_;
  Tokenizer tokenizer_;
  PredictOptions options_;
  std::optional<HiddenStateBatcher> batcher_;
  std::deque<std::shared_ptr<Job>> jobs_;  // All that are not yet delivered, in the order of submission.
  std::vector<OutputRow> pending_rows_;    // One for each filled row of `hidden_`.
  Matrix hidden_storage_;
  MatrixView hidden_ = hidden_storage_.reshape(kMaxLogitRows, engine_.config().hidden_size);
};

Predictor::Predictor(Engine& engine, const Tokenizer& tokenizer, const PredictOptions& options)
    : batch_(std::make_unique<Batch>(engine, tokenizer, options)) {}
Predictor::~Predictor() = default;
void Predictor::drain() { batch_->drain(); }

EncodedDocument Predictor::prepare(Document document, const TextOptions& options, bool is_strict) const {
  return batch_->prepare(std::move(document), options, is_strict);
}

void Predictor::submit(EncodedDocument encoded, std::function<void(Prediction)> on_done) {
  batch_->submit(std::move(encoded), std::move(on_done));
}

Prediction predict(Engine& engine, const Tokenizer& tokenizer, std::string_view text, const PredictOptions& options) {
  Prediction result;
  Predictor predictor(engine, tokenizer, options);
  predictor.submit(predictor.prepare({std::string(text)}),
                   [&](Prediction prediction) { result = std::move(prediction); });
  predictor.drain();
  return result;
}

}  // namespace gpt2
