#pragma once

// Seeded random inputs, and numerical comparisons.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "gpt2/engine.hpp"

namespace gpt2::test {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

using Floats = std::vector<float>;
using Rows = std::vector<Floats>;

/// Unlike the standard distributions, it produces the same values with every standard library.
class Random {
 public:
  explicit Random(std::uint32_t seed) : engine_(seed) {}

  std::size_t next_index(std::size_t count) { return engine_() % count; }
  float next_float(float min, float max) { return min + (max - min) * static_cast<float>(engine_() >> 8) * 0x1p-24F; }
  Floats next_floats(std::size_t count, float min = -1, float max = 1) {
    Floats values(count);
    for (float& value : values) value = next_float(min, max);
    return values;
  }
  Tokens next_tokens(std::size_t count, std::size_t vocab_size) {
    Tokens ids(count);
    for (Token& id : ids) id = static_cast<Token>(next_index(vocab_size));
    return ids;
  }

 private:
  std::mt19937 engine_;
};

/// The largest error, as a multiple of `absolute + relative * |expected|`. It is infinite for NaN or unequal sizes.
inline double compute_max_error(std::span<const float> actual, std::span<const double> expected, double absolute,
                                double relative = 0) {
  if (actual.size() != expected.size()) return kInf;
  double max_error = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]) / (absolute + relative * std::abs(expected[i]));
    if (std::isnan(error)) return kInf;
    max_error = std::max(max_error, error);
  }
  return max_error;
}

inline double compute_max_error(const Rows& actual, const std::vector<std::vector<double>>& expected, double absolute,
                                double relative = 0) {
  if (actual.size() != expected.size()) return kInf;
  double max_error = 0;
  for (std::size_t row = 0; row < actual.size(); ++row) {
    max_error = std::max(max_error, compute_max_error(actual[row], expected[row], absolute, relative));
  }
  return max_error;
}

inline bool is_bit_exact(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

inline bool is_bit_exact(const Rows& a, const Rows& b) {
  return std::ranges::equal(a, b, [](const Floats& x, const Floats& y) { return is_bit_exact(x, y); });
}

inline Rows copy_rows(MatrixView view) {
  Rows rows;
  for (std::size_t row = 0; row < view.row_count; ++row) rows.emplace_back(view[row].begin(), view[row].end());
  return rows;
}

/// Returns the logits at every position, from one forward pass.
inline Rows compute_logits(Engine& engine, const Tokens& tokens, const Hooks& hooks = {}) {
  KvCache cache(engine.config(), tokens.size());
  const SequenceInput segment{&cache, tokens, tokens.size()};
  return copy_rows(engine.compute_logits(engine.forward({&segment, 1}, hooks)));
}

inline Rows compute_logits(const std::filesystem::path& path, const Tokens& tokens,
                           const EngineOptions& options = {1}) {
  Engine engine(Model(path), options);
  return compute_logits(engine, tokens);
}

}  // namespace gpt2::test
