#include "output/common.hpp"

#include "io/json_text.hpp"
#include "io/json_writer.hpp"
#include "util/fail.hpp"

namespace gpt2 {

Reporter::Reporter(Provenance provenance, std::optional<Tokenizer> tokenizer, std::optional<Corpus::Schema> schema)
    : shared_(
          std::make_shared<SharedState>(SharedState{std::move(provenance), std::move(tokenizer), std::move(schema)})) {}

Value Reporter::serialize_header(std::optional<bool> has_bos) const {
  if (!has_bos || *has_bos == (shared_->provenance.text.bos == BosPolicy::always))
    return shared_->provenance.serialize_header();
  Provenance provenance = shared_->provenance;
  provenance.text.bos = *has_bos ? BosPolicy::always : BosPolicy::never;
  return provenance.serialize_header();
}

const Tokenizer& Reporter::tokenizer() const {
  if (!shared_->tokenizer) fail<UsageError>("this report requires a Reporter with a tokenizer");
  return *shared_->tokenizer;
}

Value serialize_row(std::span<const std::string> columns, std::span<const Cell> cells) {
  Value fields;
  for (std::size_t i = 0; i < cells.size(); ++i) fields.add(columns[i], cells[i].value);
  return fields;
}

Value serialize_location(std::size_t line, const std::optional<Fields>& meta) {
  Value location = make_object({{"line", line}});
  if (!meta) return location;
  std::string text;
  JsonWriter json(text);
  json.begin_object();
  for (const Field& field : *meta) {
    json.key(field.name);
    field.is_text ? json.value(field.value) : json.raw(replace_non_finite_with_null(field.value));
  }
  json.end_object();
  location.add("meta", Value::Json{escape_non_ascii(text)});
  return location;
}

Value serialize_result_header(const Reporter& reporter, const Document& document) {
  return std::move(
      reporter.serialize_header(document.has_bos).add_all(serialize_location(document.line, document.meta)));
}

Value serialize_tokens(const Tokenizer& tokenizer, std::span<const Token> ids) {
  return std::move(Value().add("tokens", tokenizer.decode_each(ids)).add("ids", Tokens(ids.begin(), ids.end())));
}

Value serialize_top_tokens(const Tokenizer& tokenizer, std::span<const TokenLogprob> top_tokens, bool as_logprobs) {
  Tokens ids;
  std::vector<float> values;
  for (const auto [token, logprob] : top_tokens) {
    ids.push_back(token);
    values.push_back(as_logprobs ? logprob : std::exp(logprob));
  }
  return std::move(serialize_tokens(tokenizer, ids).add(as_logprobs ? "logprobs" : "probabilities", values));
}

Value serialize_offsets(const EncodedDocument& encoded) {
  std::vector<std::int64_t> offsets;
  for (const auto& pair : encoded.compute_character_offsets()) offsets.insert(offsets.end(), pair.begin(), pair.end());
  return Array<std::int64_t>::from_vector(std::move(offsets), {encoded.ids.size(), 2});
}

std::vector<std::string> list_context_shift_warnings(std::size_t shift_count) {
  if (shift_count == 0) return {};
  return {"context shift: a sequence reached the context length, and generation continued from its newer half"};
}

}  // namespace gpt2
