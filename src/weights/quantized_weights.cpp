#include "weights/quantized_weights.hpp"

#include <array>
#include <cstring>
#include <utility>

namespace gpt2 {
namespace {

/// Returns the cache lines of a panel's first `depth` inputs, including scales.
std::size_t count_group_lines(std::size_t depth, std::size_t bits) {
  return ceil_div(depth, kQuantGroupSize) + depth * bits / 32;
}

}  // namespace

QuantizedWeights::QuantizedWeights(const MappedMatrix& mapped, const float* bias,
                                   std::vector<std::size_t> outlier_channels, KernelSelector selector, Arena& arena)
    : mapped_(mapped),
      bias_(bias),
      outlier_channels_(std::move(outlier_channels)),
      selector_(selector),
      depth_(round_up(mapped.input_count(), kQuantAlignment)),
      outlier_lines_(outlier_channels_.size() + (bias != nullptr ? 1 : 0)),
      arena_(arena) {}

void QuantizedWeights::load(const ComputeContext& compute) {
  quantize_once_.call([&] {
    const QuantizedKernels& kernels = compute.kernels.quantized.*selector_;
    panel_bytes_ = (outlier_lines_ + count_group_lines(depth_, kernels.bits)) * kCacheLineBytes;
    panels_ = arena_.allocate<unsigned char>(ceil_div(mapped_.output_count(), kLanes) * panel_bytes_);
    mapped_.for_each_block(
        compute, {arena_, panels_, panel_bytes_},
        [&](std::size_t input, std::size_t output, float* block) { quantize_block(kernels, input, output, block); });
  });
}

void QuantizedWeights::quantize_block(const QuantizedKernels& kernels, std::size_t input, std::size_t output,
                                      float* block) const {
  const std::size_t depth = std::min(kQuantGroupSize, depth_ - input);
  std::fill(block + std::min(depth, mapped_.input_count() - input) * kBlockColumns, block + depth * kBlockColumns,
            0.0F);

  for (std::size_t column = 0; column < std::min(kBlockColumns, mapped_.output_count() - output); column += kLanes) {
    unsigned char* panel = panels_ + (output + column) / kLanes * panel_bytes_;
    for (std::size_t line = 0; line < outlier_channels_.size(); ++line) {
      if (outlier_channels_[line] / kQuantGroupSize != input / kQuantGroupSize) continue;
      float* weights = block + outlier_channels_[line] % kQuantGroupSize * kBlockColumns + column;
      std::memcpy(panel + line * kCacheLineBytes, weights, kCacheLineBytes);
      std::fill_n(weights, kLanes, 0.0F);
    }
    if (bias_ != nullptr && input == 0)
      std::memcpy(panel + outlier_channels_.size() * kCacheLineBytes, bias_ + output + column, kCacheLineBytes);
    kernels.quantize_weights(block + column, depth,
                             panel + (outlier_lines_ + count_group_lines(input, kernels.bits)) * kCacheLineBytes);
  }
}

void QuantizedWeights::quantize_row(const QuantizedKernels& kernels, std::span<const float> in, QuantizedGroup* groups,
                                    std::size_t row_count, float* outliers) const {
  if (bias_ != nullptr) outliers[outlier_channels_.size()] = 1;
  for (std::size_t first = 0; first < in.size(); first += kQuantGroupSize, groups += row_count) {
    const std::size_t count = std::min(kQuantGroupSize, in.size() - first);
    if (outlier_channels_.empty()) {
      kernels.quantize_activations(&in[first], count, groups);
      continue;
    }
    std::array<float, kQuantGroupSize> inliers{};
    std::copy_n(&in[first], count, inliers.begin());
    for (std::size_t line = 0; line < outlier_channels_.size(); ++line) {
      if (outlier_channels_[line] / kQuantGroupSize == first / kQuantGroupSize)
        outliers[line] = std::exchange(inliers[outlier_channels_[line] % kQuantGroupSize], 0);
    }
    kernels.quantize_activations(inliers.data(), count, groups);
  }
}

GemmPlan QuantizedWeights::prepare(ComputeContext& compute, MatrixView in, MatrixView out) {
  load(compute);
  const QuantizedKernels& kernels = compute.kernels.quantized.*selector_;
  const std::size_t group_count = in.row_count * ceil_div(depth_, kQuantGroupSize);
  compute.quantized_activations.reserve(group_count * sizeof(QuantizedGroup) +
                                        in.row_count * kMaxOutliers * sizeof(float));
  auto* groups = compute.quantized_activations.as<QuantizedGroup>();
  auto* outliers = reinterpret_cast<float*>(groups + group_count);
  compute.for_each_row(in.row_count, [&](std::size_t row) {
    quantize_row(kernels, in[row], groups + row, in.row_count, outliers + row * kMaxOutliers);
  });

  return {out, [this, &kernels, groups, outliers, out](const OutputRange& range) {
            kernels.gemm({.in = groups + range.first_row,
                          .in_row_count = out.row_count,
                          .outliers = outliers + range.first_row * kMaxOutliers,
                          .outlier_count = outlier_lines_,
                          .row_count = range.row_count,
                          .depth = depth_,
                          .weights = panels_ + range.first_column / kLanes * panel_bytes_,
                          .panel_bytes = panel_bytes_,
                          .panel_count = ceil_div(range.column_count, kLanes),
                          .out = &out[range.first_row][range.first_column],
                          .out_stride = out.stride});
          }};
}

}  // namespace gpt2
