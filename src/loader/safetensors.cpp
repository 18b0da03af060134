#include "loader/safetensors.hpp"

#include <algorithm>
#include <cstring>

#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

std::string_view extract_header(std::string_view bytes, const std::string& source) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the weights; run 'git lfs pull' in its repository", source);
  }
  std::uint64_t length = 0;
  if (bytes.size() <= sizeof length) fail("{} has only {} bytes; download it again", source, bytes.size());
  if (bytes[sizeof length] != '{')
    fail("{} is not a safetensors file or a PyTorch checkpoint: it has no header", source);
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > kMaxJsonBytes)
    fail("{} has a header of {} bytes; the limit is {} MiB", source, length, kMaxJsonBytes >> 20);
  if (length > bytes.size() - sizeof length) fail("{} is truncated inside its header; download it again", source);
  return bytes.substr(sizeof length, length);
}

Tensor parse_entry(const std::string& name, const Json& entry, std::string_view data, const std::string& source) {
  const std::string description = fmt::format("{}: tensor {}", source, format_excerpt(name));
  if (!get_member(entry, "dtype").is_string() || !get_member(entry, "shape").is_array() ||
      !get_member(entry, "data_offsets").is_array() || entry["data_offsets"].size() != 2) {
    fail("{} needs a dtype, a shape and two data_offsets", description);
  }

  std::vector<std::size_t> shape;
  for (const Json& axis : entry["shape"])
    shape.push_back(get_integer_in_range(axis, 0, kMaxTensorSize, description + ": a shape entry"));
  Tensor tensor{.name = name, .dtype = entry["dtype"].get<std::string>()};
  tensor.set_shape(std::move(shape), description);
  const std::size_t begin =
      get_integer_in_range(entry["data_offsets"][0], 0, kMaxTensorSize, description + ": data_offsets[0]");
  const std::size_t end =
      get_integer_in_range(entry["data_offsets"][1], begin, kMaxTensorSize, description + ": data_offsets[1]");
  if (end - begin != tensor.element_count * tensor.get_element_size(description)) {
    fail("{} has {} bytes, which does not match its dtype and shape {}", description, end - begin,
         format_excerpt(entry["shape"]));
  }
  if (end > data.size()) {
    fail("{} is truncated: {} runs {} bytes past the end; download it again", source, format_excerpt(name),
         end - data.size());
  }
  tensor.bytes = data.substr(begin, end - begin);
  return tensor;
}

void check_tensors_contiguous(const TensorMap& tensors, std::string_view data, const std::string& source) {
  std::vector<std::pair<const char*, std::size_t>> extents;
  for (const auto& [name, tensor] : tensors) extents.emplace_back(tensor.bytes.data(), tensor.bytes.size());
  std::ranges::sort(extents);
  const char* expected = data.data();
  for (const auto& [start, size] : extents) {
    if (start != expected) fail("{} is corrupt: its tensors {}", source, start < expected ? "overlap" : "leave a gap");
    expected += size;
  }
  if (const auto extra = data.data() + data.size() - expected; extra != 0) {
    fail("{} is corrupt: {} bytes follow its last tensor; download it again", source, extra);
  }
}

}  // namespace

TensorMap parse_safetensors(std::string_view bytes, const std::string& source) {
  const std::string_view header = extract_header(bytes, source);
  const std::string_view data = bytes.substr(sizeof(std::uint64_t) + header.size());
  const Json entries = parse_json_object(header, "the header of " + source);
  TensorMap tensors;
  for (const auto& [name, entry] : entries.items()) {
    if (name != "__metadata__") tensors.emplace(name, parse_entry(name, entry, data, source));
  }
  check_tensors_contiguous(tensors, data, source);
  return tensors;
}

}  // namespace gpt2
