#pragma once

#include "engine/engine_context.hpp"

namespace gpt2 {

/// Runs documents of any length through the model. It splits them into sliding windows, and packs chunks of those into
/// batches with a fixed token budget, so that short documents share a forward pass and memory is bounded. The caller
/// computes a fixed number of floats per required position, and receives them in order. Prefixes that are in the prefix
/// cache are not recomputed.
class WindowBatcher {
 public:
  /// One document. Callers derive their per-document state from it.
  struct Job {
    virtual ~Job() = default;
    /// Receives the results of positions [first, first + count).
    virtual void consume_results(std::size_t /*first*/, std::size_t /*count*/, const float* /*results*/) {}
    virtual void finish() = 0;

    Tokens tokens;
    std::size_t result_begin = 0;  ///< Only positions in [result_begin, result_end) need a result.
    std::size_t result_end = SIZE_MAX;
    std::size_t floats_per_result = 0;
    PositionContext position_context;
  };

  /// Consecutive positions of one window.
  struct Chunk {
    std::shared_ptr<Job> job;
    std::size_t position_offset = 0;  ///< The window's first position.
    std::size_t result_begin = 0;     ///< The first position that needs a result. Earlier ones are only context.
    std::size_t end = 0;
    float* results = nullptr;

    [[nodiscard]] std::span<float> get_result(std::size_t position) const {
      return {results + (position - result_begin) * job->floats_per_result, job->floats_per_result};
    }
  };

  /// `activations` come from a position's own row, and `predictions` from the preceding row.
  enum class ResultSource { activations, predictions };

  struct Options {
    SlidingWindow windows;
    ResultSource result_source;
    Hooks hooks;                  ///< User hooks.
    Hook* result_hook = nullptr;  ///< A read-only hook that runs last and writes the results.
    /// The cache key for results. If it is empty, results are not cached.
    std::string result_kind{};
    /// For predictions: computes the chunks' results from their final hidden states.
    std::function<void(std::span<const Chunk* const>, MatrixView hidden)> compute_results{};
    std::size_t max_batched_tokens = kMaxBatchedTokens;
    std::size_t end_layer = SIZE_MAX;
    ProgressCallback on_progress{};   ///< Called after a batch that ends inside a document.
    bool computes_last_token = true;  ///< Whether a document's last token is run through the model.
  };

  WindowBatcher(Engine& engine, Options options);

  /// If either throws, unfinished jobs are dropped.
  void submit(const std::shared_ptr<Job>& job);
  void drain();

  /// For `result_hook`: returns the chunk that contains a row of the current batch.
  [[nodiscard]] const Chunk& get_chunk(const Row& row) const { return *computed_chunks_[row.sequence_index]; }

 private:
  /// A chunk, and the actions that follow its forward pass.
  struct Step : Chunk {
    std::shared_ptr<CachedPrefix> window{};
    std::shared_ptr<const CachedPrefix> cached_source{};  ///< Set if the results come from the prefix cache.
    bool ends_window = false;
    bool ends_job = false;
  };

  void add_window(const std::shared_ptr<Job>& job, std::size_t position_offset, std::size_t result_begin,
                  std::size_t end, bool use_prefix_cache);
  PrefixMatch find_reusable_prefix(const CachedPrefix& window, std::size_t context_count);
  void run_batch();
  void deliver_results(const Step& step);

  Engine& engine_;
  Options options_;
  Hooks all_hooks_;
  std::deque<Step> steps_;
  std::vector<PrefixMatch> in_flight_;  // The windows whose last chunk is in the pending batch.
  std::vector<SequenceInput> batch_;
  std::vector<Chunk*> computed_chunks_;  // Parallel to batch_.
  std::size_t token_count_ = 0;
  AlignedBuffer results_;
};

}  // namespace gpt2
