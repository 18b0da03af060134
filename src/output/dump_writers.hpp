#pragma once

#include "gpt2/report.hpp"
#include "io/buffered_writer.hpp"

namespace gpt2 {

// These write a dump incrementally, since it may exceed memory. Each sink calls `on_end` after its document.

/// Writes the JSON of Reporter::report_activations and a newline. Values are rounded unless `decimals` is negative.
std::shared_ptr<DumpSink> create_json_sink(const Reporter& reporter, Engine& engine, int decimals,
                                           BufferedWriter& output, std::function<void()> on_end);
/// Passes the report's table, or with `is_summary` the table in its text, to `on_rows` in chunks.
std::shared_ptr<DumpSink> create_table_sink(const Reporter& reporter, bool is_summary,
                                            std::function<void(const Table&)> on_rows, std::function<void()> on_end);

/// Wraps `create_sink`, and passes each of the document's Report::warnings to `on_warning`.
std::shared_ptr<DumpSink> forward_warnings(std::shared_ptr<DumpSink> sink,
                                           std::function<void(const std::string&)> on_warning);

}  // namespace gpt2
