#pragma once

#include "kernels/generic/gemm_quantized.hpp"
#include "kernels/generic/quantize_int16.hpp"
#include "kernels/generic/quantize_int8.hpp"

constexpr QuantizedKernelTable kQuantizedKernelTable = {
    .int16 = {16, 2, gemm_quantized<16>, quantize_activations_i16, quantize_weights_i16},
    .int8 = {8, kHasDotI8 ? 4 : 2, gemm_quantized<8>, quantize_activations_i8, quantize_weights_i8<8>},
    .int4 = {4, kHasDotI8 ? 4 : 2, gemm_quantized<4>, quantize_activations_i8, quantize_weights_i8<4>},
};
