// The kernels on AVX-512, with one register per vector. Only the quantized GEMM uses VNNI.

#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace gpt2::avx512 {
namespace {

constexpr const char* kName = "avx512";
constexpr bool kHasFma = true;
constexpr std::size_t kMaxMemoryBoundRows = 16;
constexpr std::size_t kTileRows = 6;  // 6 x 4 accumulators and 4 weights take 28 of the 32 registers.
constexpr std::size_t kTileVectors = 24;
constexpr std::size_t kQuantizedTileRows = 6;
constexpr std::size_t kQuantizedTileVectors = 24;
constexpr bool kHasDotI8 = true;
constexpr bool kHasSignedDotI8 = false;

struct Vec {
  __m512 v;
};
struct IntVec {
  __m512i v;
};

Vec load(const void* source) { return {_mm512_loadu_ps(source)}; }
void store(void* target, Vec a) { _mm512_storeu_ps(target, a.v); }
Vec splat(float value) { return {_mm512_set1_ps(value)}; }
Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.v, b.v)}; }
Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.v, b.v)}; }
Vec operator*(Vec a, Vec b) { return {_mm512_mul_ps(a.v, b.v)}; }
Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.v, b.v)}; }
Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
Vec sqrt(Vec a) { return {_mm512_sqrt_ps(a.v)}; }
Vec max(Vec a, Vec b) { return {_mm512_max_ps(a.v, b.v)}; }
Vec min(Vec a, Vec b) { return {_mm512_min_ps(a.v, b.v)}; }
Vec select_if_less(Vec a, Vec b, Vec if_true, Vec if_false) {
  return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ), if_false.v, if_true.v)};
}
float get_first_lane(Vec a) { return _mm512_cvtss_f32(a.v); }

template <int Distance>
Vec swap_lanes(Vec a) {
  if constexpr (Distance == 8) return {_mm512_shuffle_f32x4(a.v, a.v, 0x4E)};
  if constexpr (Distance == 4) return {_mm512_shuffle_f32x4(a.v, a.v, 0xB1)};
  return {_mm512_permute_ps(a.v, Distance == 2 ? 0x4E : 0xB1)};
}

void transpose_16x16(const unsigned char* const* rows, std::size_t offset, float* target, std::size_t stride) {
#pragma GCC unroll 2
  for (std::size_t half = 0; half < 2; ++half) {
    // Each register loads eight floats of rows r and r + 8, which saves one shuffle stage.
    __m512 a[8];
    __m512 b[8];
#pragma GCC unroll 8
    for (std::size_t r = 0; r < 8; ++r) {
      const auto load_row = [&](std::size_t row) {
        return _mm256_loadu_pd(reinterpret_cast<const double*>(rows[row] + offset + half * 32));
      };
      a[r] = _mm512_castpd_ps(_mm512_insertf64x4(_mm512_castpd256_pd512(load_row(r)), load_row(r + 8), 1));
    }
#pragma GCC unroll 4
    for (std::size_t r = 0; r < 8; r += 2) {
      b[r] = _mm512_unpacklo_ps(a[r], a[r + 1]);
      b[r + 1] = _mm512_unpackhi_ps(a[r], a[r + 1]);
    }
#pragma GCC unroll 8
    for (std::size_t r = 0; r < 8; ++r) {
      const std::size_t index = (r & 4) + (r >> 1 & 1);
      a[r] = r % 2 == 0 ? _mm512_shuffle_ps(b[index], b[index + 2], 0x44)
                        : _mm512_shuffle_ps(b[index], b[index + 2], 0xEE);
    }
    const __m512i low = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(4));
#pragma GCC unroll 8
    for (std::size_t r = 0; r < 8; ++r) {
      _mm512_storeu_ps(target + (half * 8 + r) * stride,
                       _mm512_permutex2var_ps(a[r % 4], r < 4 ? low : high, a[r % 4 + 4]));
    }
  }
}

IntVec splat_ints(std::int32_t value) { return {_mm512_set1_epi32(value)}; }
IntVec round_to_ints(Vec a) { return {_mm512_cvtps_epi32(a.v)}; }
Vec to_floats(IntVec a) { return {_mm512_cvtepi32_ps(a.v)}; }
IntVec as_ints(Vec a) { return {_mm512_castps_si512(a.v)}; }
Vec as_floats(IntVec a) { return {_mm512_castsi512_ps(a.v)}; }
IntVec operator&(IntVec a, IntVec b) { return {_mm512_and_si512(a.v, b.v)}; }
IntVec operator|(IntVec a, IntVec b) { return {_mm512_or_si512(a.v, b.v)}; }
IntVec operator<<(IntVec a, int bits) { return {_mm512_slli_epi32(a.v, bits)}; }
IntVec operator>>(IntVec a, int bits) { return {_mm512_srli_epi32(a.v, bits)}; }
IntVec operator^(IntVec a, IntVec b) { return {_mm512_xor_si512(a.v, b.v)}; }
void store_i16(void* target, IntVec a) {
  _mm256_storeu_si256(static_cast<__m256i*>(target), _mm512_cvtsepi32_epi16(a.v));
}
void store_i8(void* target, IntVec a) { _mm_storeu_si128(static_cast<__m128i*>(target), _mm512_cvtsepi32_epi8(a.v)); }

// With intrinsics, GCC 12 adds two register moves of the accumulator per instruction.
IntVec dot_i16(IntVec sums, IntVec weights, IntVec inputs) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.v) : "v"(weights.v), "v"(inputs.v));
  return sums;
}
IntVec dot_i8(IntVec sums, IntVec weights, IntVec inputs) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.v) : "v"(weights.v), "v"(inputs.v));
  return sums;
}

#include "kernels/generic/table.hpp"

}  // namespace
}  // namespace gpt2::avx512

const gpt2::Kernels gpt2::kAvx512Kernels = avx512::kKernelTable;
