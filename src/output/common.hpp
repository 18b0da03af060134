#pragma once

// Serialization helpers that several reports share.

#include <fmt/format.h>

#include <cmath>

#include "output/document_table.hpp"
#include "output/text_layout.hpp"

namespace gpt2 {

/// Shares ownership of a result among a report's formats. It converts to `const Result&`, for std::bind_front.
template <class Result>
class SharedResult : public std::shared_ptr<const Result> {
 public:
  explicit SharedResult(Result result) : std::shared_ptr<const Result>(std::make_shared<Result>(std::move(result))) {}
  operator const Result&() const { return **this; }
};

/// A JSON array of `transform(item)` for each item.
template <class Range, class Transform>
Value serialize_list(const Range& items, const Transform& transform) {
  Value::List list;
  for (const auto& item : items) list.emplace_back(transform(item));
  return list;
}

inline Value make_object(Value::Members members) { return members; }

/// An object with a member for each cell, named by its column.
Value serialize_row(std::span<const std::string> columns, std::span<const Cell> cells);
/// Returns the members `seed` and `sampling`.
Value serialize_generate_options(const GenerateOptions& options);
/// Returns the members `window`, `stride`, `site`, `layers`, `neurons` and `axes`.
Value serialize_layout(const DumpLayout& layout);

/// All members of a dump except its values and indices.
Value serialize_dump_header(const Reporter& reporter, const Activations& dump);
/// Returns the member `line`, and `meta` if the document was a record.
Value serialize_location(std::size_t line, const std::optional<Fields>& meta);
/// Returns the provenance members, `line` and `meta`.
Value serialize_result_header(const Reporter& reporter, const Document& document);
/// The provenance, and the first pair's prompts and targets: under "example" if there are several pairs.
Value serialize_result_header(const Reporter& reporter, const std::vector<TokenizedPair>& pairs);
/// Returns the members `tokens` and `ids`.
Value serialize_tokens(const Tokenizer& tokenizer, std::span<const Token> ids);
/// Returns the members `tokens`, `ids`, and `logprobs` or else `probabilities`.
Value serialize_top_tokens(const Tokenizer& tokenizer, std::span<const TokenLogprob> top_tokens, bool as_logprobs);
/// Returns the members `tokens` and `ids` of the selected positions, and `positions` or `words`.
Value serialize_selected_tokens(const Tokenizer& tokenizer, const Activations& activations);
/// [tokens, 2]: each token's start and end, in characters.
Value serialize_offsets(const EncodedDocument& encoded);

/// `frequency` is the fraction of the atlas's tokens on which the neuron was above 0.
inline constexpr std::array kStatisticNames = {"frequency", "mean", "variance", "max"};
inline std::array<float, kStatisticNames.size()> get_statistics(const NeuronRecord& record, const AtlasHeader& atlas) {
  return {static_cast<float>(record.active_count) / static_cast<float>(std::max<std::size_t>(1, atlas.token_count)),
          static_cast<float>(record.mean), static_cast<float>(record.variance), record.max};
}
/// Returns the members `promotes` and `suppresses`.
Value serialize_logit_weights(const Tokenizer& tokenizer, const NeuronProfile& profile);

/// Scales by 1000 and rounds, for the compact data of an HTML report.
inline long to_thousandths(float value) { return std::lround(1000 * double{value}); }

/// Returns a context shift warning, or no warning if `shift_count` is 0.
std::vector<std::string> list_context_shift_warnings(std::size_t shift_count);

inline Cell make_token_cell(std::string_view text) { return {Cell::Kind::token, std::string(text)}; }
inline Cell make_neuron_cell(std::size_t layer, std::size_t index) {
  return {Cell::Kind::neuron, fmt::format("{}{}.{}", kNeuronPrefix, layer, index)};
}
/// An HTML report that renders `data` with the script html/assets/<view>.js.
std::string render_html(std::string_view view, const Value& data);
/// Sets `report.html` to render the report's own fields.
Report attach_html(std::string_view view, Report report);

}  // namespace gpt2
