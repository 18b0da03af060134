#include "kernels/dispatch.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>

#include "util/fail.hpp"
#include "util/fork_safety.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

#if defined(__x86_64__)
/// Queries CPUID, because __builtin_cpu_supports lacks this feature in older compilers.
bool has_avx_vnni() {
  const auto read_leaf_7_eax = [](unsigned subleaf) {
    unsigned registers[4] = {};
    __get_cpuid_count(7, subleaf, &registers[0], &registers[1], &registers[2], &registers[3]);
    return registers[0];
  };
  const unsigned max_subleaf = read_leaf_7_eax(0);
  return max_subleaf >= 1 && (read_leaf_7_eax(1) & 1U << 4) != 0;
}
#endif

/// Returns the kernel tables that this CPU supports, fastest first.
std::vector<std::pair<Isa, Kernels>> detect_supported_kernels() {
  std::vector<std::pair<Isa, Kernels>> tables = {{Isa::portable, kPortableKernels}};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    tables.emplace_back(Isa::avx2, kAvx2Kernels);
    if (has_avx_vnni()) {
      Kernels& table = tables.emplace_back(Isa::avx_vnni, kAvx2Kernels).second;
      table.name = "avx-vnni";
      table.quantized = kAvxVnniQuantizedKernels;
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
      Kernels& table = tables.emplace_back(Isa::avx512, kAvx512Kernels).second;
      if (!__builtin_cpu_supports("avx512vnni")) table.quantized = kAvx2Kernels.quantized;  // Skylake
    }
  }
#elif defined(__aarch64__)
  Kernels& table = tables.emplace_back(Isa::neon, kNeonKernels).second;
  if (!has_arm_dot_product()) {  // For example a Raspberry Pi 4. int16 needs no dot product.
    table.quantized.int8 = kPortableKernels.quantized.int8;
    table.quantized.int4 = kPortableKernels.quantized.int4;
    table.max_memory_bound_rows = 1;
  }
#endif
  std::ranges::reverse(tables);
  return tables;
}

const std::vector<std::pair<Isa, Kernels>>& get_supported_kernels() {
  static constinit ForkSafeMutex mutex;  // The guard of a local static is not fork-safe.
  const std::lock_guard lock(mutex);
  static const auto kTables = detect_supported_kernels();
  return kTables;
}

}  // namespace

std::vector<Isa> get_supported_isas() {
  std::vector<Isa> isas;
  for (const auto& entry : get_supported_kernels()) isas.push_back(entry.first);
  return isas;
}

const Kernels& get_kernels(Isa isa) {
  for (const auto& [supported, kernels] : get_supported_kernels()) {
    if (isa == Isa::automatic || isa == supported) return kernels;
  }
  fail<UsageError>("this CPU cannot run {}; the fastest supported instruction set is {}", to_string(isa),
                   get_supported_kernels()[0].second.name);
}

}  // namespace gpt2
