#pragma once

#include <string_view>
#include <vector>

#include "io/file.hpp"

namespace gpt2 {

enum class FileFormat {
  text,  ///< Plain text, or any unknown extension.
  json,
  jsonl,
  csv,
  tsv,
  npy,
  html,
  parquet,      ///< Read only by the Python module.
  unsupported,  ///< A known format that is neither read nor written, such as .xlsx.
};

/// The format that a file's extension implies, in any letter case.
struct FileName {
  explicit FileName(std::string_view path);

  FileFormat format = FileFormat::text;
  bool is_gzipped = false;
  bool has_known_extension = false;  ///< Whether the extension is that of a data file, including .txt.

  [[nodiscard]] bool is_json() const { return format == FileFormat::json || format == FileFormat::jsonl; }
  [[nodiscard]] bool is_table() const { return format == FileFormat::csv || format == FileFormat::tsv; }
};

/// Returns `path` if it is a directory, and otherwise the directory of that weights file.
Path get_model_directory(const Path& path);
std::vector<Path> list_model_files(const Path& path);

}  // namespace gpt2
