#include <bit>

#include "gpt2/value.hpp"
#include "io/json_reader.hpp"
#include "io/json_writer.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

template <class T>
std::string to_json(const T& value) {
  std::string out;
  JsonWriter(out).value(value);
  return out;
}

}  // namespace

TEST_CASE("the JSON writer places commas and brackets", "[json]") {
  std::string out;
  JsonWriter json(out);
  json.begin_object().member("a", 1).member("b", std::vector<Floats>{{}, {0.5F, -2}}).raw("");
  json.member("c", std::optional<int>()).raw(R"("d":[])").member("e", true);
  json.key("f").begin_array();
  for (const int id : {1, 2}) json.begin_object().member("id", id).end_object();
  json.end_array().end_object();
  CHECK(out == R"({"a":1,"b":[[],[0.5,-2]],"c":null,"d":[],"e":true,"f":[{"id":1},{"id":2}]})");
  CHECK(to_json(UINT64_MAX) == "18446744073709551615");
}

TEST_CASE("JSON strings are valid whatever bytes they hold", "[json]") {
  CHECK(to_json("a\"b\\c\n") == R"("a\"b\\c\n")");
  CHECK(to_json(std::string("\0\x1b\x7f", 3)) == R"("\u0000\u001b\u007f")");
  CHECK(to_json("é\xC2\x9B\xE2\x80\xA8🤗") == R"("é\u009b\u2028🤗")");
  CHECK(to_json("a\xE2\x80") == "\"a\uFFFD\"");
  CHECK(to_json("\xE2\"") == "\"\uFFFD\\\"\"");
}

TEST_CASE("floats are written in their shortest round-trip form", "[json]") {
  CHECK(to_json(0.1F) == "0.1");
  Random random(1);
  std::size_t mismatch_count = 0;
  for (int iteration = 0; iteration < 50000; ++iteration) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random.next_index(0xFFFFFFFF)));
    if (std::isfinite(value)) mismatch_count += std::strtof(format_float(value).c_str(), nullptr) == value ? 0 : 1;
  }
  CHECK(mismatch_count == 0);

  CHECK_THROWS_AS(to_json(kNan), Error);
  CHECK_THROWS_AS(to_json(double{-kInf}), Error);
}

TEST_CASE("JsonWriter continues an object after the members of a Value", "[json]") {
  std::string text;
  JsonWriter(text).begin_object().members(Value().add("a", 0.1F).add("b", "x")).member("c", 1).end_object();
  CHECK(text == R"({"a":0.1,"b":"x","c":1})");
}

TEST_CASE("parse_json limits nesting, and rejects NUL and UTF-16", "[json]") {
  const auto nest_arrays = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(parse_json(nest_arrays(128), "x").dump() == nest_arrays(128));
  CHECK_FAILS(parse_json(nest_arrays(129), "x"), "x nests deeper than the limit of 128");
  CHECK(parse_json('"' + nest_arrays(129) + '"', "x") == nest_arrays(129));
  CHECK_FAILS(parse_json(std::string("{}\0[", 4), "x"), "NUL at byte 2");
  CHECK_FAILS(parse_json("\xFF\xFE{", "x"), "x is UTF-16");
  CHECK_FAILS(parse_json("{} {}", "x"), "x is not valid JSON");
}

}  // namespace gpt2::test
