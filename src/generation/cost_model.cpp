#include "generation/cost_model.hpp"

#include <cmath>

#include "weights/weight_matrix.hpp"

namespace gpt2 {

CostModel::CostModel(const Kernels& kernels, Precision precision)
    : memory_cost_(get_bytes_per_weight(precision) / sizeof(float)),
      row_cost_(1 / (static_cast<double>(kernels.max_memory_bound_rows) * get_products_per_fma(kernels, precision))) {}

double CostModel::estimate_pass_cost(std::size_t row_count) const {
  constexpr double kOverheadPerRow = 0.1;  // Attention and sampling, relative to the GEMMs' arithmetic.
  const double compute_cost = row_cost_ * static_cast<double>(row_count);
  // Memory access and arithmetic overlap imperfectly near the ridge point. The 4-norm fits measurements within 7%.
  return std::pow(std::pow(memory_cost_, 4) + std::pow(compute_cost, 4), 0.25) + kOverheadPerRow * compute_cost;
}

std::size_t CostModel::count_spare_rows(std::size_t row_count, std::size_t sequence_count) const {
  // A single sequence passes the ridge point only with a long match, which is likely to be accepted.
  const auto max_row_count = static_cast<std::size_t>(memory_cost_ / row_cost_ * (sequence_count == 1 ? 1.5 : 1));
  return (max_row_count - std::min(max_row_count, row_count)) / sequence_count;
}

CostModel::DraftPlan CostModel::plan_drafts(const CostModel& draft_model, std::size_t row_count,
                                            std::size_t sequence_count, double acceptance_rate) const {
  const auto sequences = static_cast<double>(sequence_count);
  DraftPlan best{0, 1, sequences / estimate_pass_cost(row_count)};
  constexpr std::size_t kMaxDraftCount = 32;
  while (best.draft_count < kMaxDraftCount) {  // Throughput is unimodal in the draft length.
    const std::size_t draft_count = best.draft_count + 1;
    const double tokens = 1 + acceptance_rate * best.tokens_per_pass;
    const double cost = estimate_pass_cost(row_count + sequence_count * draft_count) +
                        static_cast<double>(draft_count) * draft_model.estimate_pass_cost(sequence_count);
    if (sequences * tokens / cost <= best.tokens_per_cost) break;
    best = {draft_count, tokens, sequences * tokens / cost};
  }
  return best;
}

}  // namespace gpt2
