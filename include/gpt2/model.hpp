#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "gpt2/array.hpp"
#include "gpt2/config.hpp"

namespace gpt2 {

struct Transformer;

/// A checkpoint's memory-mapped weights. Without an adapter, the constructor reads only headers. A model is immutable,
/// and its copies share all state, also across threads.
class Model {
 public:
  /// `path` is a directory, or a safetensors or PyTorch file with config.json beside it.
  explicit Model(const std::filesystem::path& path) : Model(ModelFiles{path}) {}
  /// Merges any adapter into copies of the tensors that it changes, on `thread_count` threads. 0 means all cores.
  explicit Model(const ModelFiles& files, std::size_t thread_count = 0);

  [[nodiscard]] const Config& config() const;

  /// Returns a float32 copy of a tensor, such as "h.9.mlp.c_proj.weight". A block's matrices are [inputs, outputs];
  /// "wte.weight" and "lm_head.weight" are [vocab_size, hidden_size].
  [[nodiscard]] Array<float> read_weight(const std::string& name) const;

  /// A hash of the config and all weights. The first call reads the entire checkpoint.
  [[nodiscard]] const std::string& fingerprint() const;
  /// Also accepts the fingerprint format of earlier releases.
  [[nodiscard]] bool matches_fingerprint(const std::string& stored) const;
  /// Identifies the files as they were at load time, by inode, size and mtime, without reading them. It differs after
  /// the checkpoint is rewritten or replaced, and between copies; `fingerprint` compares contents.
  [[nodiscard]] const std::string& file_identity() const;

 private:
  friend class EngineContext;
  friend struct ParameterCounts;
  std::shared_ptr<const Transformer> transformer_;
};

}  // namespace gpt2
