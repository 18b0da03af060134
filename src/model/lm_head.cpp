#include "model/lm_head.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

namespace gpt2 {

MatrixView LmHead::compute_top_k_logits(ComputeContext& compute, Precision precision, MatrixView hidden,
                                        std::size_t top_k, float error_margin, Matrix& output) const {
  const MatrixView logits = output.reshape(hidden.row_count, weight_.output_count());
  struct RowState {
    std::vector<float> maxima;            // Of each panel's int4 logits.
    std::vector<std::size_t> panels{};    // Those to recompute.
    std::vector<float> squared_errors{};  // Of each recomputed panel.
  };
  std::vector<RowState> states(logits.row_count, {std::vector<float>(ceil_div(logits.column_count, kLanes))});
  std::vector<std::atomic<bool>> is_non_finite(logits.row_count);
  weight_.get_int4_storage().prepare(compute, hidden, logits).run(compute, [&](const OutputRange& range) {
    for (std::size_t row = range.first_row; row < range.first_row + range.row_count; ++row) {
      float* maxima = &states[row].maxima[range.first_column / kLanes];
      if (!compute.kernels.compute_panel_maxima(&logits[row][range.first_column], range.column_count, maxima))
        is_non_finite[row] = true;
    }
  });

  const GemmPlan plan = weight_.get_storage(precision).prepare(compute, hidden, logits);
  const auto get_panel = [&](std::size_t row, std::size_t panel) {
    return logits[row].subspan(panel * kLanes, std::min(kLanes, logits.column_count - panel * kLanes));
  };
  const auto recompute_panels = [&] {
    std::size_t max_panel_count = 0;
    for (RowState& state : states) {
      state.squared_errors.assign(state.panels.size(), 0);
      max_panel_count = std::max(max_panel_count, state.panels.size());
    }
    compute.pool->parallel_for(logits.row_count * max_panel_count, [&](std::size_t task, std::size_t /*thread*/) {
      const std::size_t row = task % logits.row_count;
      const std::size_t rank = task / logits.row_count;
      RowState& state = states[row];
      if (rank >= state.panels.size()) return;
      const std::span<float> panel = get_panel(row, state.panels[rank]);
      std::array<float, kLanes> int4_logits{};
      std::ranges::copy(panel, int4_logits.begin());
      plan.compute_range({row, 1, state.panels[rank] * kLanes, panel.size()});
      for (std::size_t i = 0; i < panel.size(); ++i)
        state.squared_errors[rank] += (panel[i] - int4_logits[i]) * (panel[i] - int4_logits[i]);
    });
  };

  const std::size_t candidate_count = top_k + top_k / 2 + 7;  // The extra ones are for tokens that int4 ranks too low.
  compute.pool->parallel_for(logits.row_count, [&](std::size_t row, std::size_t /*thread*/) {
    // A row with non-finite logits gets no candidates; the sampler reports it.
    if (!is_non_finite[row]) states[row].panels = find_top_k_indices(states[row].maxima, candidate_count);
  });
  recompute_panels();
  if (error_margin == 0) return logits;

  compute.pool->parallel_for(logits.row_count, [&](std::size_t row, std::size_t /*thread*/) {
    RowState& state = states[row];
    std::vector<float> exact_maxima;
    for (const std::size_t panel : std::exchange(state.panels, {})) {
      exact_maxima.push_back(std::ranges::max(get_panel(row, panel)));
      state.maxima[panel] = -INFINITY;
    }
    if (exact_maxima.size() < candidate_count) return;
    const float rms_error = std::sqrt(std::accumulate(state.squared_errors.begin(), state.squared_errors.end(), 0.0F) /
                                      static_cast<float>(candidate_count * kLanes));
    const float threshold = exact_maxima[find_top_k_indices(exact_maxima, top_k).back()] - error_margin * rms_error;
    for (std::size_t panel = 0; panel < state.maxima.size(); ++panel) {
      if (state.maxima[panel] > threshold) state.panels.push_back(panel);
    }
  });
  recompute_panels();
  return logits;
}

}  // namespace gpt2
