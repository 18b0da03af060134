#pragma once

#include "engine/window_batcher.hpp"
#include "gpt2/document.hpp"

namespace gpt2 {

/// A WindowBatcher whose result at each position is the LM head's input, which is much smaller than its logits.
class HiddenStateBatcher {
 public:
  HiddenStateBatcher(Engine& engine, SlidingWindow windows, const Hooks& hooks, ProgressCallback on_progress = {});
  HiddenStateBatcher(const HiddenStateBatcher&) = delete;
  HiddenStateBatcher& operator=(const HiddenStateBatcher&) = delete;

  /// Sets the job's tokens, position context and result size, and submits it.
  void submit(const EncodedDocument& encoded, const std::shared_ptr<WindowBatcher::Job>& job);
  void drain() { batcher_.drain(); }

 private:
  void capture_rows(std::span<const Row> rows, MatrixView values) const;

  std::size_t hidden_size_;
  std::shared_ptr<Hook> capture_hook_;
  WindowBatcher batcher_;
};

}  // namespace gpt2
