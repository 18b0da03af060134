#include "output/common.hpp"

namespace gpt2 {
namespace {

Table build_sublayer_table(const SublayerResult& result, std::size_t column_count) {
  Table table{{"row"}};
  for (std::size_t column = 0; column < column_count; ++column) table.columns.push_back(std::to_string(column));
  for (std::size_t row = 0; row < result.positions.size(); ++row) {
    auto& cells = table.rows.emplace_back(std::vector<Cell>{result.positions[row]});
    for (const float value : result.values.row(row).first(column_count)) cells.emplace_back(value);
  }
  return table;
}

}  // namespace

Report Reporter::report_sublayer(const SublayerResult& result) const {
  const std::size_t column_count = result.values.shape()[1];
  const auto serialize_result = [*this, result] {
    Value fields = serialize_header();
    fields.add("part", result.component.name()).add("positions", result.positions);
    return std::move(fields.add("shape", result.values.shape()).add("values", result.values));
  };
  return {serialize_result, std::bind_front(build_sublayer_table, result, column_count), [=](const TextStyle& style) {
            return format_aligned(build_sublayer_table(result, std::min<std::size_t>(4, column_count)), style);
          }};
}

}  // namespace gpt2
