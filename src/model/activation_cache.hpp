#pragma once

#include <map>

#include "gpt2/hooks.hpp"

namespace gpt2 {

/// A hook that copies the latest pass's activations at `sites` of every layer.
class ActivationCache : public Hook {
 public:
  /// Rows before `first_row` are not cached.
  explicit ActivationCache(std::vector<Site> sites, std::size_t first_row = 0)
      : sites_(std::move(sites)), first_row_(first_row) {}

  [[nodiscard]] MatrixView at(Site site, std::size_t layer) const { return values_.at({site, layer}).view(); }

  [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override {
    return std::ranges::count(sites_, site) > 0;
  }
  void visit(Site site, std::size_t layer, std::span<const Row> /*rows*/, MatrixView values) override {
    values_[{site, layer}].assign(values.slice_rows(first_row_, values.row_count - first_row_));
  }

 private:
  std::vector<Site> sites_;
  std::size_t first_row_;
  std::map<std::pair<Site, std::size_t>, Matrix> values_;
};

}  // namespace gpt2
