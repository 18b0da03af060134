#include "cli/output/output.hpp"

#include <unistd.h>

#include "cli/log.hpp"
#include "io/file_format.hpp"
#include "util/utf8.hpp"

namespace gpt2::cli {

Output::Output(const std::string& path)
    : path_(path == "-" ? "" : path),
      atomic_file_(path_.empty() ? std::nullopt : std::optional<AtomicFile>(std::in_place, path)),
      file_(path_.empty() ? File::duplicate(STDOUT_FILENO, "stdout") : File()),
      writer_(file()) {}

Output::Output(const std::string& path, File partial, std::size_t size)
    : path_(path), file_(std::move(partial)), writer_(file_, size) {
  file_.truncate(size);
}

TableWriter::Style Output::get_table_style() const {
  if (is_terminal_) return TableWriter::Style::aligned;
  return FileName(path_).format == FileFormat::csv ? TableWriter::Style::csv : TableWriter::Style::tsv;
}

bool Output::supports_color() const { return is_terminal_ && is_color_allowed(); }

void Output::write(std::string_view bytes) {
  if (is_terminal_) ProgressBar::clear();
  writer_.write(bytes);
}

void Output::write_text(std::string_view text) { write(is_terminal_ ? escape_control_characters(text, true) : text); }

void Output::flush() {
  if (is_terminal_ && writer_.has_buffered_bytes()) ProgressBar::clear();
  writer_.flush();
}

void Output::prepare_commit() {
  flush();
  if (std::error_code ignored; std::filesystem::is_regular_file(path_, ignored)) file().sync();
}

void Output::commit() {
  flush();
  if (atomic_file_) {
    atomic_file_->commit();
  } else if (!path_.empty()) {
    replace_file(file_, file_.name(), resolve_symlinks(path_));
  }
}

}  // namespace gpt2::cli
