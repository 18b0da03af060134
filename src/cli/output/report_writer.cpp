#include "cli/output/report_writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "cli/log.hpp"
#include "cli/output/resume.hpp"

namespace gpt2::cli {

void ReportWriter::log_warnings(const Report& report) {
  for (const std::string& warning : report.warnings) {
    if (logged_messages_.insert(warning).second) log_warning(warning);
  }
}

void ReportWriter::write_report(const Report& report) {
  log_warnings(report);
  if (is_json_) return output_.write(report.fields().to_json() + '\n');
  for (const std::string& note : report.notes) {
    if (logged_messages_.insert(note).second) log_info(note);
  }
  if (!report.is_interleaved && !interleaved_rows_)
    return report.table.for_each_chunk([this](const Table& chunk) { write_table(chunk); });
  Table table = report.table();
  if (!interleaved_rows_) interleaved_rows_ = Table{table.columns};
  std::ranges::move(table.rows, std::back_inserter(interleaved_rows_->rows));
  if (!report.is_interleaved) flush_buffered_rows();
}

void ReportWriter::flush_buffered_rows() {
  if (!interleaved_rows_) return;
  std::ranges::stable_sort(interleaved_rows_->rows, {},
                           [](const auto& row) { return std::get<std::int64_t>(row[0].value.data); });
  write_table(*std::exchange(interleaved_rows_, std::nullopt));
}

void ReportWriter::write_table(const Table& table) {
  if (column_limit_ && table.columns.size() > *column_limit_) {
    Table truncated = table;
    truncated.columns.resize(*column_limit_);
    for (std::vector<Cell>& row : truncated.rows) row.resize(*column_limit_, "");
    return write_table(truncated);
  }
  if (!table_writer_) start_table(table.columns);
  output_.write(table_writer_->write(table));
}

void ReportWriter::start_table(const std::vector<std::string>& columns) {
  if (is_resumed_) {
    const std::string header = TableWriter(output_.get_table_style()).write({columns});
    std::string saved_header(std::min(header.size(), output_.size()), '\0');
    File(output_.file().name(), O_RDONLY).read_at(0, saved_header);
    if (saved_header != header)
      throw ResumeError(fmt::format("the header of {} does not match the table's columns", output_.file().name()));
  }
  table_writer_.emplace(output_.get_table_style(), is_resumed_, output_.file().get_terminal_width());
  std::set<std::string_view> names;
  for (const std::string& name : columns) {
    if (!name.empty() && !names.insert(name).second)
      log_warning(fmt::format("two columns are named '{0}'; pandas and R rename the input column to '{0}.1'", name));
  }
}

}  // namespace gpt2::cli
