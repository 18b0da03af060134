#include "util/cpu_topology.hpp"

#include <fmt/format.h>

#include <numeric>

#include "support/catch.hpp"
#include "support/temp_directory.hpp"

namespace gpt2::test {

TEST_CASE("the default thread count is that of the physical performance cores", "[util]") {
  const TempDirectory root;
  const auto add_cpu = [&](std::size_t cpu, const std::string& siblings, std::optional<int> capacity = {}) {
    const std::string directory = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
    write_bytes(root / (directory + "topology/thread_siblings_list"), siblings + "\n");
    if (capacity) write_bytes(root / (directory + "cpu_capacity"), fmt::format("{}\n", *capacity));
  };
  const auto count_cores = [&](std::size_t first_cpu, std::size_t cpu_count) {
    std::vector<std::size_t> cpus(cpu_count);
    std::iota(cpus.begin(), cpus.end(), first_cpu);
    return count_performance_cores(cpus, root.path());
  };

  SECTION("8 cores with SMT, whose siblings are numbered after all cores") {
    for (std::size_t cpu = 0; cpu < 16; ++cpu) add_cpu(cpu, fmt::format("{},{}", cpu % 8, cpu % 8 + 8));
    CHECK(count_cores(0, 16) == 8);
    CHECK(count_cores(6, 4) == 4);
  }
  SECTION("an Intel CPU with 6 performance cores with SMT and 8 efficiency cores") {
    for (std::size_t cpu = 0; cpu < 12; ++cpu) add_cpu(cpu, fmt::format("{}-{}", cpu / 2 * 2, cpu / 2 * 2 + 1));
    for (std::size_t cpu = 12; cpu < 20; ++cpu) add_cpu(cpu, std::to_string(cpu));
    write_bytes(root / "sys/devices/cpu_atom/cpus", GENERATE("12-19\n", "12,13-15,16-19\n"));
    CHECK(count_cores(0, 20) == 6);
    CHECK(count_cores(0, 4) == 2);
    CHECK(count_cores(12, 8) == 8);
  }
  SECTION("an Arm CPU with 4 little, 3 mid-size and 1 large core") {
    const std::array capacities = {325, 325, 325, 325, 828, 828, 828, 1024};
    for (std::size_t cpu = 0; cpu < 8; ++cpu) add_cpu(cpu, std::to_string(cpu), capacities[cpu]);
    CHECK(count_cores(0, 8) == 4);
    CHECK(count_cores(0, 3) == 3);
  }
  SECTION("a sandbox without sysfs") { CHECK(count_cores(0, 5) == 5); }
}

}  // namespace gpt2::test
