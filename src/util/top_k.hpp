#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace gpt2 {

/// Returns the indices of the `count` largest values, in descending order of value. Ties go to the lower index.
inline std::vector<std::size_t> find_top_k_indices(std::span<const float> values, std::size_t count) {
  const auto ranks_higher = [values](std::size_t a, std::size_t b) {
    return values[a] > values[b] || (values[a] == values[b] && a < b);
  };
  std::vector<std::size_t> heap(std::min(count, values.size()));  // A min-heap by value.
  if (heap.empty()) return heap;
  std::iota(heap.begin(), heap.end(), 0);
  std::ranges::make_heap(heap, ranks_higher);
  float threshold = values[heap.front()];
  for (std::size_t index = heap.size(); index < values.size(); ++index) {
    if (values[index] <= threshold) continue;
    std::ranges::pop_heap(heap, ranks_higher);
    heap.back() = index;
    std::ranges::push_heap(heap, ranks_higher);
    threshold = values[heap.front()];
  }
  std::ranges::sort_heap(heap, ranks_higher);
  return heap;
}

}  // namespace gpt2
