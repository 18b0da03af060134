#include "loader/checkpoint.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "loader/tensor_files.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxConfigBytes = std::size_t{16} << 20;

TensorMap open_model_tensors(const Path& path) {
  if (!fs::is_directory(path)) return open_tensors(path);
  if (const auto file = find_weights_file(path, kModelWeightsNames)) return open_tensors(*file);
  if (fs::exists(path / kAdapterConfigName))
    fail("{} is an adapter; set it as the adapter of its base model", path.string());
  fail("{} has no model.safetensors or pytorch_model.bin; pass a model directory or a weights file", path.string());
}

}  // namespace

Config read_config(const Path& directory) {
  const Path path = directory / "config.json";
  if (!fs::exists(path)) fail("{} is missing; it must be in the same directory as the weights", path.string());
  return parse_config(read_file(path, kMaxConfigBytes), path.string());
}

Checkpoint::Checkpoint(const ModelFiles& files, std::size_t thread_count)
    : source_(files.checkpoint.string()),
      directory_(fs::is_directory(files.checkpoint) ? files.checkpoint : files.checkpoint.parent_path()) {
  for (auto& [stored_name, tensor] : open_model_tensors(files.checkpoint)) {
    const std::string name = strip_name_prefixes(stored_name);
    // A PEFT wrapper renames the modules, so not even the base model's parameters can be counted.
    if (name.find("base_layer.") != std::string::npos || name.starts_with("base_model.")) reject_peft_tensors();
    if (!tensors_.emplace(name, std::move(tensor)).second) fail("{} stores {} under two names", source_, name);
  }
  config_ = read_config(directory_);
  track_files(directory_ / "config.json", tensors_);
  if (tensors_.contains(fmt::format("h.{}.ln_1.weight", config_.layer_count))) {
    fail("{} has more than the {} layers in its config.json", source_, config_.layer_count);
  }
  if (!files.adapter.empty()) merge_adapter(files.adapter, thread_count);
}

void Checkpoint::track_files(const Path& config_path, const TensorMap& tensors) {
  file_identity_ += (file_identity_.empty() ? "" : " ") + get_file_identity(File(config_path, O_RDONLY));
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(files_, tensor.file) > 0) continue;
    file_identity_ += " " + files_.emplace_back(tensor.file)->identity();
  }
}

void Checkpoint::merge_adapter(const Path& directory, std::size_t thread_count) {
  track_files(directory / kAdapterConfigName, adapter_.emplace(directory).tensors());
  // An adapter may change either of two tied matrices, so both get an entry.
  tensors_.emplace("wte.weight", get_token_embedding());
  tensors_.emplace("lm_head.weight", get_lm_head());
  adapter_->merge_into(tensors_, config_, thread_count);
  for (auto& [name, tensor] : tensors_) {
    if (strip_name_prefixes(tensor.name) != name) tensor.name = name;
  }
  source_ += " with " + directory.string();
  check_unchanged();
}

const Tensor& Checkpoint::get_tensor(const std::string& name, const std::vector<std::size_t>& shape) const {
  return get_float_tensor(tensors_, name, shape, source_, "config.json");
}

Matrix Checkpoint::read_vector(const std::string& name, std::size_t size) const {
  Matrix values(1, size);
  if (tensors_.contains(name) || !name.ends_with(".bias")) get_tensor(name, {size}).read_unmapped(0, values[0]);
  return values;
}

const Tensor& Checkpoint::get_token_embedding() const {
  const bool use_tied_name =
      config_.tie_word_embeddings && !tensors_.contains("wte.weight") && tensors_.contains("lm_head.weight");
  return get_tensor(use_tied_name ? "lm_head.weight" : "wte.weight", {config_.vocab_size, config_.hidden_size});
}

const Tensor& Checkpoint::get_lm_head() const {
  const bool use_tied_name = config_.tie_word_embeddings && !tensors_.contains("lm_head.weight");
  return get_tensor(use_tied_name ? "wte.weight" : "lm_head.weight", {config_.vocab_size, config_.hidden_size});
}

/// torch.compile, DataParallel, a Lightning module and GPT2LMHeadModel each add a prefix.
std::string Checkpoint::strip_name_prefixes(std::string_view name) {
  for (const std::string_view prefix : {"_orig_mod.", "module.", "model.", "transformer."}) {
    if (name.starts_with(prefix)) return strip_name_prefixes(name.substr(prefix.size()));
  }
  return std::string(name == "lm_head.decoder.weight" ? "lm_head.weight"
                                                      : name);  // As pytorch-pretrained-bert named it.
}

bool Checkpoint::is_mask(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
}

std::vector<const Tensor*> Checkpoint::get_used_tensors() const {
  std::vector<const Tensor*> used = {&get_token_embedding()};
  const auto add_module = [&](const std::string& name) {
    for (const char* suffix : {".weight", ".bias"}) {
      if (const auto found = tensors_.find(name + suffix); found != tensors_.end()) used.push_back(&found->second);
    }
  };
  used.push_back(&get_tensor("wpe.weight", {config_.context_length, config_.hidden_size}));
  for (std::size_t layer = 0; layer < config_.layer_count; ++layer) {
    for (const std::string_view module_name : kBlockModules) add_module(fmt::format("h.{}.{}", layer, module_name));
  }
  add_module("ln_f");
  if (&get_lm_head() != used[0] && !(config_.tie_word_embeddings && get_lm_head().has_same_bytes(*used[0])))
    used.push_back(&get_lm_head());
  return used;
}

}  // namespace gpt2
