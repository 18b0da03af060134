// The kernels on AVX2 with FMA.

#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace gpt2::avx2 {
namespace {

#include "kernels/isa/avx2_vectors.hpp"

constexpr const char* kName = "avx2";
constexpr bool kHasFma = true;
constexpr std::size_t kMaxMemoryBoundRows = 8;
constexpr std::size_t kTileRows = 6;  // 6 x 1 accumulators, a weight and an input take 15 of the 16 registers.
constexpr std::size_t kTileVectors = 6;
constexpr bool kHasDotI8 = false;

// Inline assembly, because GCC would reassociate the additions and spill registers.
__m256i add_in_place(__m256i sum, __m256i products) {
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(products));
  return sum;
}

IntVec dot_i16(IntVec sums, IntVec weights, IntVec inputs) {
  return {add_in_place(sums.low, _mm256_madd_epi16(weights.low, inputs.low)),
          add_in_place(sums.high, _mm256_madd_epi16(weights.high, inputs.high))};
}

IntVec dot_i8_pairs(IntVec sums, IntVec weights, IntVec inputs, IntVec multipliers) {
  const IntVec pairs = {_mm256_maddubs_epi16(weights.low, inputs.low), _mm256_maddubs_epi16(weights.high, inputs.high)};
  return dot_i16(sums, pairs, multipliers);
}

#include "kernels/generic/table.hpp"

}  // namespace
}  // namespace gpt2::avx2

const gpt2::Kernels gpt2::kAvx2Kernels = avx2::kKernelTable;
