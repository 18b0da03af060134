#pragma once

#include <span>
#include <string>

namespace gpt2 {

struct Kernels;

constexpr std::size_t kMaxFloatLength = 64;     ///< The buffer size that `write_float` requires.
constexpr std::size_t kMaxFloatListBytes = 18;  ///< Per value, as in "-1234567800000000,".

/// Writes `value` in its shortest round-trip form, and returns the end. Throws for NaN and infinity, which JSON cannot
/// represent.
char* write_float(char* out, float value);
std::string format_float(float value);

/// Writes each of `values` as `write_float` does and a comma, several times faster, and NaN as null. It first rounds
/// them to `decimals`, unless that is negative. The buffer needs kMaxFloatLength bytes of padding.
char* write_float_list(const Kernels& kernels, char* out, std::span<const float> values, int decimals = -1);

/// Throws the error for a result that is NaN or infinite.
void check_finite_result(double number);

}  // namespace gpt2
