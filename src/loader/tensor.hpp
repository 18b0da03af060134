#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "loader/weights_file.hpp"
#include "util/float_conversion.hpp"

namespace gpt2 {

constexpr std::size_t kMaxTensorSize = std::size_t{1} << 48;
constexpr std::size_t kMaxTensorRank = 8;

/// A tensor in C order, in a memory-mapped file or in a buffer of its own. Its bytes may be unaligned.
struct Tensor {
  std::string name;
  std::string dtype;  ///< The safetensors dtype: "F32", "F16", "BF16", "BOOL" and so on.
  std::vector<std::size_t> shape{};
  std::size_t element_count = 0;
  std::string_view bytes{};
  std::shared_ptr<const WeightsFile> file{};      ///< The file that it was loaded from.
  std::shared_ptr<const AlignedBuffer> buffer{};  ///< Holds `bytes` if they are not the file's.

  [[nodiscard]] bool is_float() const { return dtype == "F32" || dtype == "F16" || dtype == "BF16"; }
  /// `description` names the tensor in the error for an unknown dtype.
  [[nodiscard]] std::size_t get_element_size(const std::string& description) const;
  /// Sets `shape` and `element_count`. Throws if they exceed the limits.
  void set_shape(std::vector<std::size_t> axes, const std::string& description);
  /// Points `bytes` to a new, zero-initialized buffer for the dtype and shape, and returns it.
  char* allocate_buffer();

  /// Converts the elements from `first` on to float32.
  void read(std::size_t first, std::span<float> out) const;
  /// Converts the first `out.size()` elements of a row.
  void read_row(std::size_t row, std::span<float> out) const { read(row * shape.back(), out); }
  /// The following variants use pread, because one page fault in the mapping can make megabytes resident.
  void read_unmapped(std::size_t first, std::span<float> out) const;
  void read_row_unmapped(std::size_t row, std::span<float> out) const { read_unmapped(row * shape.back(), out); }
  void read_bytes(std::size_t first_byte, std::span<char> out) const;
  /// Drops the mapped pages, which are faulted in again on the next access.
  void release_pages() const {
    if (file && !buffer) file->release(bytes);
  }

  [[nodiscard]] bool has_same_bytes(const Tensor& other) const {
    return dtype == other.dtype && shape == other.shape && (bytes.data() == other.bytes.data() || bytes == other.bytes);
  }
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// Throws unless the tensor exists, has a float dtype and has `shape`. In the message, `source` names `tensors` and
/// `requirer` is what determines the shape.
const Tensor& get_float_tensor(const TensorMap& tensors, const std::string& name, const std::vector<std::size_t>& shape,
                               std::string_view source, std::string_view requirer);

}  // namespace gpt2
