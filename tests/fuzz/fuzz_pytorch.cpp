#include "fuzz.hpp"
#include "loader/pytorch_file.hpp"

/// The input is a file in the zip or the legacy format.
void gpt2::fuzz(std::string_view input) {
  for (const auto& [name, tensor] : parse_pytorch_file(input, "input")) {
    if (!tensor.is_float() || tensor.element_count == 0) continue;
    std::vector<float> values(tensor.element_count);
    tensor.read(0, values);
  }
}
