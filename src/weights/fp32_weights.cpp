#include "weights/fp32_weights.hpp"

#include <cstring>

#include "util/stopwatch.hpp"

namespace gpt2 {
namespace {

/// The cost of packing is mostly page faults, which take 20 times as long on a virtual machine whose host has reclaimed
/// the free pages. So it is measured, as exponentially decaying sums over the process's recently packed matrices.
std::atomic<double> packed_bytes = 1;
std::atomic<double> packing_seconds = 0;
constexpr std::size_t kMinTimedWeights = 1 << 18;  // A smaller matrix takes mostly fixed overhead.

/// Returns the number of GEMMs on a small batch after which packing has saved as much time as it takes.
double estimate_break_even_uses() {
  constexpr double kSavedSecondsPerByte = 25e-12;
  return std::clamp(packing_seconds / packed_bytes / kSavedSecondsPerByte, 20.0, 200.0);
}

}  // namespace

GemmPlan Fp32Weights::prepare(ComputeContext& compute, MatrixView in, MatrixView out) {
  return plan_fp32_gemm(compute.kernels, in, get_gemm_weights(compute), bias_, out);
}

GemmWeights Fp32Weights::get_gemm_weights(const ComputeContext& compute) {
  if (mapped_.tensor().dtype == "F32" && !pack_once_.is_done()) return mapped_.to_gemm_weights();
  load(compute);  // F16 and BF16 are always converted.
  return {reinterpret_cast<const unsigned char*>(packed_), mapped_.input_count() * kCacheLineBytes,
          mapped_.input_count(), mapped_.output_count(), Layout::packed};
}

void Fp32Weights::warm_up(const ComputeContext& compute) {
  if (!pack_once_.is_done()) mapped_.prefault_pages(compute);
}

void Fp32Weights::record_use(const ComputeContext& compute, std::size_t row_count) {
  if (pack_once_.is_done()) return;
  mapped_.prefault_pages(compute);
  constexpr std::size_t kRowsPerUse = 48;  // A large batch counts as several uses.
  const std::size_t use_weight = ceil_div(row_count, kRowsPerUse);
  use_count_ += use_weight;
  // A job's size is usually known. Past uses predict further jobs, as in a loop of short calls.
  const std::size_t expected_use_count = std::max(compute.expected_pass_count * use_weight, use_count_ / 3);
  if (static_cast<double>(expected_use_count) < estimate_break_even_uses()) return;
  try {
    load(compute);
  } catch (const std::bad_alloc&) {
    use_count_ = 0;  // Under a memory limit, continue unpacked.
  }
}

void Fp32Weights::load(const ComputeContext& compute) {
  pack_once_.call([&] {
    const Stopwatch stopwatch;
    const std::size_t input_count = mapped_.input_count();
    const std::size_t output_count = mapped_.output_count();
    packed_ = arena_.allocate<float>(round_up(output_count, kLanes) * input_count);
    mapped_.is_read_in_place = false;
    mapped_.for_each_block(compute, {arena_, packed_, input_count * kCacheLineBytes},
                           [&](std::size_t input, std::size_t output, const float* block) {
                             const std::size_t depth = std::min(kQuantGroupSize, input_count - input);
                             for (std::size_t column = 0; column < std::min(kBlockColumns, output_count - output);
                                  column += kLanes) {
                               float* panel = packed_ + (output + column) * input_count + input * kLanes;
                               for (std::size_t k = 0; k < depth; ++k)
                                 std::memcpy(panel + k * kLanes, block + k * kBlockColumns + column, kCacheLineBytes);
                             }
                           });
    if (input_count * output_count < kMinTimedWeights) return;
    constexpr double kDecay = 0.8;
    packed_bytes = kDecay * packed_bytes + static_cast<double>(input_count * output_count * sizeof(float));
    packing_seconds = kDecay * packing_seconds + stopwatch.elapsed_seconds();
  });
}

}  // namespace gpt2
