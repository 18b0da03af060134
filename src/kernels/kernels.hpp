#pragma once

// The SIMD kernels, as one function table per instruction set. Activation rows are padded to a multiple of kLanes, and
// kernels may read and overwrite the padding. Every sum has a fixed order, so results are bit-exact across work
// partitions and instruction sets.
//
// No inline functions here: the linker could pick a copy compiled with AVX-512 for every caller.

#include <cstddef>
#include <cstdint>

#include "gpt2/types.hpp"

namespace gpt2 {

constexpr std::size_t kLanes = 16;                 ///< Floats per vector. A panel is kLanes output columns.
constexpr std::size_t kCacheLineBytes = 64;        ///< Also the size of a vector.
constexpr std::size_t kBlockColumns = 4 * kLanes;  ///< Output columns per GEMM block.
constexpr std::size_t kQuantGroupSize = 256;       ///< Input channels per quantization scale.
constexpr std::size_t kQuantAlignment = 64;        ///< A row's last group is zero-padded to a multiple of this.
constexpr std::size_t kMaxOutliers = 8;            ///< Input channels of a quantized GEMM that stay in fp32.

enum class Layout {
  row_major,     ///< [depth][columns], as a block's weights are stored
  column_major,  ///< [columns][depth], as the LM head is stored
  packed,        ///< [panels][depth][kLanes], in GEMM access order
};

/// An unaligned fp32 matrix [depth, column_count]. kCacheLineBytes past its end must be readable.
struct GemmWeights {
  const unsigned char* data;
  std::size_t stride;  ///< Bytes between rows, columns or panels, depending on `layout`.
  std::size_t depth;
  std::size_t column_count;
  Layout layout;
  /// For column_major: bytes between groups of kLanes inputs, so that packed weights can be read transposed.
  std::size_t depth_stride = kCacheLineBytes;
};

/// out[row_count, column_count] = in[row_count, depth] @ weights + bias
struct GemmArgs {
  const float* in;
  std::size_t in_stride;
  std::size_t row_count;
  GemmWeights weights;
  const float* bias;  ///< May be null.
  float* out;
  std::size_t out_stride;
  const unsigned char* prefetch_target = nullptr;  ///< Prefetched last. Null means the memory after `weights`.
  bool accumulate = false;                         ///< Whether to start from the sums in `out` instead of `bias`.
};

/// Up to kQuantGroupSize activations of one row, quantized to int8 or int16.
struct QuantizedGroup {
  float scale;
  std::int32_t sum;                          ///< Of the quantized values; int8 only.
  unsigned char bytes[2 * kQuantGroupSize];  ///< For int8, AVX2 keeps each pair's multiplier in the second half.
};

/// A panel of quantized weights is a sequence of cache lines: one fp32 line per outlier channel, then for each group
/// one line of scales and the quantized weights.
struct QuantizedGemmArgs {
  const QuantizedGroup* in;  ///< [groups][in_row_count]
  std::size_t in_row_count;
  const float* outliers;  ///< [row_count][kMaxOutliers]
  std::size_t outlier_count;
  std::size_t row_count;
  std::size_t depth;  ///< A multiple of kQuantAlignment.
  const unsigned char* weights;
  std::size_t panel_bytes;
  std::size_t panel_count;
  float* out;
  std::size_t out_stride;
};

struct QuantizedKernels {
  std::size_t bits;
  std::size_t products_per_fma;  ///< Peak throughput relative to fp32.
  void (*gemm)(const QuantizedGemmArgs&);
  void (*quantize_activations)(const float* in, std::size_t count, QuantizedGroup* out);
  /// Quantizes one panel of `block`, which it overwrites, to a line of scales and `depth * bits / 32` lines.
  void (*quantize_weights)(float* block, std::size_t depth, unsigned char* out);
};

struct QuantizedKernelTable {
  QuantizedKernels int16;
  QuantizedKernels int8;
  QuantizedKernels int4;
};

/// Sums over one row of logits x, with e = exp(x - max_logit).
struct LogitSums {
  float max_logit;
  float exp_sum;       ///< sum of e
  float weighted_sum;  ///< sum of e * (x - max_logit)
  float masked_sum;    ///< sum of e * mask
  float above_count;   ///< number of x above the threshold
};

struct Kernels {
  const char* name;
  /// The roofline's ridge point: the approximate row count up to which an fp32 GEMM is memory-bandwidth-bound.
  std::size_t max_memory_bound_rows;

  void (*gemm)(const GemmArgs&);
  /// Copies at most [kQuantGroupSize, kBlockColumns] unpacked weights to `block`, with a stride of kBlockColumns.
  void (*copy_block)(const GemmWeights&, float* block);

  QuantizedKernelTable quantized;

  void (*add)(const float* a, const float* b, std::size_t count, float* out);
  void (*layer_norm)(const float* in, const float* gain, const float* bias, float epsilon, std::size_t count,
                     float* out);
  void (*activate)(Activation, float* values, std::size_t count);
  /// values = softmax(values * scale)
  void (*softmax)(float* values, std::size_t count, float scale);

  /// Each replaces `gradient`, the gradient at the output, with the gradient at the input.
  void (*layer_norm_backward)(const float* in, const float* gain, float epsilon, std::size_t count, bool use_relp,
                              float* gradient);
  void (*activate_backward)(Activation, const float* in, std::size_t count, bool use_relp, float* gradient);
  void (*softmax_backward)(const float* weights, std::size_t count, float scale, float* gradient);

  /// Writes the maximum of each kLanes values. Returns whether all values are finite.
  bool (*compute_panel_maxima)(const float* values, std::size_t count, float* maxima);
  /// `mask` is padded like a row, and may be null.
  LogitSums (*sum_logits)(const float* logits, std::size_t count, const float* mask, float threshold);

  /// Counts the `rows` above each of the ascending `edges` in kLanes columns. `counts` is [edge_count][kLanes].
  void (*count_above)(const float* const* rows, std::size_t row_count, std::size_t first_column, const float* edges,
                      std::size_t edge_count, float* counts);

  /// Writes each value in its shortest round-trip form and a comma, and returns the end. It may overwrite kLanes bytes
  /// after that. `values` needs no padding. `format_one` writes the values that are out of the kernel's range.
  char* (*format_floats)(const float* values, std::size_t count, char* out, char* (*format_one)(char*, float));

  /// Microbenchmarks for the roofline. `run_peak_flops` returns the number of FLOPs executed.
  float (*read_memory)(const unsigned char* data, std::size_t bytes);
  double (*run_peak_flops)(std::size_t iteration_count);
};

extern const Kernels kPortableKernels;
#if defined(__x86_64__)
extern const Kernels kAvx2Kernels;
extern const QuantizedKernelTable kAvxVnniQuantizedKernels;
extern const Kernels kAvx512Kernels;
#elif defined(__aarch64__)
extern const Kernels kNeonKernels;
#endif

}  // namespace gpt2
