#include <array>

#include "kernels/dispatch.hpp"
#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {
namespace {

using reference::Vector;

constexpr std::array<std::size_t, 11> kSizes = {1, 2, 7, 15, 16, 17, 31, 33, 100, 257, 1601};

/// Pads a row to a multiple of kLanes. Kernels may read the padding, but it must not affect the result.
Floats pad_row(Floats values, float padding = kNan) {
  values.resize(round_up(values.size(), kLanes), padding);
  return values;
}

Vector to_doubles(const Floats& values) { return {values.begin(), values.end()}; }

const Kernels& generate_kernels() { return get_kernels(GENERATE(from_range(get_supported_isas()))); }

}  // namespace

TEST_CASE("every CPU has the portable kernels, and the fastest set is the default", "[kernels]") {
  const std::vector<Isa> isas = get_supported_isas();
  CHECK(isas.back() == Isa::portable);
  CHECK(&get_kernels(Isa::automatic) == &get_kernels(isas.front()));
  for (const Isa isa : {Isa::avx512, Isa::avx2}) {
    if (std::ranges::count(isas, isa) == 0) CHECK_THROWS_AS(get_kernels(isa), UsageError);
  }
}

TEST_CASE("add is exact, in place too", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  Random random(1);
  for (const std::size_t size : kSizes) {
    CAPTURE(kernels.name, size);
    Floats a = pad_row(random.next_floats(size));
    const Floats b = pad_row(random.next_floats(size));
    Floats expected(size);
    for (std::size_t i = 0; i < size; ++i) expected[i] = a[i] + b[i];
    kernels.add(a.data(), b.data(), size, a.data());
    CHECK(is_bit_exact({a.data(), size}, expected));
  }
}

TEST_CASE("layer norm matches the reference", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  Random random(2);
  for (const std::size_t size : kSizes) {
    // GPT-2's first token has a few channels in the thousands.
    for (const float outlier : {0.0F, 3000.0F}) {
      CAPTURE(kernels.name, size, outlier);
      Floats x = random.next_floats(size, -2, 4);
      x[size / 2] += outlier;
      const Floats gain = random.next_floats(size, -2, 2);
      const Floats bias = random.next_floats(size);
      Floats out = pad_row(Floats(size));
      kernels.layer_norm(pad_row(x).data(), pad_row(gain).data(), pad_row(bias).data(), 1e-5F, size, out.data());
      const Vector expected = reference::layer_norm(to_doubles(x), to_doubles(gain), to_doubles(bias), 1e-5);
      CHECK(compute_max_error({out.data(), size}, expected, 5e-6, 5e-6) <= 1);
    }
  }
}

TEST_CASE("layer norm gives the bias for a constant row, and NaN for one that overflows", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  const Floats gain = pad_row({1, 2, 3});
  const Floats bias = pad_row({4, 5, 6});
  Floats out(kLanes);
  kernels.layer_norm(pad_row({8, 8, 8}).data(), gain.data(), bias.data(), 1e-5F, 3, out.data());
  CHECK(is_bit_exact({out.data(), 3}, {bias.data(), 3}));
  kernels.layer_norm(pad_row({1e30F, 0, -1e30F}).data(), gain.data(), bias.data(), 1e-5F, 3, out.data());
  CHECK(std::isnan(out[0]));
}

TEST_CASE("activations match the reference, including extreme inputs, and propagate NaN", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  const std::map<std::string, Activation> activations = {
      {"gelu_new", Activation::gelu_tanh}, {"gelu", Activation::gelu_erf}, {"relu", Activation::relu}};
  Floats inputs = {0, 1e-30F, 11, -11, 21, -21, 100, -100, 1e4F, -1e4F, 1e15F, -1e15F};
  for (int step = -1200; step <= 1200; ++step) inputs.push_back(static_cast<float>(step) / 100);

  for (const auto& entry : activations) {
    CAPTURE(kernels.name, entry.first);
    Vector expected;
    for (const float x : inputs) expected.push_back(reference::activate(entry.first, x));
    Floats values = pad_row(inputs);
    kernels.activate(entry.second, values.data(), inputs.size());
    CHECK(compute_max_error({values.data(), inputs.size()}, expected, 5e-7, 1e-6) <= 1);

    values = pad_row({kNan}, 0);
    kernels.activate(entry.second, values.data(), 1);
    CHECK(std::isnan(values[0]));
  }
}

TEST_CASE("softmax matches the reference for any input range", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  const float padding = GENERATE(kNan, 1e30F);
  Random random(3);
  for (const std::size_t size : kSizes) {
    for (const auto& range : {std::pair{-4.0F, 4.0F}, {-255.0F, -245.0F}, {-1e4F, 1e4F}}) {
      for (const float scale : {1.0F, 0.125F}) {
        CAPTURE(kernels.name, size, range.first, scale);
        const Floats x = random.next_floats(size, range.first, range.second);
        Vector scaled = to_doubles(x);
        for (double& value : scaled) value *= scale;
        Floats values = pad_row(x, padding);
        kernels.softmax(values.data(), size, scale);
        CHECK(compute_max_error({values.data(), size}, reference::softmax(scaled), 1e-12, 5e-6) <= 1);
      }
    }
  }
}

TEST_CASE("panel maxima are exact, and report values that are not finite", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  Random random(4);
  for (const std::size_t size : kSizes) {
    CAPTURE(kernels.name, size);
    Floats values = pad_row(random.next_floats(size, -120, -80));
    Floats expected(ceil_div(size, kLanes), -kInf);
    for (std::size_t i = 0; i < size; ++i) expected[i / kLanes] = std::max(expected[i / kLanes], values[i]);
    Floats maxima(expected.size());
    CHECK(kernels.compute_panel_maxima(values.data(), size, maxima.data()));
    CHECK(maxima == expected);
    for (const float non_finite : {kNan, kInf, -kInf}) {
      values[size - 1] = non_finite;
      CHECK_FALSE(kernels.compute_panel_maxima(values.data(), size, maxima.data()));
    }
  }
}

TEST_CASE("sums over logits match the reference", "[kernels]") {
  const Kernels& kernels = generate_kernels();
  Random random(5);
  for (const std::size_t size : {1, 15, 16, 17, 257, 50257}) {
    CAPTURE(kernels.name, size);
    const Floats logits = random.next_floats(size, -260, -240);
    Floats mask(size);
    for (float& value : mask) value = static_cast<float>(random.next_index(2));
    const float threshold = logits[size / 2];
    const float max_logit = std::ranges::max(logits);
    Vector expected(3);
    float above_count = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const double shifted = double{logits[i]} - max_logit;
      expected[0] += std::exp(shifted);
      expected[1] += std::exp(shifted) * shifted;
      expected[2] += std::exp(shifted) * mask[i];
      above_count += logits[i] > threshold ? 1.0F : 0.0F;
    }
    const LogitSums sums = kernels.sum_logits(pad_row(logits).data(), size, pad_row(mask, 0).data(), threshold);
    CHECK(sums.max_logit == max_logit);
    CHECK(sums.above_count == above_count);
    CHECK(compute_max_error(Floats{sums.exp_sum, sums.weighted_sum, sums.masked_sum}, expected, 1e-9, 2e-5) <= 1);
    CHECK(kernels.sum_logits(pad_row(logits).data(), size, nullptr, threshold).exp_sum == sums.exp_sum);
  }
}

}  // namespace gpt2::test
