#include "fuzz.hpp"
#include "io/npy.hpp"

void gpt2::fuzz(std::string_view input) {
  const NpyArray array = parse_npy(input, "input");
  std::size_t count = 1;
  for (const std::size_t axis : array.shape) count *= axis;
  require(array.values.size() == count);
}
