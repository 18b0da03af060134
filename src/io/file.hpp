#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gpt2 {

using Path = std::filesystem::path;

/// Owns a file descriptor. Every failure throws an Error with the file's name and the errno message.
class File {
 public:
  File() = default;
  /// `flags` are those of open(2). Error messages use `name`, or `path` if it is empty.
  File(const Path& path, int flags, std::string name = {});
  /// Duplicates an inherited descriptor, such as stdout.
  static File duplicate(int descriptor, std::string name);
  /// Creates an O_TMPFILE in `directory`, if the file system supports it.
  static std::optional<File> create_unnamed(const Path& directory, std::string name);
  /// Creates an unlinked file in $TMPDIR.
  static File create_temporary();
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] struct stat get_status() const;
  [[nodiscard]] bool is_regular() const;
  [[nodiscard]] bool is_terminal() const;
  /// Returns the terminal's width in columns, or 0 if the file is not a terminal.
  [[nodiscard]] std::size_t get_terminal_width() const;
  [[nodiscard]] std::size_t size() const;
  /// Returns the free bytes on the file system, if known.
  [[nodiscard]] std::optional<std::size_t> get_free_space() const;
  /// Whether `path` has the same device and inode.
  [[nodiscard]] bool is_same_file(const Path& path) const;
  /// Whether a read would not block.
  [[nodiscard]] bool is_readable() const;

  /// Calls read(2) once. Returns the number of bytes read, which is 0 at end of file.
  std::size_t read_some(std::span<char> buffer) const;
  /// Reads to end of file, and throws beyond `max_bytes`.
  [[nodiscard]] std::string read_all(std::size_t max_bytes) const;
  void read_at(std::size_t offset, std::span<char> buffer) const;
  void write(std::string_view bytes) const;
  void write_at(std::size_t offset, std::string_view bytes) const;
  /// Truncates the file to `bytes`, and seeks there.
  void truncate(std::size_t bytes) const;
  /// Acquires an exclusive flock(2). Without `wait`, returns false if another process holds it.
  [[nodiscard]] bool lock(bool wait) const;
  /// Flushes the contents to storage.
  void sync() const;

 private:
  int descriptor_ = -1;
  std::string name_;
};

std::string read_file(const Path& path, std::size_t max_bytes);

/// A file mapped read-only, followed by a readable page so that a vector load may run past its end.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return {data_, size_}; }
  [[nodiscard]] const File& file() const { return file_; }
  /// Drops the pages that contain `range`. They are faulted in again on the next access.
  void release(std::string_view range) const;

 private:
  File file_;
  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t reserved_ = 0;
};

}  // namespace gpt2
