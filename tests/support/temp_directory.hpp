#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2::test {

/// A new, empty directory that the destructor removes.
class TempDirectory {
 public:
  TempDirectory();
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Creates or replaces a file, and creates its parent directories.
void write_bytes(const std::filesystem::path& path, std::string_view bytes);
std::string read_bytes(const std::filesystem::path& path);
/// Returns the sorted entry names of `directory`, including hidden ones. Empty if it does not exist.
std::vector<std::string> list_directory(const std::filesystem::path& directory);

/// Sets or unsets an environment variable until the destructor restores it.
class ScopedEnvironmentVariable {
 public:
  ScopedEnvironmentVariable(std::string name, const std::optional<std::string>& value);
  ScopedEnvironmentVariable(const ScopedEnvironmentVariable&) = delete;
  ScopedEnvironmentVariable& operator=(const ScopedEnvironmentVariable&) = delete;
  ~ScopedEnvironmentVariable() { set_value(previous_value_); }

 private:
  void set_value(const std::optional<std::string>& value) const;

  std::string name_;
  std::optional<std::string> previous_value_;
};

}  // namespace gpt2::test
