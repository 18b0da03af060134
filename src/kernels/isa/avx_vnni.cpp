// The quantized GEMM on AVX-VNNI. The other kernels come from the AVX2 table.

#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace gpt2::avx_vnni {
namespace {

#include "kernels/isa/avx2_vectors.hpp"

constexpr bool kHasDotI8 = true;

// With intrinsics, GCC 12 adds two register moves of the accumulator per instruction.
IntVec dot_i16(IntVec sums, IntVec weights, IntVec inputs) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.low) : "x"(weights.low), "x"(inputs.low));
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.high) : "x"(weights.high), "x"(inputs.high));
  return sums;
}

IntVec dot_i8(IntVec sums, IntVec weights, IntVec inputs) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.low) : "x"(weights.low), "x"(inputs.low));
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.high) : "x"(weights.high), "x"(inputs.high));
  return sums;
}

#include "kernels/generic/quantized_table.hpp"

}  // namespace
}  // namespace gpt2::avx_vnni

const gpt2::QuantizedKernelTable gpt2::kAvxVnniQuantizedKernels = avx_vnni::kQuantizedKernelTable;
