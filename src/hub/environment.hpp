#pragma once

// The environment variables of huggingface_hub, with the same semantics.

#include <optional>
#include <string>

#include "io/file.hpp"

namespace gpt2 {

Path get_hub_cache_directory();
std::string get_hub_endpoint();
/// Returns "" if there is no token, or if HF_HUB_DISABLE_IMPLICIT_TOKEN is set.
std::string get_hub_token();
bool is_hub_offline();
bool are_hub_symlinks_enabled();
/// Parses a timeout variable in seconds. Returns nullopt if it is unset or 0.
std::optional<long> get_hub_timeout(const char* variable);

}  // namespace gpt2
