// The kernels on AArch64 NEON, with four registers per vector. Results are bit-exact with x86.

#if defined(__aarch64__)

#include <arm_neon.h>

#include "kernels/kernels.hpp"

namespace gpt2::neon {
namespace {

constexpr const char* kName = "neon";
constexpr bool kHasFma = true;
constexpr std::size_t kMaxMemoryBoundRows = 6;
constexpr std::size_t kTileRows = 5;  // 5 x 1 accumulators, a weight and five inputs take 29 of the 32 registers.
constexpr std::size_t kTileVectors = 5;
constexpr std::size_t kQuantizedTileRows = 4;
constexpr std::size_t kQuantizedTileVectors = 4;
constexpr bool kHasDotI8 = true;
constexpr bool kHasSignedDotI8 = true;

#include "kernels/isa/quarter_vectors.hpp"

Vec fma(Vec a, Vec b, Vec c) {
  return map_quarters([](Float4 x, Float4 y, Float4 z) -> Float4 { return vfmaq_f32(z, x, y); }, a, b, c);
}

IntVec dot_i16(IntVec sums, IntVec weights, IntVec inputs) {
  // The multiply is lane-wise, so deinterleave the two inputs' weights.
  const auto input_pair = bit_cast<int16x8_t>(inputs.a);
  const auto accumulate_half = [&](Unsigned4& low, Unsigned4& high, Unsigned4 w_low, Unsigned4 w_high) {
    const int16x8_t first = vuzp1q_s16(bit_cast<int16x8_t>(w_low), bit_cast<int16x8_t>(w_high));
    const int16x8_t second = vuzp2q_s16(bit_cast<int16x8_t>(w_low), bit_cast<int16x8_t>(w_high));
    const int32x4_t partial_low = vmlal_laneq_s16(bit_cast<int32x4_t>(low), vget_low_s16(first), input_pair, 0);
    const int32x4_t partial_high = vmlal_high_laneq_s16(bit_cast<int32x4_t>(high), first, input_pair, 0);
    low = bit_cast<Unsigned4>(vmlal_laneq_s16(partial_low, vget_low_s16(second), input_pair, 1));
    high = bit_cast<Unsigned4>(vmlal_high_laneq_s16(partial_high, second, input_pair, 1));
  };
  accumulate_half(sums.a, sums.b, weights.a, weights.b);
  accumulate_half(sums.c, sums.d, weights.c, weights.d);
  return sums;
}

IntVec dot_i8(IntVec sums, IntVec weights, IntVec inputs) {
  const auto quarter = [](Unsigned4 sum, Unsigned4 w, Unsigned4 x) {
#if defined(__ARM_FEATURE_DOTPROD)  // As on every Mac.
    return bit_cast<Unsigned4>(vdotq_s32(bit_cast<int32x4_t>(sum), bit_cast<int8x16_t>(w), bit_cast<int8x16_t>(x)));
#else  // Inline assembly, so that the rest of the file stays at the Armv8.0 baseline.
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(w), "w"(x));
    return sum;
#endif
  };
  return map_quarters(quarter, sums, weights, inputs);
}

#include "kernels/generic/table.hpp"

}  // namespace
}  // namespace gpt2::neon

const gpt2::Kernels gpt2::kNeonKernels = neon::kKernelTable;

#endif
