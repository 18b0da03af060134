#pragma once

#include "gpt2/array.hpp"
#include "gpt2/config.hpp"
#include "loader/adapter.hpp"
#include "util/fork_safety.hpp"

namespace gpt2 {

/// Reads config.json in `directory`.
Config read_config(const Path& directory);

/// A model's config, and its tensors by name without prefixes such as "transformer.".
class Checkpoint {
 public:
  /// Merges any adapter on `thread_count` threads, where 0 means all cores.
  explicit Checkpoint(const ModelFiles& files, std::size_t thread_count = 0);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const TensorMap& tensors() const { return tensors_; }
  [[nodiscard]] const std::optional<Adapter>& adapter() const { return adapter_; }
  /// The identities of the config and weights files at load time.
  [[nodiscard]] const std::string& file_identity() const { return file_identity_; }

  /// Throws unless the tensor exists, has a float dtype and has `shape`.
  [[nodiscard]] const Tensor& get_tensor(const std::string& name, const std::vector<std::size_t>& shape) const;
  /// Reads a 1-D tensor into a padded row. A missing bias is zero, as in transformers.
  [[nodiscard]] Matrix read_vector(const std::string& name, std::size_t size) const;
  /// Both matrices are [vocab_size, hidden_size]. A tied matrix may be stored under either name.
  [[nodiscard]] const Tensor& get_token_embedding() const;
  [[nodiscard]] const Tensor& get_lm_head() const;
  /// Returns the tensors that the forward pass reads, in execution order.
  [[nodiscard]] std::vector<const Tensor*> get_used_tensors() const;

  static std::string strip_name_prefixes(std::string_view name);
  /// Whether a tensor is a causal mask buffer, which old checkpoints store.
  static bool is_mask(std::string_view name);

  // Defined in checkpoint_validation.cpp.
  /// Throws if the forward pass would ignore something that changes the output, such as an adapter.
  void check_no_ignored_tensors() const;
  /// Throws if a weights file was modified in place since load time.
  void check_unchanged() const;
  [[noreturn]] void throw_non_finite() const;

  // Defined in fingerprint.cpp.
  [[nodiscard]] const std::string& fingerprint() const;
  [[nodiscard]] bool matches_fingerprint(const std::string& stored) const;

 private:
  static constexpr std::array<std::string_view, 6> kBlockModules = {"ln_1", "attn.c_attn", "attn.c_proj",
                                                                    "ln_2", "mlp.c_fc",    "mlp.c_proj"};

  void track_files(const Path& config_path, const TensorMap& tensors);
  void merge_adapter(const Path& directory, std::size_t thread_count);
  [[noreturn]] void reject_peft_tensors() const;

  std::string source_;
  Path directory_;
  Config config_;
  TensorMap tensors_;
  std::optional<Adapter> adapter_;
  std::vector<std::shared_ptr<const WeightsFile>> files_;
  std::string file_identity_;
  mutable ForkSafeOnce fingerprint_once_;
  mutable std::string fingerprint_;
};

}  // namespace gpt2
