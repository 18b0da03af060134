#include "output/common.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

Table build_contrast_table(const Contrast& result) {
  Table table{{"layer", "index", "mean_a", "mean_b", "difference", "standard_error", "separation"}};
  for (const Contrast::ColumnDifference& entry : result.top_columns)
    table.rows.push_back({entry.layer, entry.index, entry.means[0], entry.means[1], entry.difference,
                          entry.standard_error, entry.separation});
  return table;
}

Value serialize_contrast(const Reporter& reporter, const Contrast& result, const std::array<std::string, 2>& names) {
  const Table table = build_contrast_table(result);
  Value::List top;
  for (std::size_t i = 0; i < table.rows.size(); ++i) {
    top.emplace_back().add("name", fmt::format("{}.{}", result.top_columns[i].layer, result.top_columns[i].index));
    top.back().add_all(serialize_row(table.columns, table.rows[i]));
  }
  Value fields = reporter.serialize_header();
  fields.add("a", names[0])
      .add("b", names[1])
      .add("texts_a", result.document_counts[0])
      .add("texts_b", result.document_counts[1]);
  fields.add("site", to_string(result.site)).add("pool", to_string(result.pool)).add("layers", result.layers);
  fields.add("top", top).add("chance_separation", result.significance_threshold).add("difference", result.difference);
  return fields;
}

}  // namespace

Report Reporter::report_contrast(const Contrast& result, const std::array<std::string, 2>& names) const {
  const std::string significance_note =
      std::isnan(result.significance_threshold)
          ? "A significance test requires at least two documents in each set."
          : fmt::format("A separation beyond {:.2f} is significant (permutation test, family-wise p < 0.05).",
                        result.significance_threshold);
  const auto format_text = [=](const TextStyle& style) {
    const std::string summary =
        fmt::format("a is {} ({} texts) and b is {} ({}). Separation is the difference in standard deviations.\n{}\n\n",
                    escape_control_characters(names[0]), result.document_counts[0], escape_control_characters(names[1]),
                    result.document_counts[1], significance_note);
    return format_paragraph(summary, style) + format_aligned(build_contrast_table(result), style);
  };
  return attach_html("contrast", {.fields = std::bind_front(serialize_contrast, *this, result, names),
                                  .table = std::bind_front(build_contrast_table, result),
                                  .text = format_text,
                                  .notes = {significance_note}});
}

}  // namespace gpt2
