#include "io/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "gpt2/array.hpp"
#include "util/fail.hpp"
#include "util/float_conversion.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxNpyBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxNpyAxes = 8;

/// Returns the text after `key` in the header's Python dictionary, between `open` and `close`.
std::string_view find_header_field(std::string_view header, std::string_view key, char open, char close,
                                   const std::string& source) {
  constexpr auto kNotFound = std::string_view::npos;
  const std::size_t key_offset = header.find(key);
  const std::size_t begin = key_offset == kNotFound ? kNotFound : header.find(open, key_offset + key.size());
  const std::size_t end = begin == kNotFound ? kNotFound : header.find(close, begin + 1);
  if (end == kNotFound) fail("{} has a corrupt header: it lacks {}", source, key);
  return header.substr(begin + 1, end - begin - 1);
}

std::vector<float> to_c_order(const NpyArray& fortran) {
  std::vector<float> values(fortran.values.size());
  for (std::size_t source_index = 0; source_index < values.size(); ++source_index) {
    std::size_t destination_index = 0;
    std::size_t remaining_index = source_index;
    for (const std::size_t dimension : fortran.shape) {
      destination_index = destination_index * dimension + remaining_index % dimension;
      remaining_index /= dimension;
    }
    values[destination_index] = fortran.values[source_index];
  }
  return values;
}

}  // namespace

std::string format_npy_header(std::string_view type, const std::vector<std::size_t>& shape) {
  const std::string dictionary =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({},), }}", type, fmt::join(shape, ", "));
  std::string header = std::string(kMagic) + std::string{1, 0, static_cast<char>(kNpyHeaderBytes - 10), 0} + dictionary;
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

NpyArray parse_npy(std::string_view bytes, const std::string& source) {
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) fail("{} is not a .npy file; write it with numpy.save", source);
  const std::size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (length > bytes.size() || length > UINT16_MAX) fail("{} has a corrupt header", source);
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);

  const std::string_view type = find_header_field(header, "'descr'", '\'', '\'', source);
  if (type != "<f2" && type != "<f4" && type != "<f8") {
    fail("{} has the unsupported dtype '{}'; save it with .astype('float32')", source, type.substr(0, 20));
  }
  NpyArray array;
  std::size_t value_count = 1;
  for (const std::string_view item : split(find_header_field(header, "'shape'", '(', ')', source), ',')) {
    if (trim(item).empty()) continue;
    const auto dimension = parse_number<std::uint32_t>(trim(item));
    if (!dimension || array.shape.size() == kMaxNpyAxes || value_count * *dimension > kMaxNpyBytes) {
      fail("{} has a shape that is invalid, or exceeds the limit of {} axes and {} MiB", source, kMaxNpyAxes,
           kMaxNpyBytes >> 20);
    }
    array.shape.push_back(*dimension);
    value_count *= *dimension;
  }
  const std::size_t expected = value_count * (type[2] - '0');
  if (bytes.size() != expected) fail("{} has {} bytes of data, but its shape needs {}", source, bytes.size(), expected);

  array.values.resize(value_count);
  if (type == "<f8") {
    for (std::size_t i = 0; i < value_count; ++i) {
      double value = 0;
      std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
      array.values[i] = static_cast<float>(value);
    }
  } else {
    convert_to_float(type == "<f2" ? "F16" : "F32", bytes, array.values);
  }
  if (!std::ranges::all_of(array.values, [](float value) { return std::isfinite(value); })) {
    fail("{} contains NaN or infinite values", source);
  }
  if (trim(find_header_field(header, "'fortran_order'", ':', ',', source)) == "True") array.values = to_c_order(array);
  return array;
}

Array<float> read_npy_array(const Path& path) {
  NpyArray array = parse_npy(read_file(path, kMaxNpyBytes), path.string());
  return Array<float>::from_vector(std::move(array.values), std::move(array.shape));
}

}  // namespace gpt2
