#pragma once

#include <map>

#include "gpt2/hooks.hpp"

namespace gpt2 {

/// Runs hooks in the forward pass, and measures their derivatives for the backward pass. A hook is an opaque function,
/// so one that changes its input is called on two perturbations of it: the first gives each element's slope, and the
/// second checks that the hook is elementwise and affine.
class DifferentiableHooks : public Hook {
 public:
  /// Only hooks after `first_site` of `first_layer` are differentiated.
  DifferentiableHooks(Hooks hooks, Site first_site, std::size_t first_layer)
      : hooks_(std::move(hooks)), first_site_(first_site), first_layer_(first_layer) {}

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override;
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override;
  void validate(const Config& config, LayerRange layers) const override;

  /// Replaces the gradient at the hooks' output with the gradient at their input.
  void backward(Site site, std::size_t layer, MatrixView gradient) const;

 private:
  Matrix measure_slopes(Hook& hook, Site site, std::size_t layer, std::span<const Row> rows, MatrixView input,
                        MatrixView output);

  Hooks hooks_;
  Site first_site_;
  std::size_t first_layer_;
  std::uint64_t probe_count_ = 0;
  std::map<std::pair<Site, std::size_t>, std::vector<Matrix>> slopes_;  // Of each hook that changed the values.
};

}  // namespace gpt2
