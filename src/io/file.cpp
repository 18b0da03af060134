#include "io/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <future>
#include <utility>

#include "gpt2/array.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kGuardBytes = 65536;

template <class Call>
auto retry_on_eintr(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

File::File(const Path& path, int flags, std::string name) : name_(name.empty() ? path.string() : std::move(name)) {
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno("cannot {} {}", (flags & O_ACCMODE) == O_RDONLY ? "open" : "write", name_);
}

File File::duplicate(int descriptor, std::string name) {
  File file;
  file.name_ = std::move(name);
  file.descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
  if (file.descriptor_ < 0) fail_with_errno("cannot use {}", file.name_);
  return file;
}

std::optional<File> File::create_unnamed(const Path& directory, std::string name) {
  File file;
  file.name_ = std::move(name);
  file.descriptor_ = open_tmpfile(directory.empty() ? "." : directory);
  return file.descriptor_ < 0 ? std::nullopt : std::optional(std::move(file));
}

File File::create_temporary() {
  File file;
  file.name_ = std::filesystem::temp_directory_path() / "gpt2-XXXXXX";
  file.descriptor_ = mkostemp(file.name_.data(), O_CLOEXEC);
  if (file.descriptor_ < 0) fail_with_errno("cannot write {}", file.name_);
  unlink(file.name_.c_str());
  return file;
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

struct stat File::get_status() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("cannot read {}", name_);
  return status;
}

bool File::is_regular() const { return S_ISREG(get_status().st_mode); }
bool File::is_terminal() const { return isatty(descriptor_) == 1; }
std::size_t File::size() const { return get_status().st_size; }

std::size_t File::get_terminal_width() const {
  winsize window{};
  return ioctl(descriptor_, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

std::optional<std::size_t> File::get_free_space() const {
  struct statvfs file_system {};
  // Some network file systems report no blocks at all.
  if (!is_regular() || fstatvfs(descriptor_, &file_system) != 0 || file_system.f_blocks == 0) return std::nullopt;
  return std::size_t{file_system.f_bavail} * file_system.f_frsize;
}

bool File::is_same_file(const Path& path) const {
  const struct stat status = get_status();
  struct stat other {};
  return stat(path.c_str(), &other) == 0 && other.st_dev == status.st_dev && other.st_ino == status.st_ino;
}

bool File::is_readable() const {
  pollfd request{descriptor_, POLLIN, 0};
  return poll(&request, 1, 0) != 0;
}

std::size_t File::read_some(std::span<char> buffer) const {
  const ssize_t byte_count = retry_on_eintr([&] { return read(descriptor_, buffer.data(), buffer.size()); });
  if (byte_count < 0) fail_with_errno("cannot read {}", name_);
  return byte_count;
}

std::string File::read_all(std::size_t max_bytes) const {
  const auto check_size = [&](std::size_t bytes) {
    if (bytes > max_bytes) fail("{} is larger than the limit of {} MiB", name_, max_bytes >> 20);
  };
  check_size(size());
  std::string text;
  text.reserve(size());
  std::array<char, 1 << 16> buffer{};
  while (const std::size_t byte_count = read_some(buffer)) {
    check_size(text.size() + byte_count);
    text.append(buffer.data(), byte_count);
  }
  return text;
}

void File::read_at(std::size_t offset, std::span<char> buffer) const {
  while (!buffer.empty()) {
    const ssize_t byte_count =
        retry_on_eintr([&] { return pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset)); });
    if (byte_count < 0) fail_with_errno("cannot read {}", name_);
    if (byte_count == 0) fail("unexpected end of file in {} at byte {}; it may be truncated", name_, offset);
    offset += byte_count;
    buffer = buffer.subspan(byte_count);
  }
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t byte_count = retry_on_eintr([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (byte_count < 0) fail_with_errno("cannot write {}", name_);
    bytes.remove_prefix(byte_count);
  }
}

void File::write_at(std::size_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t byte_count =
        retry_on_eintr([&] { return pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (byte_count < 0) fail_with_errno("cannot write {}", name_);
    offset += byte_count;
    bytes.remove_prefix(byte_count);
  }
}

void File::truncate(std::size_t bytes) const {
  const auto offset = static_cast<off_t>(bytes);
  if (ftruncate(descriptor_, offset) != 0 || lseek(descriptor_, offset, SEEK_SET) < 0) {
    fail_with_errno("cannot write {}", name_);
  }
}

bool File::lock(bool wait) const {
  // Some cluster file systems do not support flock, so only EWOULDBLOCK counts as failure.
  return retry_on_eintr([&] { return flock(descriptor_, wait ? LOCK_EX : LOCK_EX | LOCK_NB); }) == 0 ||
         errno != EWOULDBLOCK;
}

void File::sync() const {
  if (sync_file_data(descriptor_) != 0 && errno != EINVAL) fail_with_errno("cannot write {}", name_);
}

std::string read_file(const Path& path, std::size_t max_bytes) { return File(path, O_RDONLY).read_all(max_bytes); }

MappedFile::MappedFile(const Path& path) : file_(path, O_RDONLY | O_NONBLOCK), size_(file_.size()) {
  if (!file_.is_regular()) fail("{} is not a regular file", file_.name());
  // Reserve a huge-page-aligned range that includes the guard, and map the file over its start.
  reserved_ = round_up(size_ + kGuardBytes, kHugePageBytes);
  data_ = map_huge_page_aligned(reserved_, PROT_READ);
  if (data_ == nullptr) fail_with_errno("cannot map {}", file_.name());
  if (size_ > 0 && mmap(data_, size_, PROT_READ, MAP_PRIVATE | MAP_FIXED, file_.descriptor(), 0) == MAP_FAILED) {
    munmap(data_, reserved_);
    fail_with_errno("cannot map {}", file_.name());
  }
  advise_huge_pages(data_, size_);
}

MappedFile::~MappedFile() {
  // Unmapping small pages takes 10% of a short run, so two threads split the range.
  std::future<void> first_half = std::async([this] { release({data_, size_ / 2}); });
  release({data_ + size_ / 2, size_ - size_ / 2});
  first_half.wait();
  munmap(data_, reserved_);
}

void MappedFile::release(std::string_view range) const {
  const std::size_t offset = range.data() - data_;
  const std::size_t first = offset / kHugePageBytes * kHugePageBytes;
  madvise(data_ + first, std::min(size_, round_up(offset + range.size(), kHugePageBytes)) - first, MADV_DONTNEED);
}

}  // namespace gpt2
