#include "io/npy.hpp"

#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

using Shape = std::vector<std::size_t>;

template <class Number>
std::string to_bytes(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

std::string serialize_npy(const std::string& type, const std::string& shape, const std::string& data,
                          bool fortran = false, char version = 1) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': (" + shape + "), }\n";
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY" + std::string{version, 0} + length + header + data;
}

}  // namespace

TEST_CASE("a .npy header follows NumPy's format", "[npy]") {
  const std::string header = format_npy_header("<f4", {3});
  CHECK(header.starts_with(std::string("\x93NUMPY\1\0", 8)));
  CHECK(header.size() % 64 == 0);
  CHECK(static_cast<unsigned char>(header[8]) + 256U * header[9] + 10 == header.size());
  CHECK(header.substr(10).starts_with("{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }"));
  CHECK(header.ends_with(" \n"));
  const std::string longest_header = format_npy_header("<f4", Shape(5, SIZE_MAX));
  CHECK(longest_header.size() == header.size());
  CHECK(contains(longest_header, "), }"));
}

TEST_CASE(".npy files are read in each float type, order and version", "[npy]") {
  const Floats expected = {1, -2, 0.5F};
  CHECK(parse_npy(serialize_npy("<f4", "3,", to_bytes(expected)), "x").values == expected);
  CHECK(parse_npy(serialize_npy("<f4", "3,", to_bytes(expected), false, 2), "x").values == expected);
  CHECK(parse_npy(serialize_npy("<f8", "1, 3", to_bytes<double>({1, -2, 0.5})), "x").values == expected);
  CHECK(parse_npy(serialize_npy("<f2", "3,", to_bytes<std::uint16_t>({0x3C00, 0xC000, 0x3800})), "x").values ==
        expected);
  CHECK(parse_npy(serialize_npy("<f4", "", to_bytes(Floats{7})), "x").shape.empty());
  CHECK(parse_npy(serialize_npy("<f4", "0, 3", "", true), "x").values.empty());
  const NpyArray fortran = parse_npy(serialize_npy("<f4", "2, 3", to_bytes(Floats{1, 4, 2, 5, 3, 6}), true), "x");
  CHECK(fortran.shape == Shape{2, 3});
  CHECK(fortran.values == Floats{1, 2, 3, 4, 5, 6});
}

TEST_CASE("a .npy file that is corrupt or has another dtype is rejected", "[npy]") {
  const std::string one = to_bytes(Floats{1});
  for (const char* type : {">f4", "<i4", "|O", ""})
    CHECK_FAILS(parse_npy(serialize_npy(type, "1,", one), "x"), "unsupported dtype");
  for (const char* shape : {"-1,", "x,", "4294967295, 4294967295", "1,1,1,1,1,1,1,1,1"}) {
    CHECK_FAILS(parse_npy(serialize_npy("<f4", shape, one), "x"), "shape that is invalid");
  }
  CHECK_FAILS(parse_npy(serialize_npy("<f4", "1,", one + one), "x"), "8 bytes of data");
  CHECK_FAILS(parse_npy(serialize_npy("<f4", "1,", to_bytes(Floats{kNan})), "x"), "NaN");
  CHECK_FAILS(parse_npy(serialize_npy("<f8", "1,", to_bytes<double>({1e300})), "x"), "infinite");
  const std::string file = serialize_npy("<f4", "1,", one);
  for (std::size_t size = 0; size < file.size(); ++size) CHECK_FAILS(parse_npy(file.substr(0, size), "x.npy"), "x.npy");
}

}  // namespace gpt2::test
