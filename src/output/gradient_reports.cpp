#include <numeric>

#include "output/common.hpp"

namespace gpt2 {
namespace {

Value serialize_gradients(const Reporter& reporter, const Gradients& result, Site site, Metric metric) {
  const Document& document = result.pair.clean.document;
  Value fields = serialize_result_header(reporter, {result.pair});
  fields.add_all(serialize_location(document.line, document.meta));
  fields.add("metric", to_string(metric)).add("value", result.value).add("site", to_string(site));
  return std::move(
      fields.add("layers", result.layers).add("shape", result.values.shape()).add("values", result.values));
}

/// The norm of the gradient for each token and layer.
Table build_gradient_table(const Tokenizer& tokenizer, const Gradients& result) {
  Table table{{"line", "position", "token", "layer", "norm"}};
  const Tokens& ids = result.pair.clean.ids;
  const std::size_t size = result.values.row(0).size() / result.layers.size();
  for (std::size_t position = 0; position < ids.size(); ++position) {
    for (std::size_t i = 0; i < result.layers.size(); ++i) {
      const auto row = result.values.row(position).subspan(i * size, size);
      table.rows.push_back({result.pair.clean.document.line, position,
                            make_token_cell(tokenizer.get_token_bytes(ids[position])), result.layers[i],
                            std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0F))});
    }
  }
  return table;
}

}  // namespace

Report Reporter::report_gradients(Gradients result, const GradientOptions& options) const {
  const SharedResult shared(std::move(result));
  return {.fields = std::bind_front(serialize_gradients, *this, shared, options.site, options.metric),
          .table = std::bind_front(build_gradient_table, tokenizer(), shared),
          .warnings = shared->warnings};
}

}  // namespace gpt2
