// The portable kernels. They have no fused multiply-add, so results differ from the other tables in the last bits.

#include "kernels/kernels.hpp"

namespace gpt2::portable {
namespace {

constexpr const char* kName = "portable";
constexpr bool kHasFma = false;
constexpr std::size_t kMaxMemoryBoundRows = 1;
constexpr std::size_t kTileRows = 3;
constexpr std::size_t kTileVectors = 3;
constexpr std::size_t kQuantizedTileRows = 2;
constexpr std::size_t kQuantizedTileVectors = 2;
constexpr bool kHasDotI8 = true;
constexpr bool kHasSignedDotI8 = false;

#include "kernels/isa/quarter_vectors.hpp"

using Short8 = std::int16_t __attribute__((vector_size(16)));
using UnsignedShort8 = std::uint16_t __attribute__((vector_size(16)));

Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

Unsigned4 sign_extend_low_i16(Unsigned4 x) { return bit_cast<Unsigned4>(bit_cast<Int4>(x << 16) >> 16); }
Unsigned4 sign_extend_high_i16(Unsigned4 x) { return bit_cast<Unsigned4>(bit_cast<Int4>(x) >> 16); }

IntVec dot_i16(IntVec sums, IntVec weights, IntVec inputs) {
  const auto quarter = [](Unsigned4 sum, Unsigned4 w, Unsigned4 x) {
    return sum + sign_extend_low_i16(w) * sign_extend_low_i16(x) + sign_extend_high_i16(w) * sign_extend_high_i16(x);
  };
  return map_quarters(quarter, sums, weights, inputs);
}

IntVec dot_i8(IntVec sums, IntVec weights, IntVec inputs) {
  const auto quarter = [](Unsigned4 sum, Unsigned4 w, Unsigned4 x) {
    // A product of two bytes fits 16 bits, so multiply the even bytes and the odd bytes as 16-bit lanes.
    const auto pairs = bit_cast<UnsignedShort8>(w);
    const Short8 even = bit_cast<Short8>(pairs & 0xFF) * (bit_cast<Short8>(bit_cast<UnsignedShort8>(x) << 8) >> 8);
    const Short8 odd = bit_cast<Short8>(pairs >> 8) * (bit_cast<Short8>(x) >> 8);
    const auto widen = [](Short8 p) {
      return sign_extend_low_i16(bit_cast<Unsigned4>(p)) + sign_extend_high_i16(bit_cast<Unsigned4>(p));
    };
    return sum + widen(even) + widen(odd);
  };
  return map_quarters(quarter, sums, weights, inputs);
}

#include "kernels/generic/table.hpp"

}  // namespace
}  // namespace gpt2::portable

const gpt2::Kernels gpt2::kPortableKernels = portable::kKernelTable;
