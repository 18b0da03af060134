#include "loader/safetensors.hpp"

#include "loader/tensor_files.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

using Shape = std::vector<std::size_t>;

std::string format_entry(const std::string& name, const std::string& type, const std::string& shape,
                         const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

std::size_t count_tensors(const std::string& entries, std::size_t data_bytes) {
  return parse_safetensors(serialize_safetensors("{" + entries + "}", std::string(data_bytes, '\0')), "file").size();
}

template <class Number>
std::string to_bytes(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

}  // namespace

TEST_CASE("safetensors may hold scalars, empty tensors and metadata, in any order", "[safetensors]") {
  const std::string header = "{" + format_entry("a", "F32", "2,1", "5,13") + "," +
                             format_entry("scalar", "F32", "", "1,5") + "," +
                             format_entry("empty", "F16", "0,3", "1,1") + "," +
                             format_entry("mask", "BOOL", "1", "0,1") + R"(,"__metadata__":{"format":"pt"}}  )";
  const std::string file = serialize_safetensors(header, '\1' + to_bytes(Floats{-1e4F, 1.5F, 2.5F}));
  const TensorMap tensors = parse_safetensors(file, "file");
  CHECK(tensors.size() == 4);
  CHECK(tensors.at("scalar").element_count == 1);
  CHECK(tensors.at("empty").element_count == 0);
  CHECK(tensors.at("a").shape == Shape{2, 1});
  Floats last(1);
  tensors.at("a").read(1, last);
  CHECK(last[0] == 2.5F);
  for (std::size_t size = 0; size < file.size(); ++size)
    CHECK_FAILS(parse_safetensors(file.substr(0, size), "file"), "file");
}

TEST_CASE("safetensors that violate the format are rejected", "[safetensors]") {
  const std::string a = format_entry("a", "F32", "2", "0,8") + ",";
  CHECK(count_tensors(a + format_entry("b", "F32", "1", "8,12"), 12) == 2);
  CHECK_FAILS(count_tensors(a + format_entry("b", "F32", "1", "8,12"), 13), "follow its last tensor");
  CHECK_FAILS(count_tensors(a + format_entry("b", "F32", "1", "4,8"), 8), "overlap");
  CHECK_FAILS(count_tensors(a + format_entry("b", "F32", "1", "12,16"), 16), "gap");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "3", "0,8"), 8), "does not match");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "2", "8,0"), 8), "data_offsets[1] is");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "2", "-8,0"), 8), "data_offsets[0] is");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "2", "0"), 8), "two data_offsets");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "-2", "0,8"), 8), "a shape entry");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "4294967296,4294967296", "0,0"), 0), "too many elements");
  CHECK_FAILS(count_tensors(format_entry("a", "F32", "1,1,1,1,1,1,1,1,1", "0,4"), 4), "axes");
  CHECK_FAILS(count_tensors(format_entry("a", "Q4", "2", "0,8"), 8), "Q4");
  CHECK_FAILS(count_tensors(R"("a":7)", 0), "needs a dtype");
  CHECK_FAILS(count_tensors("\"\xFF\":7", 0), "not valid JSON");
  CHECK_FAILS(count_tensors(R"("a":)" + std::string(100000, '['), 0), "deeper");
  CHECK_FAILS(parse_safetensors(std::string(8, '\xFF') + "{}", "file"), "limit");
  CHECK_FAILS(parse_safetensors("<!DOCTYPE html>", "file"), "not a safetensors file");
}

TEST_CASE("a shard index cannot name a file outside its directory, or a tensor twice", "[safetensors]") {
  const TempDirectory directory;
  const Path index = directory / "model.safetensors.index.json";
  for (const std::string name : {R"("../a.safetensors")", R"("sub/a.safetensors")", R"("..\\a.safetensors")",
                                 R"("a\u0000.safetensors")", R"("config.json")", "7"}) {
    write_bytes(index, R"({"weight_map":{"w":)" + name + "}}");
    CHECK_FAILS(open_tensors(index), "in the same directory");
  }
  write_bytes(index, "{}");
  CHECK_FAILS(open_tensors(index), "no weight_map");
  write_bytes(index, R"({"weight_map":{"v":"a.safetensors","w":"b.safetensors"}})");
  for (const char* name : {"a.safetensors", "b.safetensors"}) {
    write_bytes(directory / name, serialize_safetensors({{"w", {{1}, {1}}}}, TinyOptions{}));
  }
  CHECK_FAILS(open_tensors(index), "repeats the tensor");
}

TEST_CASE("every 16-bit float converts exactly", "[safetensors]") {
  const auto [type, mantissa_bits] = GENERATE(table<std::string, int>({{"F16", 10}, {"BF16", 7}}));
  std::vector<std::uint16_t> codes(1 << 16);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint16_t>(i);
  Floats values(codes.size());
  convert_to_float(type, std::string_view("?" + to_bytes(codes)).substr(1), values);

  const int max_exponent = (1 << (15 - mantissa_bits)) - 1;
  std::size_t mismatch_count = 0;
  for (const int code : codes) {
    const int exponent = code >> mantissa_bits & max_exponent;
    const double fraction = std::ldexp(code & ((1 << mantissa_bits) - 1), -mantissa_bits);
    double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 : 0), std::max(exponent, 1) - max_exponent / 2);
    if (exponent == max_exponent) magnitude = fraction == 0 ? kInf : kNan;
    const bool is_equal = std::isnan(magnitude) ? std::isnan(values[code]) : std::abs(values[code]) == magnitude;
    mismatch_count += is_equal && std::signbit(values[code]) == (code >= 0x8000) ? 0 : 1;
  }
  CHECK(mismatch_count == 0);
}

}  // namespace gpt2::test
