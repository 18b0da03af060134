#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpt2/provenance.hpp"
#include "io/file.hpp"

namespace gpt2::cli {

/// The identity and progress of a run. It is the first line of FILE.partial.state, and later an extended attribute of
/// the finished FILE. stored_formats.cpp parses it.
struct RunState {
  static constexpr int kCurrentFormat = 3;

  int format = kCurrentFormat;
  std::string options;
  Provenance provenance;
  bool is_portable = false;  ///< The portable kernels round differently from the others.
  std::string columns_checksum;
  std::string generation_config_checksum;
  std::uint64_t seed = 0;
  std::size_t finished_count = 0;  ///< The number of finished documents.
  std::size_t read_count = 0;      ///< The number of documents read, including those partly in a checkpoint.
  std::string input_checksum;      ///< The checksum of the first `read_count` documents.
  std::vector<std::size_t> output_sizes;
  std::vector<std::size_t> counters;        ///< The command's running totals.
  std::optional<std::size_t> column_limit;  ///< The column count of a table that was started in format 1.
  std::string output_identity;              ///< get_size_and_mtime of the finished outputs.

  /// Serializes the state as one newline-terminated line.
  [[nodiscard]] std::string to_json() const;
};

/// Identifies an output. The inode is left out, so that a copy with preserved attributes still matches.
std::string get_size_and_mtime(const File& file);

/// Stores `state` in an extended attribute of `output`. Does nothing if the file system cannot store it.
void write_completion_record(const File& output, const RunState& state);
std::optional<std::string> read_completion_record(const File& output);

}  // namespace gpt2::cli
