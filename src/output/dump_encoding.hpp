#pragma once

// What the JSON and .npy writers of dumps share.

#include <bit>

#include "gpt2/value.hpp"
#include "io/buffered_writer.hpp"
#include "io/json_writer.hpp"

namespace gpt2 {

/// Calls `encode(row, out)`, which returns the end, for each row on the thread pool, and writes the bytes in the
/// background.
template <class Encode>
void write_encoded_rows(ThreadPool& pool, BufferedWriter& output, std::size_t row_count, std::size_t max_row_bytes,
                        const Encode& encode) {
  constexpr std::size_t kMinBlockBytes = std::size_t{256} << 10;
  constexpr std::size_t kMaxBlockBytes = std::size_t{2} << 20;
  const std::size_t target_bytes = std::clamp(row_count * max_row_bytes / pool.size(), kMinBlockBytes, kMaxBlockBytes);
  const std::size_t rows_per_block = std::max<std::size_t>(1, target_bytes / max_row_bytes);
  const std::size_t block_bytes = std::bit_ceil(rows_per_block * max_row_bytes);  // Few sizes, so that they are reused.
  for (std::size_t first = 0; first < row_count;) {
    const std::size_t block_count =
        std::min(2 * pool.count_available_threads(), ceil_div(row_count - first, rows_per_block));
    std::vector<std::pair<AlignedBuffer, std::size_t>> blocks(block_count);
    pool.parallel_for(block_count, [&](std::size_t index, std::size_t /*thread*/) {
      auto& [block, size] = blocks[index];
      block = AlignedBuffer::allocate_pooled(block_bytes);
      char* out = block.as<char>();
      const std::size_t start = first + index * rows_per_block;
      for (std::size_t row = start; row < std::min(row_count, start + rows_per_block); ++row) out = encode(row, out);
      size = out - block.as<char>();
    });
    for (auto& [block, size] : blocks) output.write_in_background(pool, std::move(block), size);
    first += block_count * rows_per_block;
  }
}

/// Starts an object with the members of `fields`, followed by the start of the array `array_key` if there is one.
inline std::string begin_json_object(const Value& fields, const char* array_key = nullptr) {
  std::string text;
  JsonWriter json(text);
  json.begin_object().members(fields);
  if (array_key != nullptr) json.key(array_key).begin_array();
  return text;
}

}  // namespace gpt2
