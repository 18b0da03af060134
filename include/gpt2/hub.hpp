#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "gpt2/config.hpp"

namespace gpt2 {

constexpr std::string_view kDefaultModel = "openai-community/gpt2";

struct HubOptions {
  std::string revision = "main";
  bool offline = false;   ///< Whether to use only the cache. HF_HUB_OFFLINE enables it too.
  bool weights = true;    ///< Whether the weights are required.
  bool tokenizer = true;  ///< Whether to download the tokenizer files.
  /// Reports download progress. `total_bytes` is 0 if the size is unknown.
  std::function<void(const std::string& file, std::size_t received_bytes, std::size_t total_bytes)> on_progress{};
  /// Receives status messages: retries, lock waits and fallbacks.
  std::function<void(const std::string& message)> on_notice{};
  bool refresh = false;          ///< Resolve `revision` on the Hub even if it is cached.
  bool needs_vocabulary = true;  ///< If false, a model without a tokenizer is accepted, for use with token ids.
  /// Called on the calling thread at least every 100 ms during transfers, retry delays and lock waits. An exception
  /// that it throws aborts find_model and propagates to the caller.
  std::function<void()> check_interrupt{};
};

/// Returns the local path of a model, for Model and Tokenizer. `name` is a directory, a weights file, a Hub id, or an
/// id and a subdirectory. An id is looked up in the Hugging Face cache without any request, and downloaded on a cache
/// miss.
std::filesystem::path find_model(std::string_view name = kDefaultModel, const HubOptions& options = {});

/// Each name is one that `find_model` accepts.
struct ModelNames {
  std::string model{kDefaultModel};  ///< A checkpoint, or a peft adapter whose config names its base model.
  std::string adapter{};             ///< A peft adapter to apply to `model`, or empty.
  std::string tokenizer{};           ///< If empty, the tokenizer is the adapter's, or else the checkpoint's.
};

/// Finds a checkpoint with its adapter and tokenizer. `options.revision` applies to `names.model`.
ModelFiles find_model_files(const ModelNames& names, const HubOptions& options = {});

}  // namespace gpt2
