#pragma once

#include <vector>

#include "gpt2/kv_cache.hpp"
#include "model/activation_cache.hpp"
#include "weights/compute_context.hpp"

namespace gpt2 {

/// The state of one forward pass. The new tokens of all sequences are stacked as rows, without padding.
struct ForwardState {
  /// A sequence's rows in the batch. They are the last `row_count` tokens of its KV cache.
  struct SequenceRows {
    KvCache* cache;
    std::size_t initial_cache_size;
    std::size_t first_row;
    std::size_t row_count;
    std::size_t output_count;

    /// Returns the row's index in the KV cache, which is also its position id.
    [[nodiscard]] std::size_t get_cache_index(std::size_t row) const {
      return cache->size() - row_count + row - first_row;
    }
  };

  explicit ForwardState(ComputeContext context) : compute(std::move(context)), per_thread(compute.pool->size()) {}

  /// Validates `batch`, assigns its rows and reserves their slots in the KV caches.
  void begin_pass(const Config& config, std::span<const SequenceInput> batch, const Hooks& pass_hooks);
  /// Restores the KV caches to their sizes before `begin_pass`.
  void rollback_caches() const;

  [[nodiscard]] bool has_hook(Site site, std::size_t layer) const;

  /// Returns `values`, which the hooks may have modified.
  MatrixView run_hooks(Site site, std::size_t layer, MatrixView values) const;

  /// Compacts `residual` and `activations` to the rows whose hidden state was requested.
  void keep_output_rows(Matrix& activations);
  /// Later tokens need only a row's keys and values. So this calls `keep_output_rows` in the pass's last layer, unless
  /// a hook applies to `next_site` or a later one.
  void drop_finished_rows(Site next_site, std::size_t layer, Matrix& activations);

  ComputeContext compute;
  const Hooks* hooks = nullptr;
  std::size_t end_layer = 0;
  std::function<void()> before_each_layer;
  std::vector<SequenceRows> sequences;
  Tokens tokens;  ///< [rows]
  std::vector<Row> rows;

  Matrix residual;  ///< [rows, hidden_size]
  Matrix normed;    ///< [rows, hidden_size]
  Matrix qkv;       ///< [rows, 3 * hidden_size]
  Matrix pattern;   ///< [rows, head_count * keys] Materialized only for a hook.
  Matrix z;         ///< [rows, hidden_size]
  Matrix neurons;   ///< [rows, intermediate_size]
  Matrix update;    ///< [rows, hidden_size] The output of attention or the MLP.

  struct alignas(kCacheLineBytes) AttentionScratch {
    Matrix weights;
    Matrix result;
  };
  std::vector<AttentionScratch> per_thread;
};

/// The state of a backward pass over a forward pass's rows. Its matrices hold the gradients of activations, which is
/// also what its hooks receive. Weight gradients are not computed.
struct BackwardState : ForwardState {
  /// The forward activations that the backward pass needs, besides the KV caches.
  static constexpr std::array kRequiredSites = {Site::resid_pre, Site::q, Site::resid_mid, Site::mlp_pre,
                                                Site::resid_post};

  BackwardState(const ForwardState& forward, const ActivationCache& cache, const Hooks& gradient_hooks, bool relp)
      : ForwardState({forward.compute.kernels, forward.compute.pool, Precision::fp32}),
        activations(cache),
        use_relp(relp) {
    hooks = &gradient_hooks;
    before_each_layer = forward.before_each_layer;
    sequences = forward.sequences;
    rows = forward.rows;
  }

  const ActivationCache& activations;
  std::size_t first_layer = 0;  ///< The pass ends after this block.
  bool use_relp;  ///< Whether each layer norm's standard deviation and GELU(x) / x are treated as constants.
};

}  // namespace gpt2
