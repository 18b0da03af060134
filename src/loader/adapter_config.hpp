#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace gpt2 {

constexpr const char* kAdapterConfigName = "adapter_config.json";

/// The LoRA settings of a peft adapter. Module paths are those of transformers, such as "transformer.h.0.mlp.c_fc".
struct AdapterConfig {
  using ModuleMatcher = std::function<bool(const std::string& module_path)>;
  using Overrides = std::vector<std::pair<ModuleMatcher, double>>;  ///< The first match applies.

  [[nodiscard]] std::size_t get_rank(const std::string& module_path) const;
  /// Returns the factor of the low-rank product.
  [[nodiscard]] float get_scale(const std::string& module_path) const;

  std::string base_model;  ///< A Hub id, a path on the trainer's machine, or empty.
  std::string base_revision;
  double rank = 8;
  double alpha = 8;
  Overrides rank_overrides;
  Overrides alpha_overrides;
  bool uses_rslora = false;
  bool uses_dora = false;
  bool has_lora_bias = false;
  bool ties_embeddings = false;  ///< Whether targeting one of two tied matrices may add LoRA weights to both.
  ModuleMatcher is_target;       ///< Whether a module has LoRA weights.
  ModuleMatcher is_saved;        ///< Whether a module is replaced by a trained copy.
};

/// Rejects unsupported settings by key. `source` names the file in error messages.
AdapterConfig parse_adapter_config(std::string_view json, const std::string& source);
/// Reads adapter_config.json in `directory`.
AdapterConfig read_adapter_config(const Path& directory);

}  // namespace gpt2
