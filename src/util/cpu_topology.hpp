#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace gpt2 {

/// Counts the physical performance cores that the logical CPUs `cpus` belong to, from the sysfs tree under `root`. SMT
/// siblings share their execution units, and an efficiency core would delay every barrier, so neither counts. If `cpus`
/// has only efficiency cores, counts those. A CPU that sysfs does not describe counts as one core.
std::size_t count_performance_cores(std::span<const std::size_t> cpus, const std::filesystem::path& root = "/");

}  // namespace gpt2
