#include "interpret/attribution/differentiable_hooks.hpp"

#include <cmath>

#include "util/fail.hpp"
#include "util/mix.hpp"

namespace gpt2 {

bool DifferentiableHooks::applies_to(Site site, std::size_t layer) const {
  return std::ranges::any_of(hooks_, [&](const auto& hook) { return hook->applies_to(site, layer); });
}

void DifferentiableHooks::validate(const Config& config, LayerRange layers) const {
  for (const auto& hook : hooks_) hook->validate(config, layers);
}

void DifferentiableHooks::visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) {
  const bool is_differentiated =
      first_site_ != Site::final_norm &&
      (site == Site::final_norm || std::pair(layer, site) > std::pair(first_layer_, first_site_));
  std::vector<Matrix>& slopes = slopes_[{site, layer}];
  slopes.clear();
  Matrix input;
  for (const auto& hook : hooks_) {
    if (!hook->applies_to(site, layer)) continue;
    if (is_differentiated) input.assign(values);
    hook->visit(site, layer, rows, values);
    bool has_changed = false;
    for (std::size_t row = 0; row < input.view().row_count; ++row)
      has_changed = has_changed || !std::ranges::equal(input[row], values[row]);
    if (!has_changed) continue;
    if (site == Site::attn_pattern)
      fail<UsageError>(
          "the hook at attn_pattern of layer {} changes the attention weights, which cannot be differentiated; select "
          "only later sites and layers",
          layer);
    slopes.push_back(measure_slopes(*hook, site, layer, rows, input.view(), values));
  }
}

Matrix DifferentiableHooks::measure_slopes(Hook& hook, Site site, std::size_t layer, std::span<const Row> rows,
                                           MatrixView input, MatrixView output) {
  constexpr float kSlopeTolerance = 1e-4F;
  const auto for_each_element = [&](const auto& visit_element) {
    for (std::size_t row = 0; row < input.row_count; ++row) {
      for (std::size_t column = 0; column < input.column_count; ++column) visit_element(row, column);
    }
  };
  // A step larger than the values keeps the rounding error small, and crosses the kinks of a nonlinear hook.
  const auto probe = [&](float sign) {
    Matrix perturbed(input.row_count, input.column_count);
    for_each_element([&](std::size_t row, std::size_t column) {
      const float step = 2 + static_cast<float>(mix_hash(0, ++probe_count_) % 1024) / 1024;
      perturbed[row][column] =
          input[row][column] + sign * step * (1 + std::abs(input[row][column]) + std::abs(output[row][column]));
    });
    Matrix slopes;
    hook.visit(site, layer, rows, slopes.assign(perturbed.view()));
    for_each_element([&](std::size_t row, std::size_t column) {
      slopes[row][column] = (slopes[row][column] - output[row][column]) / (perturbed[row][column] - input[row][column]);
    });
    return slopes;
  };
  Matrix slopes = probe(1);
  const Matrix opposite_slopes = probe(-1);
  for_each_element([&](std::size_t row, std::size_t column) {
    if (std::abs(slopes[row][column] - opposite_slopes[row][column]) <=
        kSlopeTolerance * (1 + std::abs(slopes[row][column])))
      return;
    fail<UsageError>(
        "the hook at {} of layer {} cannot be differentiated, because it does not add, scale or set each element; "
        "select only that site or later ones",
        to_string(site), layer);
  });
  return slopes;
}

void DifferentiableHooks::backward(Site site, std::size_t layer, MatrixView gradient) const {
  const auto found = slopes_.find({site, layer});
  if (found == slopes_.end()) return;
  for (const Matrix& slopes : found->second) {
    for (std::size_t row = 0; row < gradient.row_count; ++row)
      std::ranges::transform(gradient[row], slopes[row], gradient[row].begin(), std::multiplies());
  }
}

}  // namespace gpt2
