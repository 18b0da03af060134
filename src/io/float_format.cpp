#include "io/float_format.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/kernels.hpp"
#include "util/fail.hpp"

namespace gpt2 {

void check_finite_result(double number) {
  if (!std::isfinite(number)) fail("a result is {}; the weights are corrupt or an edit is too large", number);
}

char* write_float(char* out, float value) {
  check_finite_result(value);
  return fmt::format_to(out, FMT_COMPILE("{}"), value);
}

std::string format_float(float value) {
  std::array<char, kMaxFloatLength> text{};
  return {text.data(), write_float(text.data(), value)};
}

namespace {

char* write_float_or_null(char* out, float value) {
  return std::isnan(value) ? std::copy_n("null", 4, out) : write_float(out, value);
}

}  // namespace

char* write_float_list(const Kernels& kernels, char* out, std::span<const float> values, int decimals) {
  if (decimals < 0) return kernels.format_floats(values.data(), values.size(), out, write_float_or_null);
  const double scale = std::pow(10.0, decimals);
  std::array<float, 512> rounded{};
  for (std::size_t first = 0; first < values.size(); first += rounded.size()) {
    const std::size_t count = std::min(rounded.size(), values.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      // Unlike nearbyint, this is vectorized on SSE2. From 2^51 on, its error is far below a float's precision.
      const double scaled = values[first + i] * scale + 0x1.8p52 - 0x1.8p52;
      rounded[i] = static_cast<float>(scaled / scale);
    }
    out = kernels.format_floats(rounded.data(), count, out, write_float_or_null);
  }
  return out;
}

}  // namespace gpt2
