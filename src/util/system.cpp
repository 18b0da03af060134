#include "util/system.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/auxv.h>
#else
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include "gpt2/array.hpp"
#include "util/cpu_topology.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

/// Calls `visit` with the directory of this process's cgroup for the controller `resource`, and of each ancestor.
void for_each_cgroup(const fs::path& root, std::string_view resource,
                     const std::function<void(const fs::path&)>& visit) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto fields = split(line, ':');  // Version 1 has "4:cpu,cpuacct:/group", and version 2 has "0::/group".
    if (fields.size() < 3 || (!fields[1].empty() && std::ranges::count(split(fields[1], ','), resource) == 0)) continue;
    // Co-mounted v1 controllers may be listed in another order than in the mount point's name.
    fs::path mount = root / "sys/fs/cgroup";
    std::error_code error;
    for (const auto& entry : fields[1].empty() ? fs::directory_iterator() : fs::directory_iterator(mount, error)) {
      const std::string name = entry.path().filename();
      if (std::ranges::count(split(name, ','), resource) > 0) mount = entry.path();
    }
    const fs::path process_group = fs::path(line.substr(fields[0].size() + fields[1].size() + 2)).relative_path();
    for (fs::path group = process_group;; group = group.parent_path()) {
      visit(mount / group);
      if (group.empty()) break;
    }
  }
}

}  // namespace

char* map_huge_page_aligned(std::size_t bytes, int protection) {
  // Over-allocate by one huge page, then trim both ends.
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::size_t head_bytes = round_up(address, kHugePageBytes) - address;
  char* block = static_cast<char*>(mapped) + head_bytes;
  if (head_bytes > 0) munmap(mapped, head_bytes);
  munmap(block + bytes, kHugePageBytes - head_bytes);
  return block;
}

std::size_t get_available_cores(const fs::path& root) {
  std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::vector<std::size_t> cpus;
    for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    }
    cores = count_performance_cores(cpus, root);
  }
#else
  for (const char* name : {"hw.physicalcpu", "hw.perflevel0.physicalcpu"}) {  // The second needs macOS 12.
    int count = 0;
    if (std::size_t size = sizeof count; sysctlbyname(name, &count, &size, nullptr, 0) == 0 && count > 0) cores = count;
  }
#endif
  const auto apply_quota = [&](std::istream& quota_file, std::istream& period_file) {
    long quota = 0;
    long period = 0;
    if (quota_file >> quota && period_file >> period && quota > 0 && period > 0)
      cores = std::min(cores, ceil_div(quota, period));
  };
  for_each_cgroup(root, "cpu", [&](const fs::path& group) {
    std::ifstream cpu_max(group / "cpu.max");
    std::ifstream quota(group / "cpu.cfs_quota_us");
    std::ifstream period(group / "cpu.cfs_period_us");
    apply_quota(cpu_max, cpu_max);
    apply_quota(quota, period);
  });
  return cores;
}

std::size_t get_available_memory(const fs::path& root) {
  auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for_each_cgroup(root, "memory", [&](const fs::path& group) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::size_t limit = 0; std::ifstream(group / name) >> limit) bytes = std::min(bytes, limit);
    }
  });
  return bytes;
}

#if defined(__linux__)

void advise_huge_pages(void* start, std::size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void populate_pages(void* start, std::size_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
  madvise(start, bytes, kPopulateWrite);
}

bool has_arm_dot_product() { return (getauxval(AT_HWCAP) & 1 << 20) != 0; }  // HWCAP_ASIMDDP

timespec get_mtime(const struct stat& status) { return status.st_mtim; }

int sync_file_data(int descriptor) { return fdatasync(descriptor); }

int open_tmpfile(const fs::path& directory) {
  // An unprivileged process can link the file only through /proc.
  return access("/proc/self/fd", X_OK) == 0 ? open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

int link_tmpfile(int descriptor, const fs::path& path) {
  const std::string self = "/proc/self/fd/" + std::to_string(descriptor);
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW);
}

#else

void advise_huge_pages(void* /*start*/, std::size_t /*bytes*/) {}
void populate_pages(void* /*start*/, std::size_t /*bytes*/) {}

bool has_arm_dot_product() { return true; }  // Every Apple silicon CPU has it.

timespec get_mtime(const struct stat& status) { return status.st_mtimespec; }

// On macOS, fsync does not flush the drive's cache, but some file systems lack F_FULLFSYNC.
int sync_file_data(int descriptor) { return fcntl(descriptor, F_FULLFSYNC) == -1 ? fsync(descriptor) : 0; }

int open_tmpfile(const fs::path& /*directory*/) { return -1; }
int link_tmpfile(int /*descriptor*/, const fs::path& /*path*/) { return -1; }

#endif

bool exceeds_available_memory(double bytes) {
  return bytes > 1e8 && bytes > static_cast<double>(get_available_memory());
}

}  // namespace gpt2
