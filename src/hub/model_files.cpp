// Resolves the checkpoint, the adapter and the tokenizer of a model, each of which may be local or on the Hub.

#include "gpt2/hub.hpp"
#include "io/file_format.hpp"
#include "loader/adapter_config.hpp"
#include "loader/tensor_files.hpp"
#include "tokenizer/definition.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// As in transformers, a repository with an adapter is that adapter. Local weights beside one are a checkpoint.
bool is_adapter_path(const Path& path, bool is_local) {
  const Path directory = get_model_directory(path);
  if (!exists(directory / kAdapterConfigName)) return false;
  if (!is_directory(path)) return path.stem() == "adapter_model";
  return !is_local || !find_weights_file(directory, kModelWeightsNames);
}

Path find_base_model(const std::string& adapter_name, const Path& adapter, HubOptions options) {
  const AdapterConfig config = read_adapter_config(adapter);
  const std::string advice = fmt::format("pass the base model as --model, with --adapter {}", adapter_name);
  if (config.base_model.empty()) fail("the adapter {} does not name its base model; {}", adapter_name, advice);
  std::error_code ignored;
  options.revision = config.base_revision.empty() || std::filesystem::exists(config.base_model, ignored)
                         ? "main"
                         : config.base_revision;
  try {
    Path base = find_model(config.base_model, options);
    if (is_adapter_path(base, base == config.base_model)) fail("{} is an adapter too", config.base_model);
    return base;
  } catch (const Error& error) {
    fail("cannot load the base model of the adapter {} ({}); {}", adapter_name, error.what(), advice);
  }
}

}  // namespace

ModelFiles find_model_files(const ModelNames& names, const HubOptions& options) {
  ModelFiles files;
  HubOptions part_options = options;
  part_options.revision = "main";
  const auto set_adapter = [&](const Path& path) {
    files.adapter = get_model_directory(path);
    read_adapter_config(files.adapter);
    const auto weights = find_weights_file(files.adapter, kAdapterWeightsNames);
    if (!is_directory(path) && path.filename() != kAdapterConfigName &&
        !(weights && weights->filename() == path.filename()))
      fail(
          "{} is not the weights file that peft would load from its directory; name it adapter_model.safetensors or "
          "adapter_model.bin",
          path.string());
    if (files.tokenizer.empty() && has_vocabulary_files(files.adapter)) files.tokenizer = files.adapter;
  };
  if (!names.tokenizer.empty()) {
    HubOptions tokenizer_options = part_options;
    tokenizer_options.weights = false;
    tokenizer_options.tokenizer = tokenizer_options.needs_vocabulary = true;
    const Path path = find_model(names.tokenizer, tokenizer_options);
    if (!is_directory(path) && path.filename() != "tokenizer.json")
      fail("the tokenizer must be a model's directory, its Hub id or its tokenizer.json, not {}", path.string());
    files.tokenizer = get_model_directory(path);
    if (!has_vocabulary_files(files.tokenizer))
      fail("the tokenizer {} has no tokenizer.json, or vocab.json and merges.txt", names.tokenizer);
    part_options.needs_vocabulary = false;
  }
  if (!names.adapter.empty()) set_adapter(find_model(names.adapter, part_options));

  HubOptions model_options = options;
  model_options.needs_vocabulary = options.needs_vocabulary && files.tokenizer.empty();
  files.checkpoint = find_model(names.model, model_options);
  if (!is_adapter_path(files.checkpoint, files.checkpoint == names.model)) return files;
  if (!names.adapter.empty())
    fail<UsageError>("{} is itself an adapter, and only one can be applied; pass its base as the model", names.model);
  set_adapter(files.checkpoint);
  part_options.needs_vocabulary = options.needs_vocabulary && files.tokenizer.empty();
  files.checkpoint = find_base_model(names.model, files.adapter, part_options);
  return files;
}

}  // namespace gpt2
