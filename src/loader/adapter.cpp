#include "loader/adapter.hpp"

#include <fmt/ranges.h>

#include "io/json_reader.hpp"
#include "loader/checkpoint.hpp"
#include "loader/lora.hpp"
#include "loader/tensor_files.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

const std::array<std::string, 2> kEmbeddingNames = {"wte.weight", "lm_head.weight"};

std::string get_module_name(const std::string& tensor_name) { return tensor_name.substr(0, tensor_name.rfind('.')); }

/// Returns `bias` + `scale` * `update` in float32.
Tensor add_bias_update(Tensor bias, const Tensor& update, float scale) {
  std::vector<float> values(update.element_count);
  std::vector<float> update_values(update.element_count);
  bias.read(0, values);
  update.read(0, update_values);
  bias.dtype = "F32";
  std::ranges::transform(values, update_values, reinterpret_cast<float*>(bias.allocate_buffer()),
                         [scale](float value, float change) { return value + scale * change; });
  return bias;
}

}  // namespace

Adapter::Adapter(const Path& directory) : source_(directory.string()), config_(read_adapter_config(directory)) {
  const auto path = find_weights_file(directory, kAdapterWeightsNames);
  if (!path) fail("{} has no {}", source_, fmt::join(kAdapterWeightsNames, " or "));
  for (auto& [stored_name, tensor] : open_tensors(*path)) {
    constexpr std::string_view kPeftPrefix = "base_model.model.";
    constexpr std::string_view kBaseLayer = ".base_layer";
    // peft sometimes also saves the internal copies of a saved module, and ignores them when loading.
    if (stored_name.find(".original_module.") != std::string::npos ||
        stored_name.find(".modules_to_save.") != std::string::npos)
      continue;
    has_transformer_prefix_ = has_transformer_prefix_ || stored_name.find("transformer.") != std::string::npos;
    std::string name = Checkpoint::strip_name_prefixes(stored_name);
    if (name.starts_with(kPeftPrefix)) name = Checkpoint::strip_name_prefixes(name.substr(kPeftPrefix.size()));
    if (const std::size_t offset = name.find(kBaseLayer); offset != std::string::npos)
      name.erase(offset, kBaseLayer.size());
    if (name.ends_with(".lora_magnitude_vector.weight")) name = get_module_name(name);
    if (!tensors_.emplace(name, std::move(tensor)).second)
      fail("{} stores {} under two names", source_, format_excerpt(name));
  }
  if (tensors_.empty()) fail("{} has no tensors", path->string());
}

bool Adapter::is_trained(const std::string& name) const {
  return std::ranges::count(kEmbeddingNames, name) == 0 || is_in_saved_module(name);
}

bool Adapter::is_in_saved_module(const std::string& name) const {
  const std::string parent = get_module_name(name);
  return parent != name && (config_.is_saved(get_module_path(parent)) || is_in_saved_module(parent));
}

std::string Adapter::get_module_path(const std::string& module_name) const {
  return has_transformer_prefix_ && module_name != "lm_head" ? "transformer." + module_name : module_name;
}

const Tensor& Adapter::use_tensor(const std::string& name, const std::vector<std::size_t>& shape) {
  used_names_.insert(name);
  return get_float_tensor(tensors_, name, shape, source_, "its config and the base model");
}

void Adapter::merge_into(TensorMap& weights, Config& model_config, std::size_t thread_count) {
  replace_embeddings(weights, model_config);
  for (auto& [name, weight] : weights) {
    if (used_names_.contains(name) || !weight.is_float() || Checkpoint::is_mask(name)) continue;
    if (tensors_.contains(name) || is_in_saved_module(name)) weight = use_tensor(name, weight.shape);
  }
  ThreadPool pool(thread_count > 0 ? thread_count : get_available_cores());
  for (const auto& [name, weight] : weights) {
    if (name.ends_with(".weight") && weight.shape.size() == 2) merge_module(get_module_name(name), weights, pool);
  }
  for (const auto& [name, tensor] : tensors_) {
    if (!used_names_.contains(name) && !Checkpoint::is_mask(name))
      fail("{} has the tensor {}, which applies to no module that its config targets in this base model", source_,
           format_excerpt(tensor.name));
  }
  // Keeps one copy of two matrices that are still equal.
  model_config.tie_word_embeddings =
      model_config.tie_word_embeddings && weights.at("wte.weight").has_same_bytes(weights.at("lm_head.weight"));
  if (model_config.tie_word_embeddings) weights.erase("lm_head.weight");
}

/// peft loads a frozen copy into the existing parameter, which a tied matrix shares. A trained copy is a new parameter.
void Adapter::replace_embeddings(TensorMap& weights, Config& model_config) {
  const bool is_tied =
      model_config.tie_word_embeddings && weights.at("wte.weight").has_same_bytes(weights.at("lm_head.weight"));
  for (const std::string& name : kEmbeddingNames) {
    if (!tensors_.contains(name)) continue;
    const std::vector<std::size_t>& shape = tensors_.at(name).shape;
    if (!shape.empty() && shape[0] > 0 && shape[0] <= kMaxVocabSize) model_config.vocab_size = shape[0];
    weights[name] = use_tensor(name, {model_config.vocab_size, model_config.hidden_size});
    const std::string& other_name = kEmbeddingNames[name == kEmbeddingNames[0] ? 1 : 0];
    if (is_tied && !tensors_.contains(other_name) && !is_trained(name)) weights[other_name] = weights[name];
  }
  if (weights.at("wte.weight").shape != weights.at("lm_head.weight").shape)
    fail("{} resizes the vocabulary, but lacks wte.weight or lm_head.weight; save it with save_embedding_layers=True",
         source_);
}

void Adapter::merge_module(const std::string& module_name, TensorMap& weights, ThreadPool& pool) {
  const std::string path = get_module_path(module_name);
  const bool is_head = module_name == "lm_head";
  const bool is_embedding = module_name == "wte" || module_name == "wpe";
  const std::string down_name = module_name + (is_embedding ? ".lora_embedding_A" : ".lora_A.weight");
  const std::string up_name = module_name + (is_embedding ? ".lora_embedding_B" : ".lora_B.weight");
  const bool may_be_tied = config_.ties_embeddings && (is_head || module_name == "wte");
  const bool is_expected = config_.is_target(path) && !is_in_saved_module(module_name + ".weight");
  if (tensors_.contains(down_name) ? !config_.is_target(path) && !may_be_tied : !is_expected) return;

  Tensor& weight = weights.at(module_name + ".weight");
  if (!weight.is_float() || weight.element_count == 0) return;
  const std::size_t rank = config_.get_rank(path);
  const std::size_t output_count = weight.shape[is_head ? 0 : 1];
  const LoraUpdate update{
      use_tensor(down_name, {rank, weight.shape[is_head ? 1 : 0]}), use_tensor(up_name, {output_count, rank}),
      config_.uses_dora ? &use_tensor(module_name + ".lora_magnitude_vector", {output_count}) : nullptr,
      config_.get_scale(path)};
  weight = merge_lora(weight, is_head, update, pool);
  if (!config_.has_lora_bias) return;
  const std::string bias_name = module_name + ".bias";
  weights[bias_name] =
      add_bias_update(get_float_tensor(weights, bias_name, {output_count}, "the base model", "the adapter's lora_bias"),
                      use_tensor(module_name + ".lora_B.bias", {output_count}), update.scale);
}

}  // namespace gpt2
