#include "output/common.hpp"

namespace gpt2 {
namespace {

Value serialize_encoded_document(const Reporter& reporter, const EncodedDocument& encoded) {
  Value fields = serialize_result_header(reporter, encoded.document);
  fields.add_all(serialize_tokens(reporter.tokenizer(), encoded.ids)).add("offsets", serialize_offsets(encoded));
  return fields;
}

void emit_tokenization_table(const Reporter& reporter, const EncodedDocument& encoded, const TableConsumer& consumer) {
  const auto offsets = encoded.compute_character_offsets();
  const auto build_row = [&](std::size_t i) -> std::vector<Cell> {
    const Cell token = make_token_cell(reporter.tokenizer().get_token_bytes(encoded.ids[i]));
    return {encoded.document.line, i, encoded.ids[i], token, offsets[i][0], offsets[i][1]};
  };
  emit_table(reporter, encoded.document,
             {{"line", "position", "id", "token", "start", "end"}, offsets.size(), build_row}, consumer);
}

}  // namespace

Report Reporter::report_tokens(EncodedDocument encoded) const {
  const SharedResult result(std::move(encoded));
  return {std::bind_front(serialize_encoded_document, *this, result),
          std::bind_front(emit_tokenization_table, *this, result)};
}

Report Reporter::report_decoded_text(Document document, Tokens ids) const {
  document.text = tokenizer().decode(ids);
  document.ids = std::move(ids);
  const SharedResult result(std::move(document));
  return {[*this, result] {
            return serialize_result_header(*this, result).add("ids", result->ids).add("text", result->text);
          },
          [*this, result](const TableConsumer& consumer) {
            emit_row(*this, result, {"line", "text"}, {result->line, result->text}, consumer);
          },
          [result](const TextStyle& /*style*/) { return result->text; }};
}

}  // namespace gpt2
