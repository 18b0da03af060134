#pragma once

// Token ids, the enums that configure a model and an engine, and conversion between enums and their names.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gpt2/error.hpp"

namespace gpt2 {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

struct TokenLogprob {
  Token token;
  float logprob;
};

/// An enum whose `get_enum_names` overload lists its names in the CLI, Python and JSON, in declaration order.
template <class Enum>
concept NamedEnum = requires(Enum value) {
  get_enum_names(value);
};

template <class... Names>
constexpr std::array<std::string_view, sizeof...(Names)> make_enum_names(Names... names) {
  return {names...};
}

template <NamedEnum Enum>
constexpr auto list_enum_values() {
  std::array<Enum, get_enum_names(Enum{}).size()> values{};
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = static_cast<Enum>(index);
  return values;
}

template <NamedEnum Enum>
constexpr std::string_view to_string(Enum value) {
  return get_enum_names(value)[static_cast<std::size_t>(value)];
}

/// Returns, for example, "fp32|int16|int8".
template <NamedEnum Enum>
std::string join_enum_names() {
  std::string joined;
  for (const std::string_view name : get_enum_names(Enum{})) joined.append(joined.empty() ? "" : "|").append(name);
  return joined;
}

/// Returns the value called `name`, or throws a UsageError that names `option`.
template <NamedEnum Enum>
Enum parse_enum(std::string_view name, std::string_view option) {
  for (const Enum value : list_enum_values<Enum>()) {
    if (to_string(value) == name) return value;
  }
  throw UsageError(std::string(option) + " must be one of " + join_enum_names<Enum>() + ", not '" + std::string(name) +
                   "'");
}

/// The MLP's activation function. GPT-2 uses the tanh approximation of GELU.
enum class Activation { gelu_tanh, gelu_erf, relu };

/// The data type of the weight GEMMs. All other operations run in fp32.
enum class Precision {
  fp32,   ///< Matches PyTorch.
  int16,  ///< Nearly twice as fast. Log-probabilities agree with fp32 to about three decimals.
  int8,   ///< Fastest, with a small quantization error.
};
constexpr auto get_enum_names(Precision /*tag*/) { return make_enum_names("fp32", "int16", "int8"); }

/// A SIMD instruction set that the kernels are compiled for. All but `portable` are bit-exact with each other.
enum class Isa { automatic, avx512, avx_vnni, avx2, neon, portable };
constexpr auto get_enum_names(Isa /*tag*/) {
  return make_enum_names("auto", "avx512", "avx-vnni", "avx2", "neon", "portable");
}

/// Returns the instruction sets that this CPU supports, fastest first.
std::vector<Isa> get_supported_isas();

}  // namespace gpt2
