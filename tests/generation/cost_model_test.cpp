#include "generation/cost_model.hpp"

#include "kernels/dispatch.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("the draft length falls with the batch size and the acceptance rate", "[generate]") {
  Kernels kernels = get_kernels(Isa::portable);
  kernels.max_memory_bound_rows = 8;
  kernels.quantized.int8.products_per_fma = 2;
  const CostModel draft_model(kernels, Precision::int8);
  const auto count_drafts = [&](Precision target, std::size_t sequence_count, double acceptance_rate) {
    return CostModel(kernels, target)
        .plan_drafts(draft_model, sequence_count, sequence_count, acceptance_rate)
        .draft_count;
  };
  CHECK(count_drafts(Precision::fp32, 1, 0.97) >= 5);
  CHECK(count_drafts(Precision::fp32, 2, 0.97) >= 2);
  CHECK(count_drafts(Precision::fp32, 4, 0.97) >= 1);
  CHECK(count_drafts(Precision::fp32, 16, 0.97) == 0);  // The batch is compute-bound.
  CHECK(count_drafts(Precision::fp32, 1, 0.2) == 0);
  CHECK(CostModel(kernels, Precision::fp32).plan_drafts(draft_model, 200, 4, 1).draft_count <=
        32);                                        // Beside a prefill.
  CHECK(count_drafts(Precision::int8, 1, 1) == 0);  // The draft model is no cheaper than the target.
}

}  // namespace gpt2::test
