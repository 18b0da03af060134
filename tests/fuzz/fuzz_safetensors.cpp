#include "fuzz.hpp"
#include "loader/safetensors.hpp"

/// The input is the header, a newline and the data, so that a mutation need not repair the header's length.
void gpt2::fuzz(std::string_view input) {
  std::string file(input);
  if (const std::size_t length = input.find('\n'); length != std::string_view::npos) {
    file.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  }
  for (const auto& [name, tensor] : parse_safetensors(file, "input")) {
    if (!tensor.is_float() || tensor.element_count == 0) continue;
    std::vector<float> values(tensor.element_count);
    tensor.read(0, values);
  }
}
