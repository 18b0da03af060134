#pragma once

#include "kernels/kernels.hpp"

namespace gpt2 {

/// A roofline model of a decode step. Costs are in units of the time to read the fp32 weights once.
class CostModel {
 public:
  struct DraftPlan {
    std::size_t draft_count;  ///< Per sequence.
    double tokens_per_pass;   ///< The expected number of tokens that one verification yields per sequence.
    double tokens_per_cost;   ///< Of all drafting sequences, including the cost of the draft model.
  };

  CostModel(const Kernels& kernels, Precision precision);

  [[nodiscard]] double estimate_pass_cost(std::size_t row_count) const;
  /// Returns how many n-gram draft tokens each of `sequence_count` sequences can add to a pass of `row_count` rows at
  /// little cost.
  [[nodiscard]] std::size_t count_spare_rows(std::size_t row_count, std::size_t sequence_count) const;
  /// Returns the draft length with the highest throughput, for a pass that has `row_count` rows without draft tokens.
  [[nodiscard]] DraftPlan plan_drafts(const CostModel& draft_model, std::size_t row_count, std::size_t sequence_count,
                                      double acceptance_rate) const;

 private:
  double memory_cost_;  // Per pass.
  double row_cost_;     // Of the GEMMs' arithmetic.
};

}  // namespace gpt2
