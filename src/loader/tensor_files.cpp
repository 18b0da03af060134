#include "loader/tensor_files.hpp"

#include <set>

#include "io/json_reader.hpp"
#include "loader/pytorch_file.hpp"
#include "loader/safetensors.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

TensorMap open_single_file(const Path& path) {
  const auto file = std::make_shared<const WeightsFile>(path);
  TensorMap tensors =
      (is_pytorch_file(file->bytes()) ? parse_pytorch_file : parse_safetensors)(file->bytes(), path.string());
  for (auto& [name, tensor] : tensors) tensor.file = file;
  if (std::ranges::any_of(tensors, [](const auto& entry) { return entry.second.buffer != nullptr; }))
    file->release(file->bytes());  // The pages of the copied tensors are not needed again.
  return tensors;
}

}  // namespace

std::optional<Path> find_weights_file(const Path& directory, std::span<const char* const> names) {
  for (const char* name : names) {
    if (exists(symlink_status(directory / name))) return directory / name;
  }
  return std::nullopt;
}

std::vector<std::string> read_shard_names(const Path& index) {
  const Json map = read_json_object(index).value("weight_map", Json());
  if (!map.is_object() || map.empty()) fail("{} has no weight_map", index.string());
  std::set<std::string> names;
  for (const Json& entry : map) {
    const std::string name = get_string_or_empty(entry);
    if (!(name.ends_with(".safetensors") || name.ends_with(".bin")) ||
        name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
      fail("{} names the shard {}, which is not a .safetensors or .bin file in the same directory", index.string(),
           format_excerpt(entry));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

TensorMap open_tensors(const Path& path) {
  if (path.extension() != ".json") return open_single_file(path);
  TensorMap tensors;
  for (const std::string& name : read_shard_names(path)) {
    TensorMap shard = open_single_file(path.parent_path() / name);
    tensors.merge(shard);
    if (!shard.empty()) fail("{} repeats the tensor {} of another shard", name, format_excerpt(shard.begin()->first));
  }
  return tensors;
}

}  // namespace gpt2
