#pragma once

#include <optional>

#include "io/atomic_file.hpp"
#include "io/buffered_writer.hpp"
#include "output/table_writer.hpp"

namespace gpt2::cli {

/// A buffered destination of results: stdout, an atomically replaced file, or a resumable run's FILE.partial.
class Output {
 public:
  /// An empty `path` is stdout.
  explicit Output(const std::string& path);
  /// Appends to the first `size` bytes of `partial`, the open FILE.partial, which remains if the run fails.
  Output(const std::string& path, File partial, std::size_t size);

  void write(std::string_view bytes);
  BufferedWriter& writer() { return writer_; }
  /// Writes untrusted text. On a terminal, control characters are escaped.
  void write_text(std::string_view text);
  void flush();
  /// Does the slow part of `commit`, so that several files can then be renamed in quick succession.
  void prepare_commit();
  void commit();

  [[nodiscard]] const File& file() const { return atomic_file_ ? atomic_file_->file() : file_; }
  [[nodiscard]] std::size_t size() const { return writer_.size(); }
  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  [[nodiscard]] bool supports_color() const;
  [[nodiscard]] TableWriter::Style get_table_style() const;

 private:
  std::string path_;
  std::optional<AtomicFile> atomic_file_;
  File file_;
  bool is_terminal_ = file().is_terminal();
  BufferedWriter writer_;
};

}  // namespace gpt2::cli
