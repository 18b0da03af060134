#pragma once

#include <cmath>
#include <numeric>
#include <span>

#include "gpt2/experiment.hpp"

namespace gpt2 {

/// A running mean and variance (Welford's algorithm).
class RunningStats {
 public:
  void add(double value) {
    const double delta = value - mean_;
    mean_ += delta / static_cast<double>(++count_);
    squares_ += delta * (value - mean_);
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] double mean() const { return mean_; }
  /// The sample variance. NaN for one value.
  [[nodiscard]] double variance() const { return squares_ / (static_cast<double>(count_) - 1); }
  [[nodiscard]] MeanEstimate get_estimate() const {
    const auto error = static_cast<float>(std::sqrt(variance() / static_cast<double>(count_)));
    return {static_cast<float>(mean_), count_ > 1 ? std::optional(error) : std::nullopt};
  }

 private:
  std::size_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

inline double dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

inline void subtract_mean(std::span<float> values) {
  const auto mean =
      static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()));
  for (float& value : values) value -= mean;
}

}  // namespace gpt2
