#include "fuzz.hpp"
#include "gpt2/index_list.hpp"

void gpt2::fuzz(std::string_view input) {
  const IndexList list(input, "layer");
  const std::vector<std::size_t> indices = list.resolve(12);
  require(!indices.empty());
  for (const std::size_t index : indices) require(index < 12 && list.contains(index, 11));
}
