#pragma once

#include <cmath>

#include "engine/engine_context.hpp"
#include "util/mix.hpp"

namespace gpt2 {

/// Cohen's d, from the difference of two means and the two sample variances.
inline double compute_cohens_d(double difference, double first_variance, double second_variance) {
  constexpr double kVarianceEpsilon = 1e-12;  // Avoids division by zero for a constant column.
  return difference / std::sqrt(std::max(0.0, (first_variance + second_variance) / 2) + kVarianceEpsilon);
}

/// The null distribution of the largest |Cohen's d| over all columns, under random relabelings of two sets of rows.
/// Memory does not grow with the number of rows. The permutations are deterministic.
class MaxPermutationTest {
 public:
  /// Both `set_sizes` must be at least 2.
  MaxPermutationTest(const Engine& engine, std::array<std::size_t, 2> set_sizes, std::size_t column_count)
      : engine_(engine),
        set_sizes_(set_sizes),
        column_count_(column_count),
        first_set_members_(kPermutationCount + 1),
        sums_((kPermutationCount + 1) * column_count),
        squares_(sums_.size()) {}

  void add_row(std::span<const float> row) {
    const std::size_t buffer_index = buffer_.size() / column_count_;
    const std::size_t remaining_count = set_sizes_[0] + set_sizes_[1] - row_count_;
    for (std::size_t permutation = 0; permutation < kPermutationCount; ++permutation) {  // Selection sampling.
      if (mix_hash(mix_hash(0, permutation), row_count_) % remaining_count >=
          set_sizes_[0] - first_set_counts_[permutation])
        continue;
      ++first_set_counts_[permutation];
      first_set_members_[permutation].push_back(buffer_index);
    }
    first_set_members_.back().push_back(buffer_index);
    buffer_.insert(buffer_.end(), row.begin(), row.end());
    if (++row_count_ % kBufferedRows == 0) accumulate_buffer();
  }

  /// Returns the 95th percentile of the null distribution. Call it after the last row.
  [[nodiscard]] float compute_threshold() {
    accumulate_buffer();
    const auto first_size = static_cast<double>(set_sizes_[0]);
    const auto second_size = static_cast<double>(set_sizes_[1]);
    const auto compute_variance = [](double sum, double squares, double size) {
      return (squares - sum * sum / size) / (size - 1);
    };
    std::array<double, kPermutationCount> maxima{};
    engine_.context().thread_pool().parallel_for(kPermutationCount, [&](std::size_t permutation,
                                                                        std::size_t /*thread*/) {
      for (std::size_t column = 0; column < column_count_; ++column) {
        const std::size_t first = permutation * column_count_ + column;
        const std::size_t total = kPermutationCount * column_count_ + column;
        const double second_sum = sums_[total] - sums_[first];
        const double d = compute_cohens_d(sums_[first] / first_size - second_sum / second_size,
                                          compute_variance(sums_[first], squares_[first], first_size),
                                          compute_variance(second_sum, squares_[total] - squares_[first], second_size));
        maxima[permutation] = std::max(maxima[permutation], std::abs(d));
      }
    });
    // Under the null hypothesis, the observed maximum exceeds the 5th largest of 99 others with probability 5/100.
    // Rounding up keeps a permutation that equals the observed split from falling below it.
    std::ranges::sort(maxima, std::greater());
    return static_cast<float>(maxima[4] * (1 + 1e-6));
  }

 private:
  static constexpr std::size_t kPermutationCount = 99;
  static constexpr std::size_t kBufferedRows = 32;

  void accumulate_buffer() {
    constexpr std::size_t kColumnsPerTask = 256;
    engine_.context().thread_pool().parallel_for(
        ceil_div(column_count_, kColumnsPerTask), [&](std::size_t task, std::size_t /*thread*/) {
          const std::size_t first = task * kColumnsPerTask;
          const std::size_t count = std::min(kColumnsPerTask, column_count_ - first);
          for (std::size_t permutation = 0; permutation <= kPermutationCount; ++permutation) {
            double* __restrict sums = &sums_[permutation * column_count_ + first];
            double* __restrict squares = &squares_[permutation * column_count_ + first];
            for (const std::size_t row : first_set_members_[permutation]) {
              const float* values = &buffer_[row * column_count_ + first];
              for (std::size_t i = 0; i < count; ++i) {
                sums[i] += values[i];
                squares[i] += static_cast<double>(values[i]) * values[i];
              }
            }
          }
        });
    buffer_.clear();
    for (auto& members : first_set_members_) members.clear();
  }

  const Engine& engine_;
  std::array<std::size_t, 2> set_sizes_;
  std::size_t column_count_;
  std::size_t row_count_ = 0;
  std::array<std::size_t, kPermutationCount> first_set_counts_{};
  std::vector<float> buffer_;                                // Pending rows, as [rows, columns].
  std::vector<std::vector<std::size_t>> first_set_members_;  // Per permutation, the first set's buffer rows.
  // Sums over the rows assigned to the first set, as [permutations + 1, columns]. The last entry is over all rows.
  std::vector<double> sums_;
  std::vector<double> squares_;
};

}  // namespace gpt2
