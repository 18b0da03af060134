// Reports of patch and attribute.

#include <fmt/ranges.h>

#include <cmath>

#include "output/common.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

Value serialize_sweep(const Reporter& reporter, const Sweep& sweep) {
  const std::string metric(to_string(sweep.metric));
  Value fields = serialize_result_header(reporter, sweep.pairs);
  fields.add("clean_" + metric, sweep.clean.value)
      .add("corrupt_" + metric, sweep.corrupt.value)
      .add("over", to_string(sweep.over));
  return std::move(
      fields.add("site", to_string(sweep.site)).add("layers", sweep.layers).add("positions", sweep.positions));
}

Value serialize_gap(const Sweep& sweep) {
  return make_object({{"pairs", sweep.pairs.size()},
                      {"metric", to_string(sweep.metric)},
                      {"gap", sweep.gap.value},
                      {"gap_standard_error", sweep.gap.standard_error},
                      {"gap_warning", sweep.gap_warning}});
}

std::vector<std::string> collect_warnings(const Sweep& sweep) {
  std::vector<std::string> warnings = sweep.warnings;
  if (sweep.gap_warning) warnings.push_back(*sweep.gap_warning);
  return warnings;
}

/// The position, head or neuron in `column`.
std::int64_t get_column_index(const Sweep& sweep, std::size_t column) {
  return sweep.is_by_position() ? sweep.positions[column] : static_cast<std::int64_t>(column);
}

/// The name of the table column that holds the values of get_column_index.
const char* get_index_name(const Sweep& sweep) {
  if (sweep.is_by_position()) return "position";
  if (sweep.over == SweepAxis::heads) return "head";
  return sweep.over == SweepAxis::mlps ? "index" : "neuron";
}

/// A component's name, or for a position its token in the first pair.
std::string get_label(const Tokenizer& tokenizer, const Sweep& sweep, std::size_t layer, std::size_t column) {
  if (const auto component = sweep.get_component(layer, column)) return component->name();
  const std::int64_t position = sweep.positions[column];
  const auto get_token = [&](const TokenizedPair& pair) {
    return pair.clean.ids[(position + std::ssize(pair.clean.ids)) % pair.clean.ids.size()];
  };
  const Token token = get_token(sweep.pairs[0]);
  // Pairs of different lengths may have unrelated tokens at this position.
  if (position < 0 && std::ranges::count(sweep.pairs, token, get_token) < std::ssize(sweep.pairs)) return "(various)";
  return std::string(tokenizer.get_token_bytes(token));
}

std::string format_summary(const Sweep& sweep) {
  const bool is_batch = sweep.pairs.size() > 1;
  if (sweep.pairs[0].corrupt.empty())
    return fmt::format("The {} is {} on {} text{}.\n", to_string(sweep.metric), format_mean(sweep.clean),
                       sweep.pairs.size(), is_batch ? "s" : "");
  if (!is_batch && sweep.metric == Metric::logit)
    return fmt::format("The target leads by {:.3f} in the clean prompt and by {:.3f} in the corrupt one.\n",
                       sweep.clean.value, sweep.corrupt.value);
  return fmt::format(
      "Over {} pair{}, the {} is {:.3f} in the clean prompt and {:.3f} in the corrupt one: a gap of {}.\n",
      sweep.pairs.size(), is_batch ? "s" : "", to_string(sweep.metric), sweep.clean.value, sweep.corrupt.value,
      format_mean(sweep.gap));
}

/// All components in order, or the `top_k` with the largest absolute effects.
Table build_patch_table(const PatchResult& result, std::optional<std::size_t> top_k, bool is_human_readable) {
  std::vector<std::size_t> order = IndexList().resolve(result.effect.size());
  if (top_k) {
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return std::abs(result.effect[i]); });
    order.resize(std::min(*top_k, order.size()));
  }
  Table table{{"layer", get_index_name(result), "recovered", "effect", "standard_error"}};
  for (const std::size_t i : order) {
    table.rows.push_back({result.layers[i / result.column_count], get_column_index(result, i % result.column_count),
                          is_human_readable && result.gap_warning ? NAN : result.recovered[i], result.effect[i],
                          result.standard_error[i]});
  }
  return table;
}

/// A row for each position or head, and a column for each layer whose index in Sweep::layers is in [begin, end).
std::string format_patch_grid(const Tokenizer& tokenizer, const PatchResult& result, std::size_t begin, std::size_t end,
                              std::size_t width, bool has_color) {
  const bool is_by_head = result.over == SweepAxis::heads;
  const float max_effect = std::abs(std::ranges::max(result.effect, {}, [](float effect) { return std::abs(effect); }));
  std::string text = fmt::format("{:<16}", is_by_head ? "head \\ layer" : "token \\ layer");
  for (std::size_t row = begin; row < end; ++row) text += fmt::format("{:>{}}", result.layers[row], width);
  for (std::size_t column = 0; column < result.column_count; ++column) {
    text += fmt::format("\n{:>3} {:<12.12}", get_column_index(result, column),
                        is_by_head ? "" : escape_control_characters(get_label(tokenizer, result, 0, column)));
    for (std::size_t row = begin; row < end; ++row) {
      const float effect = result.effect.row(row)[column];
      const float recovered = result.recovered.row(row)[column];
      text += result.gap_warning ? highlight(has_color, fmt::format("{:>7.2f}", effect), effect / max_effect)
                                 : highlight(has_color, fmt::format("{:>5}", std::lround(100 * recovered)),
                                             is_by_head ? 2 * recovered : recovered);
    }
  }
  return text + '\n';
}

std::string format_patching(const Tokenizer& tokenizer, const PatchResult& result, std::optional<std::size_t> top_k,
                            const TextStyle& style) {
  const bool is_list = result.over == SweepAxis::neurons || result.over == SweepAxis::mlps;
  const bool is_raw = result.gap_warning.has_value();
  std::string receivers;
  for (const Receiver& receiver : result.receivers)
    receivers += (receivers.empty() ? " on the path to " : ", ") + receiver.name();
  std::string text = format_paragraph(
      fmt::format("{}{} by patching {}{}:\n", format_summary(result),
                  is_raw ? "The raw change caused"
                         : fmt::format("{} of that difference recovered", is_list ? "Share" : "Percent"),
                  to_string(result.site), receivers),
      style);

  constexpr std::size_t kMaxLabelWidth = 18;
  const std::size_t width = is_raw ? 7 : 5;
  const std::size_t layer_count = result.layers.size();
  const std::size_t layers_per_grid =
      style.max_width == 0 ? layer_count : (std::max(style.max_width, kMaxLabelWidth + width) - kMaxLabelWidth) / width;
  for (std::size_t begin = 0; !is_list && begin < layer_count; begin += layers_per_grid) {
    const std::size_t end = std::min(begin + layers_per_grid, layer_count);
    text += '\n' + format_patch_grid(tokenizer, result, begin, end, width, style.has_color);
  }
  if (top_k || is_list || result.pairs.size() > 1)
    text += '\n' + format_aligned(build_patch_table(result, top_k.value_or(10), true), style);
  return text;
}

Value serialize_patching(const Reporter& reporter, const PatchResult& result, std::optional<std::size_t> top_k) {
  Value fields = serialize_sweep(reporter, result);
  fields.add("recovered", result.recovered).add("effect", result.effect).add("standard_error", result.standard_error);
  fields.add_all(serialize_gap(result));
  if (!result.receivers.empty()) fields.add("to", serialize_list(result.receivers, std::mem_fn(&Receiver::name)));
  if (top_k) {
    const Table table = build_patch_table(result, top_k, false);
    fields.add("top", serialize_list(table.rows, [&](const auto& row) { return serialize_row(table.columns, row); }));
  }
  if (result.per_pair.size() == 0) return fields;
  const std::string metric(to_string(result.metric));
  Value::List pairs;
  for (std::size_t i = 0; i < result.pairs.size(); ++i) {
    const auto effects = result.per_pair.row(i);
    const Document& document = result.pairs[i].clean.document;
    Value& pair = pairs.emplace_back(serialize_location(document.line, document.meta));
    pair.add("clean_" + metric, result.clean_metrics[i]).add("corrupt_" + metric, result.corrupt_metrics[i]);
    pair.add("effect", Array<float>::from_vector({effects.begin(), effects.end()}, result.effect.shape()));
  }
  return std::move(fields.add("each", std::move(pairs)));
}

/// The names of the top components. Empty for a sweep over positions.
std::vector<std::string> list_component_names(const AttributionResult& result) {
  std::vector<std::string> names;
  for (const AttributionResult::ComponentEffect& entry : result.top_components) {
    if (const auto component = result.get_component(entry.layer, entry.index)) names.push_back(component->name());
  }
  return names;
}

Value serialize_attribution(const Reporter& reporter, const AttributionResult& result) {
  const auto serialize_estimate = [&](const AttributionResult::ComponentEffect& entry) {
    return make_object({{"name", get_label(reporter.tokenizer(), result, entry.layer, entry.index)},
                        {"layer", entry.layer},
                        {"index", get_column_index(result, entry.index)},
                        {"estimate", entry.estimate.value},
                        {"estimate_standard_error", entry.estimate.standard_error}});
  };
  const auto serialize_effect = [&](const MeanEstimate& mean) {
    return make_object({{"effect", mean.value},
                        {"standard_error", mean.standard_error},
                        {"recovered", result.get_recovered_fraction(mean.value)}});
  };
  std::vector<float> cumulative_recovered;  // Element i is for components 0 to i, patched together.
  std::vector<float> effects;
  std::vector<float> standard_errors;
  Value::List top;
  for (const AttributionResult::ComponentEffect& entry : result.top_components) {
    top.push_back(serialize_estimate(entry).add_all(serialize_effect(entry.effect)));
    cumulative_recovered.push_back(result.get_recovered_fraction(entry.cumulative_effect.value));
    effects.push_back(entry.cumulative_effect.value);
    standard_errors.push_back(entry.cumulative_effect.standard_error.value_or(NAN));
  }
  Value fields = serialize_sweep(reporter, result);
  fields.add_all(serialize_gap(result)).add("method", to_string(result.method)).add("estimates", result.estimates);
  fields.add("top", top).add("names", list_component_names(result)).add("together", cumulative_recovered);
  fields.add("together_effect", effects).add("together_standard_error", standard_errors);
  Value control = serialize_effect(result.control_effect);
  control.add("seed", result.seed).add("units", serialize_list(result.control, serialize_estimate));
  return std::move(fields.add("control", result.control.empty() ? Value() : control));
}

Table build_attribution_table(const Tokenizer& tokenizer, const AttributionResult& result, bool is_human_readable) {
  const auto get_recovered = [&](const MeanEstimate& mean) {
    return is_human_readable && result.gap_warning ? NAN : result.get_recovered_fraction(mean.value);
  };
  Table table{
      {"name", "layer", "index", "estimate", "effect", "standard_error", "recovered", "together_effect", "together"}};
  for (const AttributionResult::ComponentEffect& entry : result.top_components) {
    const std::string label = get_label(tokenizer, result, entry.layer, entry.index);
    Cell name = result.is_by_position() ? make_token_cell(label) : Cell(label);
    if (result.over == SweepAxis::neurons) name = make_neuron_cell(entry.layer, entry.index);
    table.rows.push_back({name, entry.layer, get_column_index(result, entry.index), entry.estimate.value,
                          entry.effect.value, entry.effect.standard_error, get_recovered(entry.effect),
                          entry.cumulative_effect.value, get_recovered(entry.cumulative_effect)});
  }
  return table;
}

std::string describe_control(const AttributionResult& result) {
  return fmt::format("The control, {} random units together, has an effect of {}.", result.control.size(),
                     format_mean(result.control_effect));
}

std::string format_attribution(const Tokenizer& tokenizer, const AttributionResult& result, const TextStyle& style) {
  const std::string summary =
      fmt::format("{}Estimates are by {}, and the largest are patched and ranked by their measured effect.\n\n",
                  format_summary(result), to_string(result.method));
  std::string text =
      format_paragraph(summary, style) + format_aligned(build_attribution_table(tokenizer, result, true), style);
  if (!result.control.empty()) text += format_paragraph('\n' + describe_control(result) + '\n', style);
  const std::vector<std::string> names = list_component_names(result);  // Not wrapped, so that it can be copied.
  return names.empty() ? text : fmt::format("{}As a list for edits: {}\n", text, fmt::join(names, ","));
}

}  // namespace

Report Reporter::report_patching(PatchResult patching, std::optional<std::size_t> top_k) const {
  const SharedResult result(std::move(patching));
  return attach_html("patch", {.fields = std::bind_front(serialize_patching, *this, result, top_k),
                               .table = std::bind_front(build_patch_table, result, top_k, false),
                               .text = std::bind_front(format_patching, tokenizer(), result, top_k),
                               .warnings = collect_warnings(*result)});
}

Report Reporter::report_attribution(AttributionResult attribution) const {
  const SharedResult result(std::move(attribution));
  Report report{.fields = std::bind_front(serialize_attribution, *this, result),
                .table = std::bind_front(build_attribution_table, tokenizer(), result, false),
                .text = std::bind_front(format_attribution, tokenizer(), result),
                .warnings = collect_warnings(*result)};
  if (!result->control.empty()) report.notes.push_back(describe_control(result));
  return attach_html("attribute", std::move(report));
}

}  // namespace gpt2
