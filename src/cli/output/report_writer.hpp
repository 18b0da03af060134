#pragma once

#include <set>

#include "cli/output/output.hpp"
#include "gpt2/report.hpp"

namespace gpt2::cli {

/// Writes the reports of a run to one output, as JSON Lines or as the rows of a single table.
class ReportWriter {
 public:
  /// If `output` is not empty, it holds a resumed run's rows. Columns beyond `column_limit` are dropped.
  ReportWriter(Output& output, bool is_json, std::optional<std::size_t> column_limit)
      : output_(output), is_json_(is_json), is_resumed_(output.size() > 0), column_limit_(column_limit) {}

  void write_report(const Report& report);
  void write_table(const Table& table);
  /// Logs each distinct warning once per run.
  void log_warnings(const Report& report);
  /// The rows of interleaved groups are buffered until they can be written in input order.
  void flush_buffered_rows();

 private:
  void start_table(const std::vector<std::string>& columns);

  Output& output_;
  bool is_json_;
  bool is_resumed_;
  std::optional<std::size_t> column_limit_;
  std::optional<TableWriter> table_writer_;
  std::optional<Table> interleaved_rows_;
  std::set<std::string> logged_messages_;
};

}  // namespace gpt2::cli
