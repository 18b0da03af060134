#include "scoring/hidden_state_batcher.hpp"

namespace gpt2 {

HiddenStateBatcher::HiddenStateBatcher(Engine& engine, SlidingWindow windows, const Hooks& hooks,
                                       ProgressCallback on_progress)
    : hidden_size_(engine.config().hidden_size),
      capture_hook_(hook_at(
          Site::final_norm, 0,
          [this](std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) { capture_rows(rows, values); })),
      batcher_(engine, {.windows = windows,
                        .result_source = WindowBatcher::ResultSource::activations,
                        .hooks = hooks,
                        .result_hook = capture_hook_.get(),
                        .result_kind = "hidden",
                        .on_progress = std::move(on_progress)}) {}

void HiddenStateBatcher::submit(const EncodedDocument& encoded, const std::shared_ptr<WindowBatcher::Job>& job) {
  job->tokens = encoded.ids;
  job->position_context = encoded.get_position_context();
  job->floats_per_result = hidden_size_;
  batcher_.submit(job);
}

void HiddenStateBatcher::capture_rows(std::span<const Row> rows, MatrixView values) const {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const WindowBatcher::Chunk& chunk = batcher_.get_chunk(rows[row]);
    if (rows[row].position >= chunk.result_begin)
      std::ranges::copy(values[row], chunk.get_result(rows[row].position).begin());
  }
}

}  // namespace gpt2
