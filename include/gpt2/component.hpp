#pragma once

#include <string>
#include <string_view>

#include "gpt2/config.hpp"
#include "gpt2/hooks.hpp"

namespace gpt2 {

/// A component of the model that can be ablated or patched.
struct Component {
  enum class Kind { neuron, head, mlp, attention, residual };
  Kind kind;
  std::size_t layer;
  std::size_t index = 0;  ///< The neuron or head index.

  /// Returns a name such as "9.652", "head.9.6", "mlp.9" or "attn.9". The residual stream after layer 9 is "9".
  [[nodiscard]] std::string name() const;
  /// Returns a description such as "neuron 652 of layer 9".
  [[nodiscard]] std::string describe() const;
};

/// Parses the name of a neuron, head, MLP or attention sublayer. `last` may replace any number.
Component parse_component(std::string_view text, const Config& config);
/// Parses a layer index as the residual stream after that layer.
Component parse_residual_layer(std::string_view layer, const Config& config);

/// A range of columns at one site of one layer.
struct ColumnRange {
  Site site;
  std::size_t layer;
  std::size_t first;
  std::size_t count;
};
ColumnRange get_column_range(const Component& component, const Config& config);

}  // namespace gpt2
