#include <array>
#include <cstring>

#include "kernels/dispatch.hpp"
#include "loader/tensor_files.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/tiny_model.hpp"
#include "weights/quantized_weights.hpp"

namespace gpt2::test {
namespace {

struct Shape {
  std::size_t row_count;
  std::size_t depth;
  std::size_t column_count;
};

/// Random operands. Everything around them is NaN, and the weights start at an odd address.
struct GemmFixture {
  GemmFixture(Shape size, bool is_transposed) : shape(size), transposed(is_transposed) {
    Random random(static_cast<std::uint32_t>(shape.row_count + shape.depth * shape.column_count));
    const MatrixView view = in.reshape(shape.row_count, shape.depth);
    std::fill_n(view.data, view.row_count * view.stride, kNan);
    for (std::size_t row = 0; row < shape.row_count; ++row)
      std::ranges::copy(random.next_floats(shape.depth), in[row].begin());
    values = random.next_floats(shape.depth * shape.column_count);
    bias = random.next_floats(shape.column_count);
    bias.resize(round_up(shape.column_count, kLanes), kNan);
  }

  [[nodiscard]] float& weight(std::size_t k, std::size_t column) {
    return values.data()[transposed ? column * shape.depth + k : k * shape.column_count + column];
  }

  [[nodiscard]] Layout layout() const { return transposed ? Layout::column_major : Layout::row_major; }

  /// `padding` NaNs follow each stored row.
  GemmWeights make_unpacked_weights(std::size_t padding) {
    const std::size_t length = transposed ? shape.depth : shape.column_count;
    const std::size_t stride = (length + padding) * sizeof(float);
    const std::size_t row_count = values.size() / length;
    bytes.assign(3 + row_count * stride + kCacheLineBytes, 0xFF);
    for (std::size_t row = 0; row < row_count; ++row) {
      std::memcpy(&bytes[3 + row * stride], &values[row * length], length * sizeof(float));
    }
    return {&bytes[3], stride, shape.depth, shape.column_count, layout()};
  }

  /// The same weights as [panels][depth][kLanes], with NaN past the last column.
  GemmWeights make_packed_weights() {
    bytes.assign(round_up(shape.column_count, kLanes) * shape.depth * sizeof(float), 0xFF);
    for (std::size_t k = 0; k < shape.depth; ++k) {
      for (std::size_t column = 0; column < shape.column_count; ++column) {
        const std::size_t index = (column / kLanes * shape.depth + k) * kLanes + column % kLanes;
        std::memcpy(&bytes[index * sizeof(float)], &weight(k, column), sizeof(float));
      }
    }
    return {bytes.data(), shape.depth * kCacheLineBytes, shape.depth, shape.column_count, Layout::packed};
  }

  Rows multiply(const Kernels& kernels, const GemmWeights& weights, std::size_t first, std::size_t row_count,
                bool with_bias) {
    const Matrix out(row_count + 1, shape.column_count);
    const MatrixView view = out.view();
    std::fill_n(view.data, view.row_count * view.stride, kNan);
    kernels.gemm({in[first].data(), in.view().stride, row_count, weights, with_bias ? bias.data() : nullptr, view.data,
                  view.stride});
    REQUIRE(std::isnan(out[row_count][0]));
    return copy_rows(view.slice_rows(0, row_count));
  }

  std::vector<std::vector<double>> compute_expected(bool with_bias) {
    std::vector<std::vector<double>> out(shape.row_count, std::vector<double>(shape.column_count));
    for (std::size_t row = 0; row < shape.row_count; ++row) {
      const float* x = in[row].data();
      for (std::size_t column = 0; column < shape.column_count; ++column) {
        double sum = with_bias ? bias[column] : 0;
        for (std::size_t k = 0; k < shape.depth; ++k) sum += double{x[k]} * weight(k, column);
        out[row][column] = sum;
      }
    }
    return out;
  }

  Rows multiply_quantized(Isa isa, std::size_t bits, const std::vector<std::size_t>& outlier_channels,
                          std::size_t first, std::size_t row_count) {
    const std::vector<std::size_t> stored_shape = {transposed ? shape.column_count : shape.depth,
                                                   transposed ? shape.depth : shape.column_count};
    const TempDirectory directory;
    write_bytes(directory / "w.safetensors", serialize_safetensors({{"w", {stored_shape, values}}}, TinyOptions{}));
    const TensorMap tensors = open_tensors(directory / "w.safetensors");
    Arena arena;
    const MappedMatrix mapped(tensors.at("w"), layout());
    const auto low_bit_selector = bits == 8 ? &QuantizedKernelTable::int8 : &QuantizedKernelTable::int4;
    QuantizedWeights quantized(mapped, bias.data(), outlier_channels,
                               bits == 16 ? &QuantizedKernelTable::int16 : low_bit_selector, arena);
    ComputeContext compute{get_kernels(isa), std::make_shared<ThreadPool>(1), Precision::int8, {}};
    const Matrix out(row_count, shape.column_count);
    quantized.prepare(compute, in.view().slice_rows(first, row_count), out.view()).run(compute);
    return copy_rows(out.view());
  }

  Shape shape;
  bool transposed;
  Matrix in;
  Floats values;
  Floats bias;
  std::vector<unsigned char> bytes;
};

std::vector<Shape> list_odd_shapes() {
  std::vector<Shape> shapes = {{1, 1, 1},     {1, 769, 131}, {2, 257, 65},  {3, 513, 17},  {5, 256, 64},  {49, 300, 70},
                               {131, 19, 33}, {7, 1025, 15}, {1, 15, 1031}, {260, 5, 129}, {12, 21, 1024}};
  for (std::size_t row_count = 1; row_count <= 26; ++row_count)
    shapes.push_back({row_count, 3 + row_count * 7 % 41, 1 + row_count * 29 % 97});
  return shapes;
}

/// Models quantization error as independent noise on values of variance 1/3. An operand's step is its absolute maximum
/// after the Hadamard transform, about 4 sigma, over the number of levels. The bound is 6 sigma of the sum.
double get_quantization_error_bound(std::size_t depth, std::size_t bits) {
  const auto noise = [](double levels) { return 4 / levels / std::sqrt(12.0); };
  // In int16, a group of 256 values has an L2 norm of 46,300 steps, so 4 sigma is 11,575 steps.
  if (bits == 16) return 6 * std::sqrt(static_cast<double>(depth)) / 3 * std::hypot(noise(11575), noise(11575));
  return 6 * std::sqrt(static_cast<double>(depth)) / 3 * std::hypot(noise(127), noise(bits == 8 ? 127 : 7.5));
}

}  // namespace

TEST_CASE("fp32 GEMM matches the reference at odd sizes, bit-exact across batch sizes and layouts", "[kernels]") {
  const bool transposed = GENERATE(false, true);
  for (const Shape& shape : list_odd_shapes()) {
    GemmFixture fixture(shape, transposed);
    const bool with_bias = shape.row_count % 3 != 0;
    const auto expected = fixture.compute_expected(with_bias);
    Rows simd_result;
    for (const Isa isa : get_supported_isas()) {
      CAPTURE(to_string(isa), transposed, shape.row_count, shape.depth, shape.column_count);
      const Kernels& kernels = get_kernels(isa);
      const Rows out = fixture.multiply(kernels, fixture.make_unpacked_weights(0), 0, shape.row_count, with_bias);
      CHECK(compute_max_error(out, expected, 1e-7 * static_cast<double>(shape.depth + 2)) <= 1);
      CHECK(is_bit_exact(
          fixture.multiply(kernels, fixture.make_unpacked_weights(1), shape.row_count - 1, 1, with_bias)[0],
          out.back()));
      CHECK(is_bit_exact(fixture.multiply(kernels, fixture.make_packed_weights(), 0, shape.row_count, with_bias), out));
      if (simd_result.empty()) simd_result = out;
      if (isa != Isa::portable) CHECK(is_bit_exact(out, simd_result));
    }
  }
}

TEST_CASE("copy_block copies exactly", "[kernels]") {
  const Kernels& kernels = get_kernels(GENERATE(from_range(get_supported_isas())));
  const bool transposed = GENERATE(false, true);
  for (const Shape& shape :
       {Shape{1, 1, 1}, {1, 17, 15}, {1, 255, 63}, {1, kQuantGroupSize, kBlockColumns}, {1, 33, 49}}) {
    CAPTURE(kernels.name, transposed, shape.depth, shape.column_count);
    GemmFixture fixture(shape, transposed);
    const AlignedBuffer block(kQuantGroupSize * kBlockColumns * sizeof(float));
    kernels.copy_block(fixture.make_unpacked_weights(1), block.as<float>());
    std::size_t mismatch_count = 0;
    for (std::size_t k = 0; k < shape.depth; ++k) {
      for (std::size_t column = 0; column < shape.column_count; ++column) {
        mismatch_count += block.as<float>()[k * kBlockColumns + column] == fixture.weight(k, column) ? 0 : 1;
      }
    }
    CHECK(mismatch_count == 0);
  }
}

TEST_CASE("quantized GEMMs stay within the quantization error bound", "[kernels]") {
  const std::size_t bits = GENERATE(16, 8, 4);
  for (const Shape& shape : {Shape{1, 1, 1},
                             {1, 769, 131},
                             {2, 64, 16},
                             {3, 192, 65},
                             {4, 128, 33},
                             {5, 21, 150},
                             {6, 257, 17},
                             {7, 448, 49},
                             {29, 300, 70}}) {
    GemmFixture fixture(shape, shape.row_count % 2 == 0);
    const auto expected = fixture.compute_expected(true);
    Rows simd_result;
    for (const Isa isa : get_supported_isas()) {
      CAPTURE(to_string(isa), bits, shape.row_count, shape.depth, shape.column_count);
      const Rows out = fixture.multiply_quantized(isa, bits, {}, 0, shape.row_count);
      CHECK(compute_max_error(out, expected, get_quantization_error_bound(shape.depth, bits)) <= 1);
      CHECK(is_bit_exact(fixture.multiply_quantized(isa, bits, {}, shape.row_count - 1, 1)[0], out.back()));
      if (simd_result.empty()) simd_result = out;
      if (isa != Isa::portable) CHECK(is_bit_exact(out, simd_result));
    }
  }
}

TEST_CASE("outlier channels add no quantization error", "[kernels]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  const std::size_t bits = GENERATE(16, 8, 4);
  CAPTURE(to_string(isa), bits);
  GemmFixture fixture({3, 300, 37}, true);
  const std::vector<std::size_t> outliers = {299, 0, 256, 255, 17};
  for (std::size_t row = 0; row < 3; ++row) {
    for (const std::size_t k : outliers) fixture.in[row][k] *= 1000;
  }
  const double float_error = 6 * 0x1p-24 * 4096;  // Of six fp32 additions, to sums below 4,096.
  CHECK(compute_max_error(fixture.multiply_quantized(isa, bits, outliers, 0, 3), fixture.compute_expected(true),
                          get_quantization_error_bound(300, bits) + float_error) <= 1);
}

TEST_CASE("quantized GEMMs do not saturate when every value is at its limit", "[kernels]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  const std::size_t bits = GENERATE(16, 8, 4);
  CAPTURE(to_string(isa), bits);
  // The Hadamard transform of an impulse is constant, so all quantized values are extreme and have one sign.
  GemmFixture fixture({2, 256, 2}, false);
  std::ranges::fill(fixture.values, 0);
  fixture.weight(0, 0) = 3;
  fixture.weight(0, 1) = -3;
  for (std::size_t row = 0; row < 2; ++row) {
    std::ranges::fill(fixture.in[row], 0);
    fixture.in[row][0] = row == 0 ? 5 : -5;
  }
  CHECK(compute_max_error(fixture.multiply_quantized(isa, bits, {}, 0, 2), fixture.compute_expected(true), 0.03) <= 1);
}

TEST_CASE("two inputs of any size, times the largest weights, do not overflow a 16-bit sum", "[kernels]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  // After the Hadamard transform, every weight is at its limit, and the inputs repeat (1, -1, size, size) * 126.
  GemmFixture fixture({253, 256, 2}, false);
  std::ranges::fill(fixture.values, 0);
  fixture.weight(0, 0) = 1;
  fixture.weight(0, 1) = -1;
  for (std::size_t row = 0; row < 253; ++row) {
    const float size = static_cast<float>(row) / 126 - 1;
    std::ranges::fill(fixture.in[row], 0);
    std::ranges::copy(std::array{size / 2, 0.5F, -size / 2, 0.5F}, fixture.in[row].begin());
  }
  CAPTURE(to_string(isa));
  CHECK(compute_max_error(fixture.multiply_quantized(isa, 8, {}, 0, 253), fixture.compute_expected(true),
                          0.501 / 126) <= 1);
}

TEST_CASE("no finite input overflows an int16 sum", "[kernels]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  constexpr float kMaxFloat = std::numeric_limits<float>::max();
  const std::array<std::pair<float, float>, 5> magnitudes = {
      {{1, 1}, {1e32F, 1e-6F}, {1e-6F, kMaxFloat}, {1e17F, 1e17F}, {1e-12F, 1e-12F}}};
  // A dot product is largest for parallel vectors. At most two equal values can reach 32,767.
  for (const std::size_t nonzero_count : {1, 2, 3, 4, 17, 128, 255, 256, 768}) {
    for (const auto& size : magnitudes) {
      CAPTURE(to_string(isa), nonzero_count, size.first, size.second);
      GemmFixture fixture({2, 768, 2}, false);
      std::ranges::fill(fixture.bias, 0);
      Random random(1);
      for (std::size_t k = 0; k < 768; ++k) {
        const float sign = random.next_index(2) == 0 ? 1 : -1;
        const float unit = k < nonzero_count ? sign : 0;
        fixture.in[0][k] = unit * size.first;
        fixture.in[1][k] = -unit * size.first;
        fixture.weight(k, 0) = unit * size.second;
        fixture.weight(k, 1) = -unit * size.second;
      }
      // Each operand is at least 46,300 / 16 steps, and is off by at most half a step.
      CHECK(compute_max_error(fixture.multiply_quantized(isa, 16, {}, 0, 2), fixture.compute_expected(false), 0,
                              16.0 / 46300) <= 1);

      // Above about 1e32, dequantization may overflow. That must give infinity, never a wrong finite value.
      for (float& input : fixture.in[0]) input = input / size.first * kMaxFloat;
      const float out = fixture.multiply_quantized(isa, 16, {}, 0, 1)[0][0];
      CHECK((out == kInf || std::abs(out / fixture.compute_expected(false)[0][0] - 1) <= 16.0 / 46300));
    }
  }
}

TEST_CASE("quantization propagates NaN", "[kernels]") {
  const Isa isa = GENERATE(from_range(get_supported_isas()));
  const std::size_t bits = GENERATE(16, 8, 4);
  CAPTURE(to_string(isa), bits);
  GemmFixture fixture({2, 70, 20}, false);
  fixture.in[0][69] = kNan;
  fixture.weight(33, 19) = kNan;
  const Rows out = fixture.multiply_quantized(isa, bits, {}, 0, 2);
  CHECK(std::isnan(out[0][0]));
  CHECK(std::isnan(out[1][19]));
  CHECK(std::isfinite(out[1][18]));
}

}  // namespace gpt2::test
