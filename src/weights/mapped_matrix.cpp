#include "weights/mapped_matrix.hpp"

#include <array>

namespace gpt2 {

GemmWeights MappedMatrix::to_gemm_weights() const {
  return {reinterpret_cast<const unsigned char*>(tensor_.bytes.data()), tensor_.shape[1] * sizeof(float), input_count(),
          output_count(), layout_};
}

void MappedMatrix::prefault_pages(const ComputeContext& compute) {
  if (is_read_in_place.exchange(true)) return;
  constexpr std::size_t kFaultAroundBytes = 64 << 10;  // Linux's fault-around size.
  compute.pool->parallel_for(
      ceil_div(tensor_.bytes.size(), kFaultAroundBytes), [&](std::size_t page, std::size_t /*thread*/) {
        static_cast<void>(*static_cast<const volatile char*>(&tensor_.bytes[page * kFaultAroundBytes]));
      });
}

void MappedMatrix::for_each_block(const ComputeContext& compute, const Destination& destination,
                                  const BlockCallback& on_block) const {
  constexpr std::size_t kSlabOutputs = 4096;  // Released slab by slab, so that the LM head is never resident twice.
  // Wide tasks read long runs of the file, but many threads need more tasks than those would give.
  const std::size_t task_outputs = (compute.pool->size() > 4 ? 1 : 4) * kBlockColumns;
  const std::size_t input_task_count = ceil_div(input_count(), kQuantGroupSize);
  const bool is_transposed = layout_ == Layout::column_major;
  for (std::size_t start = 0; start < output_count(); start += kSlabOutputs) {
    const std::size_t end = std::min(start + kSlabOutputs, output_count());
    const std::size_t output_task_count = ceil_div(end - start, task_outputs);
    destination.arena.prefault(
        static_cast<const char*>(destination.data) + ceil_div(end, kLanes) * destination.panel_bytes, *compute.pool);
    compute.pool->parallel_for(input_task_count * output_task_count, [&](std::size_t task, std::size_t /*thread*/) {
      alignas(kCacheLineBytes) std::array<float, kQuantGroupSize * kBlockColumns>
          block;  // NOLINT(*-member-init): copy_block fills it
      // Consecutive tasks read adjacent ranges of the file.
      const std::size_t input = (is_transposed ? task % input_task_count : task / output_task_count) * kQuantGroupSize;
      const std::size_t first =
          start + (is_transposed ? task / input_task_count : task % output_task_count) * task_outputs;
      for (std::size_t output = first; output < std::min(first + task_outputs, end); output += kBlockColumns) {
        copy_block(compute.kernels, input, output, block.data());
        on_block(input, output, block.data());
      }
    });
    if (!is_read_in_place) tensor_.release_pages();
  }
}

void MappedMatrix::copy_block(const Kernels& kernels, std::size_t input, std::size_t output, float* block) const {
  const bool is_transposed = layout_ == Layout::column_major;
  GemmWeights source = to_gemm_weights();
  source.depth = std::min(kQuantGroupSize, input_count() - input);
  source.column_count = std::min(kBlockColumns, output_count() - output);
  const std::size_t first = is_transposed ? output * input_count() + input : input * output_count() + output;
  if (tensor_.dtype == "F32") {
    source.data += first * sizeof(float);
    return kernels.copy_block(source, block);
  }
  // Convert only this block, so that there is no fp32 copy of the entire matrix.
  std::array<float, kQuantGroupSize * kBlockColumns + kLanes> converted{};
  const std::size_t length = is_transposed ? source.depth : source.column_count;
  for (std::size_t row = 0; row < (is_transposed ? source.column_count : source.depth); ++row) {
    tensor_.read(first + row * tensor_.shape[1], {converted.data() + row * length, length});
  }
  source.data = reinterpret_cast<const unsigned char*>(converted.data());
  source.stride = length * sizeof(float);
  kernels.copy_block(source, block);
}

}  // namespace gpt2
