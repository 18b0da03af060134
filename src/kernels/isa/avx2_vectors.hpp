#pragma once

// The vector type on AVX2: two registers hold one vector.

constexpr std::size_t kQuantizedTileRows = 6;
constexpr std::size_t kQuantizedTileVectors = 6;
constexpr bool kHasSignedDotI8 = false;

struct Vec {
  __m256 low, high;
};
struct IntVec {
  __m256i low, high;
};

inline Vec load(const void* source) {
  return {_mm256_loadu_ps(static_cast<const float*>(source)), _mm256_loadu_ps(static_cast<const float*>(source) + 8)};
}
inline void store(void* target, Vec a) {
  _mm256_storeu_ps(static_cast<float*>(target), a.low);
  _mm256_storeu_ps(static_cast<float*>(target) + 8, a.high);
}
inline Vec splat(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
inline Vec operator+(Vec a, Vec b) { return {_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high)}; }
inline Vec operator-(Vec a, Vec b) { return {_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high)}; }
inline Vec operator*(Vec a, Vec b) { return {_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high)}; }
inline Vec operator/(Vec a, Vec b) { return {_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high)}; }
inline Vec fma(Vec a, Vec b, Vec c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
inline Vec sqrt(Vec a) { return {_mm256_sqrt_ps(a.low), _mm256_sqrt_ps(a.high)}; }
inline Vec max(Vec a, Vec b) { return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)}; }
inline Vec min(Vec a, Vec b) { return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)}; }
inline Vec select_if_less(Vec a, Vec b, Vec if_true, Vec if_false) {
  return {_mm256_blendv_ps(if_false.low, if_true.low, _mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ)),
          _mm256_blendv_ps(if_false.high, if_true.high, _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ))};
}
inline float get_first_lane(Vec a) { return _mm256_cvtss_f32(a.low); }

template <int Distance>
Vec swap_lanes(Vec a) {
  constexpr int kOrder = Distance == 2 ? 0x4E : 0xB1;
  if constexpr (Distance == 8) return {a.high, a.low};
  if constexpr (Distance == 4)
    return {_mm256_permute2f128_ps(a.low, a.low, 1), _mm256_permute2f128_ps(a.high, a.high, 1)};
  return {_mm256_permute_ps(a.low, kOrder), _mm256_permute_ps(a.high, kOrder)};
}

inline void transpose_16x16(const unsigned char* const* rows, std::size_t offset, float* target, std::size_t stride) {
#pragma GCC unroll 2
  for (std::size_t first = 0; first < kLanes; first += 8) {
#pragma GCC unroll 4
    for (std::size_t column = 0; column < kLanes; column += 4) {
      // Each register loads four floats of rows r and r + 4, which saves one shuffle stage.
      const auto load_row_pair = [&](std::size_t r) {
        const auto load_row = [&](std::size_t row) {
          return _mm_loadu_ps(reinterpret_cast<const float*>(rows[first + row] + offset + column * sizeof(float)));
        };
        return _mm256_set_m128(load_row(r + 4), load_row(r));
      };
      const __m256 a[] = {load_row_pair(0), load_row_pair(1), load_row_pair(2), load_row_pair(3)};
      const __m256 b[] = {_mm256_unpacklo_ps(a[0], a[1]), _mm256_unpacklo_ps(a[2], a[3]),
                          _mm256_unpackhi_ps(a[0], a[1]), _mm256_unpackhi_ps(a[2], a[3])};
      float* target_block = target + column * stride + first;
      _mm256_storeu_ps(target_block, _mm256_shuffle_ps(b[0], b[1], 0x44));
      _mm256_storeu_ps(target_block + stride, _mm256_shuffle_ps(b[0], b[1], 0xEE));
      _mm256_storeu_ps(target_block + 2 * stride, _mm256_shuffle_ps(b[2], b[3], 0x44));
      _mm256_storeu_ps(target_block + 3 * stride, _mm256_shuffle_ps(b[2], b[3], 0xEE));
    }
  }
}

inline IntVec splat_ints(std::int32_t value) { return {_mm256_set1_epi32(value), _mm256_set1_epi32(value)}; }
inline IntVec round_to_ints(Vec a) { return {_mm256_cvtps_epi32(a.low), _mm256_cvtps_epi32(a.high)}; }
inline Vec to_floats(IntVec a) { return {_mm256_cvtepi32_ps(a.low), _mm256_cvtepi32_ps(a.high)}; }
inline IntVec as_ints(Vec a) { return {_mm256_castps_si256(a.low), _mm256_castps_si256(a.high)}; }
inline Vec as_floats(IntVec a) { return {_mm256_castsi256_ps(a.low), _mm256_castsi256_ps(a.high)}; }
inline IntVec operator&(IntVec a, IntVec b) {
  return {_mm256_and_si256(a.low, b.low), _mm256_and_si256(a.high, b.high)};
}
inline IntVec operator|(IntVec a, IntVec b) { return {_mm256_or_si256(a.low, b.low), _mm256_or_si256(a.high, b.high)}; }
inline IntVec operator<<(IntVec a, int bits) {
  return {_mm256_slli_epi32(a.low, bits), _mm256_slli_epi32(a.high, bits)};
}
inline IntVec operator>>(IntVec a, int bits) {
  return {_mm256_srli_epi32(a.low, bits), _mm256_srli_epi32(a.high, bits)};
}
inline IntVec operator^(IntVec a, IntVec b) {
  return {_mm256_xor_si256(a.low, b.low), _mm256_xor_si256(a.high, b.high)};
}

inline __m256i pack_i16(IntVec a) { return _mm256_permute4x64_epi64(_mm256_packs_epi32(a.low, a.high), 0xD8); }
inline void store_i16(void* target, IntVec a) { _mm256_storeu_si256(static_cast<__m256i*>(target), pack_i16(a)); }
inline void store_i8(void* target, IntVec a) {
  const __m256i packed = pack_i16(a);
  _mm_storeu_si128(static_cast<__m128i*>(target),
                   _mm_packs_epi16(_mm256_castsi256_si128(packed), _mm256_extracti128_si256(packed, 1)));
}
