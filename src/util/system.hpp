#pragma once

// The system calls that differ between Linux and macOS.

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>

namespace gpt2 {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

/// Returns an anonymous mapping aligned to kHugePageBytes, or null. `bytes` must be a multiple of it.
char* map_huge_page_aligned(std::size_t bytes, int protection);
/// Requests transparent huge pages, which reduce TLB misses.
void advise_huge_pages(void* start, std::size_t bytes);
/// Faults in anonymous memory without changing it, if the system can.
void populate_pages(void* start, std::size_t bytes);

/// The physical performance cores and the bytes of memory available to this process, within the limits of its CPU
/// affinity and of the cgroups under `root`.
std::size_t get_available_cores(const std::filesystem::path& root = "/");
std::size_t get_available_memory(const std::filesystem::path& root = "/");
/// Whether a result of `bytes` cannot fit. Small results skip the query, which reads several files.
bool exceeds_available_memory(double bytes);

/// Whether an Arm CPU has the int8 dot product extension.
bool has_arm_dot_product();

timespec get_mtime(const struct stat& status);

/// Flushes a file's data to disk. Returns 0, or -1 with errno set.
int sync_file_data(int descriptor);

/// Opens an unnamed file (O_TMPFILE) in `directory`, which is deleted if the process dies. Returns -1 on failure.
int open_tmpfile(const std::filesystem::path& directory);
/// Links such a file at `path`, which must not exist. Returns 0, or -1 with errno set.
int link_tmpfile(int descriptor, const std::filesystem::path& path);

}  // namespace gpt2
