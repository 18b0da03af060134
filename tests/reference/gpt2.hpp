#pragma once

// The test oracle: a naive double-precision GPT-2 without a KV cache, which shares no code with the library.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/tiny_model.hpp"

namespace gpt2::reference {

using Vector = std::vector<double>;
using Table = std::vector<Vector>;  ///< One row per token.

/// `name` is config.json's activation_function.
double activate(const std::string& name, double x);
Vector layer_norm(const Vector& x, const Vector& gain, const Vector& bias, double epsilon);
Vector log_softmax(Vector x);
Vector softmax(const Vector& x);

struct Result {
  Table logits;
  /// By site name and layer. A row of attn_pattern is [heads * tokens].
  std::map<std::pair<std::string, std::size_t>, Table> sites;
};

Result forward(const test::TinyModel& model, const std::vector<std::int32_t>& tokens);

}  // namespace gpt2::reference
