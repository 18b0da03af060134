#include "loader/tensor.hpp"

#include <fmt/ranges.h>

#include <bit>

#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {

static_assert(std::endian::native == std::endian::little, "checkpoints and .npy files are read in place");

std::size_t Tensor::get_element_size(const std::string& description) const {
  static constexpr std::pair<std::string_view, std::size_t> kSizes[] = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"I16", 2}, {"U16", 2}, {"F16", 2},
      {"BF16", 2}, {"I32", 4}, {"U32", 4}, {"F32", 4},     {"I64", 8},     {"U64", 8}, {"F64", 8}};
  for (const auto& [type, size] : kSizes) {
    if (type == dtype) return size;
  }
  fail("{} has the unknown dtype {}", description, format_excerpt(dtype));
}

void Tensor::set_shape(std::vector<std::size_t> axes, const std::string& description) {
  if (axes.size() > kMaxTensorRank) fail("{} has more than the limit of {} axes", description, kMaxTensorRank);
  shape = std::move(axes);
  element_count = 1;
  for (const std::size_t axis : shape) {
    if (__builtin_mul_overflow(element_count, axis, &element_count) || element_count > kMaxTensorSize)
      fail("{} has too many elements, with the shape [{}]", description, fmt::join(shape, ", "));
  }
}

char* Tensor::allocate_buffer() {
  constexpr std::size_t kGuardBytes = 64;  // A vector load may run past the end, as in a mapped file.
  const std::size_t size = element_count * get_element_size(name);
  buffer = std::make_shared<const AlignedBuffer>(size + kGuardBytes);
  bytes = {buffer->as<char>(), size};
  return buffer->as<char>();
}

void Tensor::read(std::size_t first, std::span<float> out) const {
  convert_to_float(dtype, bytes.substr(first * (bytes.size() / element_count)), out);
}

void Tensor::read_unmapped(std::size_t first, std::span<float> out) const {
  const std::size_t element_size = bytes.size() / element_count;
  std::vector<char> stored(out.size() * element_size);
  read_bytes(first * element_size, stored);
  convert_to_float(dtype, {stored.data(), stored.size()}, out);
}

void Tensor::read_bytes(std::size_t first_byte, std::span<char> out) const {
  if (buffer) return static_cast<void>(bytes.copy(out.data(), out.size(), first_byte));
  file->file().read_at(bytes.data() - file->bytes().data() + first_byte, out);
}

const Tensor& get_float_tensor(const TensorMap& tensors, const std::string& name, const std::vector<std::size_t>& shape,
                               std::string_view source, std::string_view requirer) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("{} has no tensor {}, which is required by {}", source, name, requirer);
  const Tensor& tensor = found->second;
  if (!tensor.is_float())
    fail("{}: {} has the dtype {}; only F32, F16 and BF16 are supported", source, name, tensor.dtype);
  if (tensor.shape != shape) {
    fail("{}: {} has the shape [{}], but [{}] is required by {}", source, name, fmt::join(tensor.shape, ", "),
         fmt::join(shape, ", "), requirer);
  }
  return tensor;
}

}  // namespace gpt2
