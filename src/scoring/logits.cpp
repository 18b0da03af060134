#include "gpt2/score.hpp"
#include "scoring/hidden_state_batcher.hpp"

namespace gpt2 {

Array<float> compute_all_logits(Engine& engine, const EncodedDocument& encoded, const Hooks& hooks,
                                SlidingWindow windows) {
  struct Job : WindowBatcher::Job {
    void consume_results(std::size_t first, std::size_t row_count, const float* results) override {
      for (std::size_t row = 0; row < row_count; ++row)
        std::copy_n(results + row * floats_per_result, floats_per_result, hidden[first + row].begin());
    }
    void finish() override {}
    Matrix hidden;
  };
  const Config& config = engine.config();
  const auto job = std::make_shared<Job>();
  const MatrixView hidden = job->hidden.reshape(encoded.ids.size(), config.hidden_size);
  HiddenStateBatcher batcher(engine, windows, hooks);
  batcher.submit(encoded, job);
  batcher.drain();

  Array<float> logits({hidden.row_count, config.vocab_size});
  for (std::size_t first = 0; first < hidden.row_count; first += kMaxLogitRows) {
    const MatrixView chunk =
        engine.compute_logits(hidden.slice_rows(first, std::min(kMaxLogitRows, hidden.row_count - first)));
    engine.context().for_each_row(chunk.row_count, [&](std::size_t row) {
      engine.context().check_finite(chunk[row]);
      std::ranges::copy(chunk[row], logits.row(first + row).begin());
    });
  }
  return logits;
}

}  // namespace gpt2
