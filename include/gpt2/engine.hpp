#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "gpt2/hooks.hpp"
#include "gpt2/kv_cache.hpp"
#include "gpt2/model.hpp"
#include "gpt2/tokenizer.hpp"

namespace gpt2 {

struct EngineOptions {
  std::size_t thread_count = 0;  ///< 0 means the physical performance cores available to the process.
  Isa isa = Isa::automatic;
  Precision precision = Precision::fp32;
  /// Called before each block of each pass, and the LM head. An exception from it aborts the call and leaves the engine
  /// usable.
  std::function<void()> before_each_layer{};
};

/// The sliding window for documents longer than the context: `window` tokens, every `stride` tokens.
struct SlidingWindow {
  std::size_t window = 0;  ///< 0 means the context length.
  std::size_t stride = 0;  ///< 0 means half a window.

  /// Returns a copy with defaults applied, or throws UsageError. Without `computes_last_token`, the last token is only
  /// a prediction target, so `window` may exceed the context length by one.
  [[nodiscard]] SlidingWindow resolve(const Config& config, bool computes_last_token = true) const;
  bool operator==(const SlidingWindow&) const = default;
};

using ProgressCallback = std::function<void(std::size_t done, std::size_t total)>;

class EngineContext;

/// Runs inference on a model. Reuse one across calls: it owns the thread pool, scratch memory, the draft model and the
/// prefix cache. Not thread-safe.
class Engine {
 public:
  explicit Engine(const Model& model, const EngineOptions& options = {});
  Engine(Engine&&) noexcept;
  ~Engine();

  /// Runs the embedding, blocks and final norm on a batch. Returns the requested hidden states in order, as [outputs,
  /// hidden_size], valid until the next pass. Results are bit-exact across thread counts, batches and chunk sizes. If
  /// it throws, the KV caches are unchanged.
  MatrixView forward(std::span<const SequenceInput> batch, const Hooks& hooks = {}, LayerRange layers = {});

  /// Applies the LM head: [rows, hidden_size] -> [rows, vocab_size], valid until the next call.
  MatrixView compute_logits(MatrixView hidden);

  /// Packs or quantizes all weights now, for example at server start-up. Otherwise int16 and int8 weights are quantized
  /// on first use, and fp32 weights are packed when a job is long enough.
  void load_weights() const;

  [[nodiscard]] const Model& model() const;
  [[nodiscard]] const Config& config() const { return model().config(); }
  /// With `thread_count` and `isa` resolved.
  [[nodiscard]] const EngineOptions& options() const;
  /// For the library's own use: the type is not part of the public API.
  [[nodiscard]] EngineContext& context() const { return *context_; }

 private:
  friend class EngineContext;
  explicit Engine(std::unique_ptr<EngineContext> context);
  std::unique_ptr<EngineContext> context_;
};

/// Loads the tokenizer for the engine's model on one thread while another prefaults the weights.
Tokenizer load_tokenizer_with_warm_up(const Engine& engine, const ModelFiles& files, bool needs_lm_head = true);

}  // namespace gpt2
