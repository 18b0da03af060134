#pragma once

#include <set>

#include "gpt2/config.hpp"
#include "loader/adapter_config.hpp"
#include "loader/tensor.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {

/// A peft adapter: LoRA weights, and tensors that replace the base model's.
class Adapter {
 public:
  explicit Adapter(const Path& directory);

  /// Changes `weights`, which are named as in Checkpoint, to compute what the unmerged peft model does. It may untie
  /// the LM head or resize the vocabulary in `model_config`. Throws if a tensor of the adapter is missing or unused.
  void merge_into(TensorMap& weights, Config& model_config, std::size_t thread_count);

  /// By name, without prefixes and "base_layer".
  [[nodiscard]] const TensorMap& tensors() const { return tensors_; }
  /// False for a copy of the frozen token embedding or LM head, which peft saves in case it was resized.
  [[nodiscard]] bool is_trained(const std::string& name) const;

 private:
  [[nodiscard]] bool is_in_saved_module(const std::string& name) const;
  [[nodiscard]] std::string get_module_path(const std::string& module_name) const;
  /// Marks the tensor as used. Throws unless it exists, has a float dtype and has `shape`.
  const Tensor& use_tensor(const std::string& name, const std::vector<std::size_t>& shape);
  void replace_embeddings(TensorMap& weights, Config& model_config);
  void merge_module(const std::string& module_name, TensorMap& weights, ThreadPool& pool);

  std::string source_;
  AdapterConfig config_;
  TensorMap tensors_;
  std::set<std::string> used_names_;
  bool has_transformer_prefix_ = false;  // True if it was trained on a model with a head.
};

}  // namespace gpt2
