#include "weights/gemm_plan.hpp"

#include <mutex>

#include "kernels/dispatch.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("the ranges of a GEMM cover each output once, and divide evenly among the threads", "[weights]") {
  const std::size_t thread_count = GENERATE(1, 2, 6, 8, 10, 16);
  const ComputeContext compute{get_kernels(Isa::automatic), std::make_shared<ThreadPool>(thread_count),
                               Precision::fp32};
  for (const std::size_t row_count : {1, 7, 170, 576}) {
    for (const std::size_t column_count : {21, 768, 2304, 3072, 50257}) {
      CAPTURE(thread_count, row_count, column_count);
      std::mutex mutex;
      std::vector<OutputRange> ranges;
      for_each_range(compute, {nullptr, row_count, column_count, 0}, [&](const OutputRange& range) {
        const std::lock_guard lock(mutex);
        ranges.push_back(range);
      });
      std::ranges::sort(ranges, {},
                        [](const OutputRange& range) { return std::pair(range.first_row, range.first_column); });
      std::size_t row = 0;
      std::size_t column = 0;
      std::vector<std::size_t> loads(thread_count);
      for (const OutputRange& range : ranges) {
        REQUIRE((range.first_row == row && range.first_column == column && column % kLanes == 0));
        column = (column + range.column_count) % column_count;
        row += column == 0 ? range.row_count : 0;
        *std::ranges::min_element(loads) += range.row_count * range.column_count;
      }
      CHECK((row == row_count && column == 0));
      if (column_count > 21) CHECK(std::ranges::max(loads) * thread_count * 90 <= row_count * column_count * 100);
    }
  }
}

}  // namespace gpt2::test
