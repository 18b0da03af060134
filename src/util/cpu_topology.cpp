#include "util/cpu_topology.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <vector>

#include "util/parse.hpp"

namespace gpt2 {
namespace {

std::string read_first_word(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// Whether a sysfs CPU list, such as "0-7,16", contains `cpu`.
bool contains_cpu(std::string_view list, std::size_t cpu) {
  return std::ranges::any_of(split(list, ','), [cpu](std::string_view range) {
    const auto bounds = split(range, '-');
    const auto first = parse_number<std::size_t>(bounds.front());
    const auto last = parse_number<std::size_t>(bounds.back());
    return first && last && *first <= cpu && cpu <= *last;
  });
}

}  // namespace

std::size_t count_performance_cores(std::span<const std::size_t> cpus, const std::filesystem::path& root) {
  // Intel lists its efficiency cores. Arm gives each core a relative capacity, and most x86 CPUs give none.
  const std::string intel_efficiency_cpus = read_first_word(root / "sys/devices/cpu_atom/cpus");
  constexpr std::size_t kFullCapacity = 1024;
  std::set<std::string> sibling_lists;
  std::vector<std::size_t> capacities;  // One per physical core.
  for (const std::size_t cpu : cpus) {
    const std::filesystem::path directory = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
    const std::string siblings = read_first_word(directory / "topology/thread_siblings_list");
    if (!siblings.empty() && !sibling_lists.insert(siblings).second) continue;
    const auto capacity = parse_number<std::size_t>(read_first_word(directory / "cpu_capacity"));
    capacities.push_back(contains_cpu(intel_efficiency_cpus, cpu) ? 0 : capacity.value_or(kFullCapacity));
  }
  if (capacities.empty()) return 0;
  // Mid-size Arm cores, at about 80% of the largest, count too.
  const std::size_t min_capacity = std::ranges::max(capacities) * 3 / 4;
  return std::ranges::count_if(capacities, [&](std::size_t capacity) { return capacity >= min_capacity; });
}

}  // namespace gpt2
