#include "loader/lora.hpp"

#include <cmath>

#include "kernels/dispatch.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMergeTileRows = 12;

Matrix read_factor(const Tensor& tensor, bool is_transposed, float scale) {
  Matrix factor(tensor.shape[is_transposed ? 1 : 0], tensor.shape[is_transposed ? 0 : 1]);
  std::vector<float> row(tensor.shape[1]);
  for (std::size_t i = 0; i < tensor.shape[0]; ++i) {
    tensor.read_row(i, row);
    for (std::size_t j = 0; j < row.size(); ++j) (is_transposed ? factor[j][i] : factor[i][j]) = scale * row[j];
  }
  return factor;
}

/// Rescales each output's weights to the norm in `magnitude`. The rows of `squared_sums` add up to the squared norms.
void apply_dora(MatrixView weights, bool is_transposed, const Tensor& magnitude, MatrixView squared_sums,
                ThreadPool& pool) {
  std::vector<float> factors(magnitude.element_count);
  magnitude.read(0, factors);
  for (std::size_t output = 0; output < factors.size(); ++output) {
    double sum = 0;
    for (std::size_t row = 0; row < squared_sums.row_count; ++row) sum += squared_sums[row][output];
    factors[output] /= static_cast<float>(std::sqrt(sum));
  }
  pool.parallel_for(weights.row_count, [&](std::size_t row, std::size_t /*thread*/) {
    const std::span<float> values = weights[row];
    if (is_transposed) {
      for (float& value : values) value *= factors[row];
    } else {
      std::ranges::transform(values, factors, values.begin(), std::multiplies());
    }
  });
}

}  // namespace

Tensor merge_lora(const Tensor& weight, bool is_transposed, const LoraUpdate& update, ThreadPool& pool) {
  const Kernels& kernels = get_kernels(get_supported_isas().front());
  const Matrix left = read_factor(is_transposed ? update.up : update.down, !is_transposed, 1);
  const Matrix right = read_factor(is_transposed ? update.down : update.up, !is_transposed, update.scale);
  const std::size_t column_count = weight.shape[1];
  const GemmWeights right_operand{reinterpret_cast<const unsigned char*>(right[0].data()),
                                  right.view().stride * sizeof(float), right.view().row_count, column_count,
                                  Layout::row_major};
  Tensor merged = weight;
  merged.dtype = "F32";
  const MatrixView out{reinterpret_cast<float*>(merged.allocate_buffer()), weight.shape[0], column_count, column_count};

  // A task fills about one huge page, because threads that fault on the same page would each zero a copy of it.
  const std::size_t rows_per_task = ceil_div(kHugePageBytes, column_count * sizeof(float));
  const std::size_t task_count = ceil_div(out.row_count, rows_per_task);
  const bool uses_dora = update.magnitude != nullptr;
  const Matrix squared_sums(is_transposed ? 1 : task_count, uses_dora ? update.magnitude->element_count : 0);
  pool.parallel_for(task_count, [&](std::size_t task, std::size_t /*thread*/) {
    const Matrix product(kMergeTileRows, column_count);
    const std::size_t end = std::min(out.row_count, (task + 1) * rows_per_task);
    for (std::size_t first = task * rows_per_task; first < end; first += kMergeTileRows) {
      const std::size_t row_count = std::min(kMergeTileRows, end - first);
      kernels.gemm({left[first].data(), left.view().stride, row_count, right_operand, nullptr, product[0].data(),
                    product.view().stride});
      for (std::size_t i = 0; i < row_count; ++i) {
        const std::span<float> row = out[first + i];
        weight.read_row(first + i, row);
        std::ranges::transform(row, product[i], row.begin(), std::plus());
        if (!uses_dora) continue;
        const auto add_square = [](float sum, float value) { return sum + value * value; };
        if (is_transposed) {
          squared_sums[0][first + i] = std::accumulate(row.begin(), row.end(), 0.0F, add_square);
        } else {
          std::ranges::transform(squared_sums[task], row, squared_sums[task].begin(), add_square);
        }
      }
    }
  });
  weight.release_pages();
  if (uses_dora) apply_dora(out, is_transposed, *update.magnitude, squared_sums.view(), pool);
  return merged;
}

}  // namespace gpt2
