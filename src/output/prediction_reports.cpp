#include "output/common.hpp"

namespace gpt2 {
namespace {

Value serialize_prediction(const Reporter& reporter, const Prediction& result) {
  Value::List tokens;
  for (std::size_t index = 0; index < result.positions.size(); ++index)
    tokens.emplace_back(reporter.tokenizer().decode_each(result.ids.row(index)));
  Value fields = serialize_result_header(reporter, result.input.document);
  fields.add("window", result.windows.window).add("stride", result.windows.stride);
  fields.add("prompt", result.input.document.text).add("prompt_ids", result.input.ids);
  fields.add("positions", result.positions).add("tokens", std::move(tokens));
  return std::move(fields.add("ids", result.ids).add("logprobs", result.logprobs));
}

void emit_prediction_table(const Reporter& reporter, const Prediction& result, const TableConsumer& consumer) {
  const Document& document = result.input.document;
  const auto build_row = [&](std::size_t row) -> std::vector<Cell> {
    const std::size_t top = result.ids.size() / result.positions.size();
    const Token id = result.ids[row];
    const Cell token = make_token_cell(reporter.tokenizer().get_token_bytes(id));
    const float logprob = result.logprobs[row];
    return {document.line, result.positions[row / top], row % top + 1, id, token, std::exp(logprob), logprob};
  };
  const std::vector<std::string> columns = {"line", "position", "rank", "id", "token", "probability", "logprob"};
  emit_table(reporter, document, {columns, result.ids.size(), build_row}, consumer);
}

}  // namespace

Report Reporter::report_prediction(Prediction prediction) const {
  const SharedResult result(std::move(prediction));
  Report report{.fields = std::bind_front(serialize_prediction, *this, result),
                .table = std::bind_front(emit_prediction_table, *this, result)};
  if (result->positions.empty())
    report.warnings.emplace_back("a document had no token at the selected positions, and got no rows");
  return report;
}

}  // namespace gpt2
