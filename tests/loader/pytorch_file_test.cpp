#include "loader/pytorch_file.hpp"

#include "gpt2/model.hpp"
#include "io/zip_directory.hpp"
#include "support/catch.hpp"
#include "support/checkpoint_fixtures.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

using namespace std::string_literals;

std::string read_fixture_weights(const std::string& name) {
  return read_bytes(get_fixture_path(name) / "pytorch_model.bin");
}

std::string pickle_integer(std::int64_t value) {
  return "\x8a\x08"s + std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string pickle_tuple(const std::vector<std::int64_t>& values) {
  std::string pickle = "(";
  for (const std::int64_t value : values) pickle += pickle_integer(value);
  return pickle + "t";
}

/// A legacy file whose state dict is `opcodes`, with the storage "0" of the floats 0 to 5.
std::string create_legacy_file(const std::string& opcodes, std::int64_t element_count = 6) {
  const std::array<float, 6> values = {0, 1, 2, 3, 4, 5};
  return "\x80\x02K\x01.M\xe9\x03.}."s + opcodes +
         ".]U\x01"
         "0a." +
         pickle_integer(element_count).substr(2) +
         std::string(reinterpret_cast<const char*>(values.data()), sizeof values);
}

std::string pickle_tensor(std::int64_t offset, const std::vector<std::int64_t>& shape,
                          const std::vector<std::int64_t>& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x01"
         "0U\x03"
         "cpuK\x06NtQ"s +
         pickle_integer(offset) + pickle_tuple(shape) + pickle_tuple(strides) + "\x89}tR";
}

std::vector<float> read_view(std::int64_t offset, const std::vector<std::int64_t>& shape,
                             const std::vector<std::int64_t>& strides) {
  const std::string file = create_legacy_file("}U\x01w" + pickle_tensor(offset, shape, strides) + "s");
  const Tensor tensor = parse_pytorch_file(file, "file").at("w");
  std::vector<float> values(tensor.element_count);
  if (!values.empty()) tensor.read(0, values);
  return values;
}

}  // namespace

TEST_CASE("a tensor is a strided view of its storage", "[loader]") {
  CHECK(read_view(0, {2, 3}, {3, 1}) == Floats{0, 1, 2, 3, 4, 5});
  CHECK(read_view(0, {3, 2}, {1, 3}) == Floats{0, 3, 1, 4, 2, 5});
  CHECK(read_view(1, {3}, {2}) == Floats{1, 3, 5});
  CHECK(read_view(4, {2, 2}, {0, 1}) == Floats{4, 5, 4, 5});
  CHECK(read_view(0, {2, 2, 2}, {1, 0, 3}) == Floats{0, 3, 0, 3, 1, 4, 1, 4});
  CHECK(read_view(5, {}, {}) == Floats{5});
  CHECK(read_view(99, {0, 3}, {3, 1}).empty());
}

TEST_CASE("a view outside its storage, or of excessive size, is rejected", "[loader]") {
  constexpr std::int64_t kHuge = std::int64_t{1} << 47;
  CHECK_FAILS(read_view(1, {2, 3}, {3, 1}), "out of range of its storage");
  CHECK_FAILS(read_view(6, {}, {}), "out of range of its storage");
  CHECK_FAILS(read_view(0, {(1 << 17) + 1}, {kHuge}), "out of range of its storage");  // The extent is 2^64.
  CHECK_FAILS(read_view(5, {2}, {-1}), "invalid sizes, strides or offsets");
  CHECK_FAILS(read_view(0, {2, 3}, {1}), "invalid strides");
  CHECK_FAILS(read_view(0, {kHuge, kHuge}, {0, 0}), "too many elements");
  CHECK_FAILS(read_view(0, {kHuge}, {0}), "twice the file's size");
  CHECK_FAILS(read_view(0, std::vector<std::int64_t>(9, 1), std::vector<std::int64_t>(9, 1)), "8 axes");
  CHECK_FAILS(parse_pytorch_file(create_legacy_file("}U\x01w" + pickle_tensor(0, {}, {}) + "s", INT64_MAX), "file"),
              "truncated");
}

TEST_CASE("a pickle that is not a state dict is rejected by name", "[loader]") {
  const auto parse = [](const std::string& opcodes) { return parse_pytorch_file(create_legacy_file(opcodes), "file"); };
  CHECK_FAILS(parse("cbuiltins\nprint\nU\x01x\x85R"), "builtins.print");
  CHECK_FAILS(parse("U\x08"
                    "builtinsU\x05print\x93"),
              "builtins.print");
  CHECK_FAILS(parse("ccollections\nOrderedDict\n)\x81"), "opcode 0x81");
  CHECK_FAILS(parse("]"), "not a state dict");
  CHECK_FAILS(parse("}U\x05model}s"), "\"model\" is not a tensor");
  CHECK_FAILS(parse("}q\x01U\x05"
                    "cycleh\x01s"),
              "\"cycle\" is not a tensor");
  CHECK_FAILS(parse("h\x07"), "memo has no entry 7");
  CHECK_FAILS(parse("N(\x85"), "stack underflow");
  CHECK_FAILS(parse("X\xff\xff\xff\x7f"), "the limit is 4096");
  CHECK_FAILS(parse("N" + std::string(1 << 20, '\x85')), "limit of 1048576 pickle opcodes");
  CHECK_FAILS(parse_pytorch_file("\x80\x02}.}.}.}.}.", "file"), "not written by torch.save");
}

TEST_CASE("an OrderedDict from Python 2 has its items as an argument", "[loader]") {
  const std::string file =
      create_legacy_file("ccollections\nOrderedDict\n]](U\x01w" + pickle_tensor(0, {6}, {1}) + "ea\x85R");
  CHECK(parse_pytorch_file(file, "file").at("w").element_count == 6);
}

TEST_CASE("a truncated or randomly corrupted PyTorch file gives an error or tensors within it", "[loader]") {
  const std::string file = read_fixture_weights(GENERATE("zip", "legacy"));
  for (std::size_t size = 9; size < file.size(); size += 53)
    CHECK_FAILS(parse_pytorch_file(file.substr(0, size), "file"), "truncated");
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string corrupt = file;
    corrupt[random() % file.size()] = static_cast<char>(random());
    bool is_in_bounds = true;
    get_error_message([&] {
      for (const auto& [name, tensor] : parse_pytorch_file(corrupt, "file")) {
        is_in_bounds = is_in_bounds && (tensor.buffer ||
                                        (tensor.bytes.data() >= corrupt.data() &&
                                         tensor.bytes.data() + tensor.bytes.size() <= corrupt.data() + corrupt.size()));
      }
    });
    CHECK(is_in_bounds);
  }
}

TEST_CASE("a compressed or big-endian archive is rejected", "[loader]") {
  const std::string file = read_fixture_weights("zip");
  CHECK_FAILS(parse_pytorch_file(std::string(file).replace(file.find("PK\x01\x02") + 10, 1, "\x08"), "file"),
              "compressed");
  CHECK_FAILS(parse_pytorch_file(std::string(file).replace(file.find("little"), 3, "big"), "file"), "big-endian");
}

TEST_CASE("sizes and offsets may be in Zip64 fields", "[loader]") {
  const auto encode = [](std::int64_t value, std::size_t size) { return pickle_integer(value).substr(2, size); };
  const std::string local_entry = "padPK\x03\x04" + std::string(22, '\0') + encode(1, 2) + encode(2, 2) + "nxxdata";
  const std::string extra_fields =
      encode(7, 2) + encode(1, 2) + "x" + encode(1, 2) + encode(24, 2) + encode(4, 8) + encode(4, 8) + encode(3, 8);
  const std::string directory = "PK\x01\x02" + std::string(16, '\0') + encode(-1, 8) + encode(1, 2) +
                                encode(std::ssize(extra_fields), 2) + std::string(10, '\0') + encode(-1, 4) + "n" +
                                extra_fields;
  const std::string zip64_end =
      "PK\x06\x06" + std::string(28, '\0') + encode(1, 8) + encode(0, 8) + encode(std::ssize(local_entry), 8);
  const std::string locator =
      "PK\x06\x07" + encode(0, 4) + encode(std::ssize(local_entry + directory), 8) + encode(1, 4);
  const std::string file =
      local_entry + directory + zip64_end + locator + "PK\x05\x06" + std::string(16, '\xff') + encode(0, 2);
  CHECK(list_zip_entries(file, "file").at("n") == "data");
}

TEST_CASE("the fingerprint does not depend on the file format", "[loader]") {
  const std::string name = GENERATE("zip_strided", "zip_sharded", "legacy", "legacy/pytorch_model.bin");
  CHECK(Model(get_fixture_path(name)).fingerprint() == Model(get_fixture_path("zip")).fingerprint());
}

}  // namespace gpt2::test
