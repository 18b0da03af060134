#pragma once

#include "loader/tensor.hpp"

namespace gpt2 {

/// Whether `bytes` start like a zip archive or a pickle, and not like a safetensors file.
bool is_pytorch_file(std::string_view bytes);

/// Validates `bytes`, a state dict from torch.save in the zip or the legacy format, and returns its tensors. Only those
/// that are not in C order are copied.
TensorMap parse_pytorch_file(std::string_view bytes, const std::string& source);

}  // namespace gpt2
