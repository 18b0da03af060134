#pragma once

#include "engine/prefix_cache.hpp"
#include "gpt2/engine.hpp"
#include "model/transformer.hpp"

namespace gpt2 {

/// The maximum number of tokens in one forward pass. Larger batches are no faster and need more scratch memory.
constexpr std::size_t kMaxBatchedTokens = 576;
/// The maximum number of rows in one LM head call. The logits of a full context window would take 200 MB.
constexpr std::size_t kMaxLogitRows = 144;

/// Speculative decoding statistics that persist across the calls on one engine.
struct DraftStats {
  static constexpr double kTypicalAcceptanceRate = 0.97;
  bool is_built = false;
  double missed_savings = 0;  ///< The cost that the draft model would have saved before it was built.
  double acceptance_rate = kTypicalAcceptanceRate;  ///< Moving average of the draft tokens' acceptance rate.
};

/// An Engine's state, and the operations that generation, scoring and interpretability need beyond its public API.
class EngineContext {
 public:
  EngineContext(Model model, EngineOptions options, ComputeContext compute);

  [[nodiscard]] const Kernels& kernels() const { return state_.compute.kernels; }
  [[nodiscard]] ThreadPool& thread_pool() const { return *state_.compute.pool; }
  /// Read-only weights. After reading them directly, call `check_weights_unchanged` before returning a result.
  [[nodiscard]] const Transformer& transformer() const { return *model_.transformer_; }
  [[nodiscard]] PrefixCache& prefix_cache() { return prefix_cache_; }
  [[nodiscard]] DraftStats& draft_stats() { return draft_stats_; }

  /// Calls `body(row)` on the thread pool for each row below `row_count`, several rows per task.
  template <class Body>
  void for_each_row(std::size_t row_count, const Body& body) const {
    state_.compute.for_each_row(row_count, body);
  }

  /// Apply one layer in the engine's precision, without hooks. The returned view points into `output`.
  MatrixView apply_norm(const LayerNorm& norm, MatrixView input, Matrix& output) const {
    return norm(state_.compute, input, output);
  }
  MatrixView apply_final_norm(MatrixView input, Matrix& output) const {
    return apply_norm(transformer().final_norm, input, output);
  }
  MatrixView apply_linear(const Linear& linear, MatrixView input, Matrix& output) {
    return linear(state_.compute, input, output);
  }
  /// output = left @ right, in fp32.
  void multiply_matrices(MatrixView left, MatrixView right, MatrixView output) const;

  /// Returns the gradient at the LM head's input, given the gradient at the logits.
  MatrixView backpropagate_lm_head(MatrixView d_logits, Matrix& d_hidden);
  /// Backpropagates `d_hidden` through the latest forward pass, whose activations are in `activations`. `hooks`
  /// receive the gradients. `use_relp` selects the RelP propagation rules. It ends after the block `first_layer`.
  void backpropagate(MatrixView d_hidden, const ActivationCache& activations, const Hooks& hooks, bool use_relp,
                     std::size_t first_layer = 0) const;

  /// Approximate logits for top-k sampling. The LM head is a third of the bytes read per token, so this scans an int4
  /// copy and recomputes, in `options().precision`, only the 16-token panels that may hold one of the `top_k` largest
  /// logits. With `error_margin`, it also recomputes each panel within that many RMS int4 errors of the k-th logit.
  MatrixView compute_top_k_logits(MatrixView hidden, std::size_t top_k, float error_margin = 0);
  /// Returns the int8 draft model for speculative decoding, which shares this engine's threads.
  Engine& get_draft_engine();
  /// Quantizes the draft model now, unless the engine is int8 itself. Otherwise a long enough job does.
  void build_draft_model();
  /// Announces how many more forward passes the current job needs, which decides whether to pack the weights.
  void expect_passes(std::size_t pass_count) { state_.compute.expected_pass_count = pass_count; }

  /// Throws if a value is NaN or infinite.
  void check_finite(std::span<const float> values) const;
  /// Throws the error for a NaN or infinite result, which names the corrupt tensor if there is one.
  [[noreturn]] void throw_non_finite() const;
  /// Throws if a weights file was modified in place. The forward and backward passes and the LM head call it.
  void check_weights_unchanged() const { transformer().checkpoint.check_unchanged(); }

 private:
  friend class Engine;
  friend class ReentrancyGuard;

  Model model_;
  EngineOptions options_;
  ForwardState state_;
  bool is_busy_ = false;
  Matrix logits_;
  PrefixCache prefix_cache_;
  DraftStats draft_stats_;
  std::optional<Engine> draft_engine_;
};

/// While it exists, the engine rejects a forward pass, such as one that a hook or callback starts.
class ReentrancyGuard {
 public:
  explicit ReentrancyGuard(const Engine& engine);
  ReentrancyGuard(const ReentrancyGuard&) = delete;
  ReentrancyGuard& operator=(const ReentrancyGuard&) = delete;
  ~ReentrancyGuard() { context_.is_busy_ = false; }

 private:
  EngineContext& context_;
};

}  // namespace gpt2
