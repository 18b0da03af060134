#pragma once

#include <cstddef>
#include <span>

namespace gpt2 {

/// Copies an array with at least one axis to `out` in C order. `strides` are in elements of 1, 2, 4 or 8 bytes.
void copy_strided(const char* data, std::size_t element_size, std::span<const std::size_t> shape,
                  std::span<const std::size_t> strides, char* out);

}  // namespace gpt2
