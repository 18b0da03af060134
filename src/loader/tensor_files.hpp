#pragma once

#include <array>

#include "loader/tensor.hpp"

namespace gpt2 {

/// The names of a model's and an adapter's weights file or shard index, in order of preference.
inline constexpr std::array kModelWeightsNames = {"model.safetensors", "model.safetensors.index.json",
                                                  "pytorch_model.bin", "pytorch_model.bin.index.json"};
inline constexpr std::array kAdapterWeightsNames = {"adapter_model.safetensors", "adapter_model.bin"};

/// Returns the first of `names` that exists in `directory`, even as a dangling link.
std::optional<Path> find_weights_file(const Path& directory, std::span<const char* const> names);

/// Maps a safetensors or PyTorch file, or all the shards that an .index.json names. Only headers are read.
TensorMap open_tensors(const Path& path);

/// Returns the shards' file names. Rejects a name that could escape the index's directory.
std::vector<std::string> read_shard_names(const Path& index);

}  // namespace gpt2
