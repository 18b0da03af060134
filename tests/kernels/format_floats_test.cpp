#include <fmt/compile.h>

#include <bit>

#include "io/float_format.hpp"
#include "kernels/dispatch.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

std::string format_list(Isa isa, const Floats& values, int decimals = -1) {
  std::string text(values.size() * kMaxFloatListBytes + kMaxFloatLength, '\0');
  text.resize(write_float_list(get_kernels(isa), text.data(), values, decimals) - text.data());
  return text;
}

std::string format_list_with_fmt(const Floats& values, int decimals = -1) {
  std::string text;
  const double scale = std::pow(10.0, decimals);
  for (const float value : values) {
    const float rounded = decimals < 0 ? value : static_cast<float>(std::nearbyint(value * scale) / scale) + 0.0F;
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("{},"), rounded);
  }
  return text;
}

}  // namespace

TEST_CASE("a list of floats has the bytes of fmt on every instruction set", "[kernels]") {
  Random random(1);
  Floats values = {0, -0.0F, 1e-45F, 0.1F, 0.5F, 1, 10, 999.99994F, 1000, 2.5F, -0.0004F, 1.2345678e15F, -3e38F};
  for (int exponent = -15; exponent <= 14; ++exponent) {  // Includes both ends of the kernel's range.
    const float power = std::ldexp(1.0F, exponent);
    values.insert(values.end(), {power, std::nextafter(power, 0.0F), std::nextafter(power, kInf)});
    for (int i = 0; i < 300; ++i) values.push_back(power * random.next_float(1, 2) * (i % 2 == 0 ? 1.0F : -1.0F));
    for (int i = 0; i < 64; ++i)
      values.push_back(power * (1 + static_cast<float>(i) / 64));  // These have decimal ties.
  }
  while (values.size() < 12001) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random.next_index(UINT32_MAX)));
    if (std::isfinite(value)) values.push_back(value);
  }
  for (const int decimals : {-1, 0, 3, 7, 12}) {
    const std::string expected = format_list_with_fmt(values, decimals);
    for (const Isa isa : get_supported_isas()) {
      CAPTURE(decimals, to_string(isa));
      CHECK((format_list(isa, values, decimals) == expected));
    }
  }
  CHECK(format_list(Isa::automatic, {1.23456F, -0.0004F, -7.6F}, 3) == "1.235,0,-7.6,");
  CHECK(format_list(Isa::automatic, {1, kNan}, 2) == "1,null,");
  CHECK_FAILS(format_list(Isa::automatic, {-kInf}, 2), "a result is -inf");
}

// Hidden, since it takes minutes in an optimized build: gpt2_tests "[exhaustive]"
TEST_CASE("every finite float has the bytes of fmt", "[.exhaustive]") {
  constexpr std::uint64_t kChunkSize = 1 << 16;
  Floats values(kChunkSize);
  for (std::uint64_t first = 0; first <= UINT32_MAX; first += kChunkSize) {
    for (std::uint64_t i = 0; i < kChunkSize; ++i)
      values[i] = std::bit_cast<float>(static_cast<std::uint32_t>(first + i));
    CAPTURE(first);
    if (std::isfinite(values[0])) REQUIRE((format_list(Isa::automatic, values) == format_list_with_fmt(values)));
  }
}

}  // namespace gpt2::test
