#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpt2/array.hpp"
#include "gpt2/config.hpp"
#include "gpt2/index_list.hpp"

namespace gpt2 {

/// The hook points of the forward pass, in execution order, with the shape of one row.
enum class Site {
  resid_pre,     ///< [hidden_size] the residual stream at the block's input
  attn_norm,     ///< [hidden_size] the output of the first layer norm
  q,             ///< [hidden_size] queries, concatenated over heads
  k,             ///< [hidden_size] keys
  v,             ///< [hidden_size] values
  attn_pattern,  ///< [head_count * keys] attention weights; those of masked keys must stay 0
  z,             ///< [hidden_size] head outputs, concatenated, before the output projection
  attn_out,      ///< [hidden_size] the attention output
  resid_mid,     ///< [hidden_size]
  mlp_norm,      ///< [hidden_size] the output of the second layer norm
  mlp_pre,       ///< [intermediate_size] before GELU
  mlp_post,      ///< [intermediate_size] after GELU
  mlp_out,       ///< [hidden_size] the MLP output
  resid_post,    ///< [hidden_size]
  final_norm,    ///< [hidden_size] the LM head's input; its layer is 0
};
constexpr auto get_enum_names(Site /*tag*/) {
  return make_enum_names("resid_pre", "attn_norm", "q", "k", "v", "attn_pattern", "z", "attn_out", "resid_mid",
                         "mlp_norm", "mlp_pre", "mlp_post", "mlp_out", "resid_post", "final_norm");
}

inline std::size_t get_layer_count(Site site, const Config& config) {
  return site == Site::final_norm ? 1 : config.layer_count;
}

/// The blocks [first, end) that a forward pass runs and caches. With `first` > 0, a hook must supply resid_pre. With
/// `end` below the layer count, the pass returns no rows.
struct LayerRange {
  std::size_t first = 0;
  std::size_t end = SIZE_MAX;
};

/// Per-document information that hooks need to resolve positions.
struct PositionContext {
  std::size_t last_position = SIZE_MAX;       ///< What "last" refers to: the end of the input text.
  const IndexList* edit_positions = nullptr;  ///< Per-document positions to edit, or null.
};

/// Identifies the token of a row of activations.
struct Row {
  std::size_t sequence_index;  ///< Within the batch.
  std::size_t position;        ///< Within the document.
  PositionContext position_context;
};

/// Reads or modifies activations. Hooks are passed per call, and run in order on the calling thread.
class Hook {
 public:
  virtual ~Hook() = default;
  [[nodiscard]] virtual bool applies_to(Site site, std::size_t layer) const = 0;
  /// `values` has one row per entry of `rows`, and may be modified in place. At attn_pattern, each head has
  /// `values.column_count / head_count` keys.
  virtual void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) = 0;
  /// Called before each forward pass. Throws UsageError if the hook cannot be applied: by default, if it has no
  /// signature and all of its sites are in blocks outside `layers`.
  virtual void validate(const Config& config, LayerRange layers) const;

  /// If the hook's effect on a row depends only on that row and its position, returns a string that identifies the
  /// effect, which enables prefix caching and speculative decoding. A hook without a signature sees every token of
  /// every document, and no draft tokens.
  [[nodiscard]] virtual std::optional<std::string> signature(const PositionContext& /*context*/) const { return {}; }
  /// Reports that a document's positions [first, end) come from the prefix cache, so `visit` is not called for them.
  virtual void on_prefix_reused(std::size_t /*first*/, std::size_t /*end*/, const PositionContext& /*context*/) {}
};

using Hooks = std::vector<std::shared_ptr<Hook>>;
using HookFunction = std::function<void(std::size_t layer, std::span<const Row> rows, MatrixView values)>;

/// Creates a hook that calls `function` at `site` of one layer, or of every layer that runs.
std::shared_ptr<Hook> hook_at(Site site, std::optional<std::size_t> layer, HookFunction function);

/// Appends `hook` without taking ownership. It sees the changes made by `hooks`.
inline Hooks followed_by(Hooks hooks, Hook& hook) {
  hooks.emplace_back(std::shared_ptr<Hook>(), &hook);
  return hooks;
}

}  // namespace gpt2
