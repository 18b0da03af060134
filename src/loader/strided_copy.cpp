#include "loader/strided_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>

namespace gpt2 {
namespace {

/// Copies tile by tile, so that a transposed matrix is both read and written in whole cache lines.
template <std::size_t ElementSize>
void copy_strided_matrix(const char* data, std::size_t row_count, std::size_t column_count, std::size_t row_stride,
                         std::size_t column_stride, char* out) {
  constexpr std::size_t kTile = 64 / ElementSize;
  for (std::size_t first_row = 0; first_row < row_count; first_row += kTile) {
    const std::size_t tile_rows = std::min(kTile, row_count - first_row);
    for (std::size_t first_column = 0; first_column < column_count; first_column += kTile) {
      const std::size_t tile_columns = std::min(kTile, column_count - first_column);
      // The strides are multiples of the page size or close to it, so the tile would evict itself from the cache.
      std::array<char, kTile * kTile * ElementSize> tile;  // NOLINT(*-member-init)
      for (std::size_t column = 0; column < tile_columns; ++column) {
        const char* source = data + (first_row * row_stride + (first_column + column) * column_stride) * ElementSize;
        for (std::size_t row = 0; row < tile_rows; ++row)
          std::memcpy(&tile[(row * kTile + column) * ElementSize], source + row * row_stride * ElementSize,
                      ElementSize);
      }
      for (std::size_t row = 0; row < tile_rows; ++row)
        std::memcpy(out + ((first_row + row) * column_count + first_column) * ElementSize,
                    &tile[row * kTile * ElementSize], tile_columns * ElementSize);
    }
  }
}

}  // namespace

void copy_strided(const char* data, std::size_t element_size, std::span<const std::size_t> shape,
                  std::span<const std::size_t> strides, char* out) {
  if (shape.size() > 2) {
    const std::size_t slice_bytes = std::accumulate(shape.begin() + 1, shape.end(), element_size, std::multiplies());
    for (std::size_t i = 0; i < shape[0]; ++i)
      copy_strided(data + i * strides[0] * element_size, element_size, shape.subspan(1), strides.subspan(1),
                   out + i * slice_bytes);
    return;
  }
  const std::size_t row_count = shape.size() == 2 ? shape[0] : 1;
  switch (element_size) {
    case 1: return copy_strided_matrix<1>(data, row_count, shape.back(), strides[0], strides.back(), out);
    case 2: return copy_strided_matrix<2>(data, row_count, shape.back(), strides[0], strides.back(), out);
    case 4: return copy_strided_matrix<4>(data, row_count, shape.back(), strides[0], strides.back(), out);
    default: return copy_strided_matrix<8>(data, row_count, shape.back(), strides[0], strides.back(), out);
  }
}

}  // namespace gpt2
