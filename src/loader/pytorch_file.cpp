// A PyTorch file holds flat arrays, called storages, and a pickled state dict whose tensors are strided views of them.

#include "loader/pytorch_file.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "io/json_reader.hpp"
#include "io/zip_directory.hpp"
#include "loader/pickle.hpp"
#include "loader/strided_copy.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {
namespace {

constexpr std::string_view kZipMagic = "PK\x03\x04";
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
/// The storage classes come first, in the order of their dtypes.
constexpr std::array<std::string_view, 12> kTorchGlobals = {
    "torch.FloatStorage", "torch.HalfStorage", "torch.BFloat16Storage", "torch.DoubleStorage",
    "torch.BoolStorage",  "torch.ByteStorage", "torch.CharStorage",     "torch.ShortStorage",
    "torch.IntStorage",   "torch.LongStorage", kRebuildTensor,          kRebuildParameter};
constexpr std::array kStorageDtypes = {"F32", "F16", "BF16", "F64", "BOOL", "U8", "I8", "I16", "I32", "I64"};

/// A tensor before its storage has been located. `offset` and `strides` are in elements.
struct StorageView {
  Tensor tensor;
  std::string description;
  std::string_view storage_key{};
  std::size_t offset = 0;
  std::vector<std::size_t> strides{};
};
using StorageMap = std::map<std::string_view, std::string_view>;

StorageView parse_storage_view(std::string_view name, const PickleValue* value, const std::string& source) {
  using Kind = PickleValue::Kind;
  StorageView view{{std::string(name)}, fmt::format("{}: tensor {}", source, format_excerpt(name))};
  const auto require = [&](bool condition, std::string_view part) {
    if (!condition) fail("{} has invalid {}", view.description, part);
  };
  const auto parse_size = [&](const PickleValue* size) {
    require(size->kind == Kind::integer && static_cast<std::size_t>(size->integer) <= kMaxTensorSize,
            "sizes, strides or offsets");
    return static_cast<std::size_t>(size->integer);
  };
  const auto parse_sizes = [&](const PickleValue* tuple) {
    require(tuple->kind == Kind::sequence, "sizes or strides");
    std::vector<std::size_t> sizes(tuple->items.size());
    std::ranges::transform(tuple->items, sizes.begin(), parse_size);
    return sizes;
  };

  if (value->kind == Kind::call && value->text == kRebuildParameter && !value->items[0]->items.empty())
    value = value->items[0]->items[0];
  if (value->kind != Kind::call || value->text != kRebuildTensor) {
    fail("{}: the value of {} is not a tensor, so the file is not a state dict; save only model.state_dict()", source,
         format_excerpt(name));
  }
  // (storage, offset, shape, strides, requires_grad, hooks), and metadata if the tensor is lazily negated.
  const auto& arguments = value->items[0]->items;
  require((arguments.size() == 6 || (arguments.size() == 7 && arguments[6]->items.empty())) &&
              arguments[0]->kind == Kind::persistent_id,
          "arguments");
  // ("storage", class, key, device, element count), and None in the legacy format.
  const auto& id = arguments[0]->items[0]->items;
  require((id.size() == 5 || (id.size() == 6 && id[5]->kind == Kind::none)) && id[2]->kind == Kind::string,
          "storage fields");
  const std::size_t class_index = std::ranges::find(kTorchGlobals, id[1]->text) - kTorchGlobals.begin();
  require(class_index < kStorageDtypes.size(), "storage fields");

  view.tensor.dtype = kStorageDtypes[class_index];
  view.tensor.set_shape(parse_sizes(arguments[2]), view.description);
  view.storage_key = id[2]->text;
  view.offset = parse_size(arguments[1]);
  view.strides = parse_sizes(arguments[3]);
  require(view.strides.size() == view.tensor.shape.size(), "strides");
  return view;
}

std::vector<StorageView> parse_state_dict(const PickleValue& dict, const std::string& source) {
  constexpr std::size_t kMaxTensors = 16384;
  if (dict.kind != PickleValue::Kind::dict) fail("{} is not a state dict; save only model.state_dict()", source);
  if (dict.items.size() > 2 * kMaxTensors) fail("{} has more than the limit of {} tensors", source, kMaxTensors);
  std::vector<StorageView> views;
  for (std::size_t i = 0; i < dict.items.size(); i += 2) {
    if (dict.items[i]->kind != PickleValue::Kind::string) fail("{} is not a state dict: a key is not a string", source);
    views.push_back(parse_storage_view(dict.items[i]->text, dict.items[i + 1], source));
  }
  return views;
}

TensorMap resolve_views(std::vector<StorageView> views, const StorageMap& storages, std::size_t file_size) {
  TensorMap tensors;
  std::size_t copied_bytes = 0;
  std::vector<std::function<void()>> copies;
  for (auto& [tensor, description, storage_key, offset, strides] : views) {
    const auto storage = storages.find(storage_key);
    if (storage == storages.end()) fail("{} has the missing storage {}", description, format_excerpt(storage_key));
    const std::size_t element_size = tensor.get_element_size(description);
    const std::size_t size = tensor.element_count * element_size;
    __uint128_t end = offset + 1;  // Each term has at most 96 bits.
    bool is_contiguous = true;
    for (std::size_t axis = strides.size(), contiguous_stride = 1; size > 0 && axis-- > 0;) {
      end += __uint128_t{tensor.shape[axis] - 1} * strides[axis];
      is_contiguous = is_contiguous && (tensor.shape[axis] == 1 || strides[axis] == contiguous_stride);
      contiguous_stride *= tensor.shape[axis];
    }
    if (size > 0 && end > storage->second.size() / element_size)
      fail("{} is out of range of its storage, which has {} bytes", description, storage->second.size());

    const char* data = storage->second.data() + (size > 0 ? offset * element_size : 0);
    tensor.bytes = {data, is_contiguous ? size : 0};
    if (!is_contiguous) {
      copied_bytes += size;  // Views may overlap: tied weights do.
      if (copied_bytes > 2 * file_size)
        fail("{} and the other strided tensors exceed the limit of twice the file's size", description);
      copies.emplace_back(
          std::bind_front(copy_strided, data, element_size, tensor.shape, strides, tensor.allocate_buffer()));
    }
    if (!tensors.emplace(tensor.name, tensor).second) fail("{} is stored twice", description);
  }
  constexpr std::size_t kMinParallelBytes = 1 << 24;
  ThreadPool(copied_bytes < kMinParallelBytes ? 1 : get_available_cores())
      .parallel_for(copies.size(), [&](std::size_t i, std::size_t /*thread*/) { copies[i](); });
  return tensors;
}

/// The archive has one directory, with data.pkl and a file data/KEY for each storage.
TensorMap parse_zip_format(std::string_view bytes, const std::string& source) {
  StorageMap storages;
  std::optional<std::string_view> pickle;
  for (const auto& [path, contents] : list_zip_entries(bytes, source)) {
    const std::string_view name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") pickle = contents;
    if (name == "byteorder" && contents != "little") fail("{} is big-endian, which is not supported", source);
    if (name.starts_with("data/")) storages.emplace(name.substr(5), contents);
  }
  if (!pickle) fail("{} is a zip archive without data.pkl, so it is not a PyTorch checkpoint; extract it", source);
  Unpickler unpickler(*pickle, kTorchGlobals, source);
  return resolve_views(parse_state_dict(unpickler.load_value(), source), storages, bytes.size());
}

/// Five pickles: a magic number, the version, system information, the state dict and the storage keys. Each storage
/// follows, as an element count and the elements. torch.save always writes them in little-endian order.
TensorMap parse_legacy_format(std::string_view bytes, const std::string& source) {
  constexpr std::int64_t kLegacyVersion = 1001;
  Unpickler unpickler(bytes, kTorchGlobals, source);
  if (unpickler.load_value().kind != PickleValue::Kind::integer || unpickler.load_value().integer != kLegacyVersion)
    fail("{} is a pickle, but was not written by torch.save", source);
  unpickler.load_value();
  std::vector<StorageView> views = parse_state_dict(unpickler.load_value(), source);
  const PickleValue& keys = unpickler.load_value();

  std::map<std::string_view, std::size_t> element_sizes;
  for (const StorageView& view : views) element_sizes[view.storage_key] = view.tensor.get_element_size(source);
  StorageMap storages;
  std::string_view data = unpickler.get_unread_bytes();
  for (const PickleValue* key : keys.items) {
    const auto entry = element_sizes.extract(key->text);
    if (!entry) fail("{} is corrupt: the storage {} is unused or repeated", source, format_excerpt(key->text));
    std::uint64_t element_count = 0;
    if (data.copy(reinterpret_cast<char*>(&element_count), sizeof element_count) < sizeof element_count ||
        element_count > (data.size() - sizeof element_count) / entry.mapped())
      fail("{} is truncated: the storage {} runs past the end; download it again", source, format_excerpt(key->text));
    storages.emplace(key->text, data.substr(sizeof element_count, element_count * entry.mapped()));
    data.remove_prefix(sizeof element_count + element_count * entry.mapped());
  }
  if (!data.empty()) fail("{} is corrupt: {} bytes follow its last storage; download it again", source, data.size());
  return resolve_views(std::move(views), storages, bytes.size());
}

}  // namespace

bool is_pytorch_file(std::string_view bytes) {
  // A safetensors file starts with a length, which may have either prefix, and has a brace at byte 8.
  return (bytes.starts_with(kZipMagic) || bytes.starts_with('\x80')) && bytes.size() > 8 && bytes[8] != '{';
}

TensorMap parse_pytorch_file(std::string_view bytes, const std::string& source) {
  return bytes.starts_with(kZipMagic) ? parse_zip_format(bytes, source) : parse_legacy_format(bytes, source);
}

}  // namespace gpt2
