#pragma once

#include <string>
#include <vector>

#include "io/file.hpp"

namespace gpt2 {

/// The header's length does not depend on the shape, so it can be rewritten once the number of rows is known.
constexpr std::size_t kNpyHeaderBytes = 192;

/// Returns the header of a C-order .npy file. `type` is a NumPy dtype, such as "<f4".
std::string format_npy_header(std::string_view type, const std::vector<std::size_t>& shape);

struct NpyArray {
  std::vector<std::size_t> shape;
  std::vector<float> values;  ///< The elements in C order. All are finite.
};

/// Parses a .npy file of float16, float32 or float64, in C or Fortran order.
NpyArray parse_npy(std::string_view bytes, const std::string& source);

}  // namespace gpt2
