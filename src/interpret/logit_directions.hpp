#pragma once

#include "engine/engine_context.hpp"

namespace gpt2 {

/// Computes the directions whose dot product with the final norm's output is Metric::logit.
class LogitDirections {
 public:
  explicit LogitDirections(const Engine& engine) : engine_(engine) {}
  std::vector<float> compute_direction(const std::vector<Tokens>& target, const std::vector<Tokens>& versus);

 private:
  const std::vector<float>& get_vocabulary_mean();

  const Engine& engine_;
  std::vector<float> vocabulary_mean_;
};

}  // namespace gpt2
