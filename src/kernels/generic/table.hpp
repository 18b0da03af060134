#pragma once

// The generic kernels. Each file in isa/ includes this inside its own anonymous namespace, after defining:
//
//   Vec, IntVec       16 floats; 16 int32 or 64 bytes. With load, store, splat, arithmetic and conversions
//   max, min          return the second operand if either is NaN
//   fma               a * b + c, with a single rounding if kHasFma
//   round_to_ints     to nearest, for magnitudes below 2^22
//   swap_lanes<D>     lane i takes lane i ^ D
//   transpose_16x16   16 floats from each of 16 rows, to 16 rows that are `stride` floats apart
//   dot_i16           adds the dot product of two int16 pairs to each accumulator
//   dot_i8            the same for four weights (unsigned, unless kHasSignedDotI8) and four int8 inputs
//   dot_i8_pairs      replaces dot_i8 without kHasDotI8: two pairwise sums, each times an int16 multiplier
//   k...TileRows, k...TileVectors   a GEMM tile's rows, and the accumulators that fit in registers
//
// Do not use library templates here: the linker merges their instantiations across instruction sets.

#include "kernels/generic/format_floats.hpp"
#include "kernels/generic/gemm.hpp"
#include "kernels/generic/limits.hpp"
#include "kernels/generic/quantized_table.hpp"
#include "kernels/generic/rows_backward.hpp"

constexpr Kernels kKernelTable = {
    .name = kName,
    .max_memory_bound_rows = kMaxMemoryBoundRows,
    .gemm = gemm,
    .copy_block = copy_block,
    .quantized = kQuantizedKernelTable,
    .add = add,
    .layer_norm = layer_norm,
    .activate = activate,
    .softmax = softmax,
    .layer_norm_backward = layer_norm_backward,
    .activate_backward = activate_backward,
    .softmax_backward = softmax_backward,
    .compute_panel_maxima = compute_panel_maxima,
    .sum_logits = sum_logits,
    .count_above = count_above,
    .format_floats = format_floats,
    .read_memory = read_memory,
    .run_peak_flops = run_peak_flops,
};
