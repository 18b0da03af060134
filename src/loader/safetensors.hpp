#pragma once

#include "loader/tensor.hpp"

namespace gpt2 {

/// Validates `bytes`, a complete safetensors file, and returns its tensors.
TensorMap parse_safetensors(std::string_view bytes, const std::string& source);

}  // namespace gpt2
