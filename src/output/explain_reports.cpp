#include <cmath>

#include "output/common.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// Adds `standard_error` if `mean` has one.
Value add_standard_error(Value fields, const MeanEstimate& mean) {
  if (mean.standard_error) fields.add("standard_error", mean.standard_error);
  return fields;
}

/// Neuron 652 of "mlp.9" is "9.652".
std::string format_neuron_name(const Explanation::LogitAttribution& mlp, const Explanation::Neuron& neuron) {
  return fmt::format("{}.{}", mlp.name.substr(4), neuron.index);
}

Value serialize_component(const Explanation::LogitAttribution& component) {
  const auto serialize_top_neuron = [&](const Explanation::Neuron& neuron) {
    Value entry = make_object({{"name", format_neuron_name(component, neuron)}, {"value", neuron.value.value}});
    return add_standard_error(entry.add("activation", neuron.activation), neuron.value);
  };
  Value fields =
      add_standard_error(make_object({{"name", component.name}, {"value", component.value.value}}), component.value);
  if (!component.neurons.empty()) fields.add("neurons", serialize_list(component.neurons, serialize_top_neuron));
  return fields;
}

Value serialize_explanation(const Reporter& reporter, const Explanation& result, bool includes_per_prompt) {
  const Tokenizer& tokenizer = reporter.tokenizer();
  const bool is_batch = result.pairs.size() > 1;
  Value fields = serialize_result_header(reporter, result.pairs);
  if (is_batch) fields.add("texts", result.pairs.size());
  fields = add_standard_error(std::move(fields.add("logit", result.logit.value)), result.logit);
  fields.add("raw_logit", result.raw_logit).add("probability", result.probability);
  const auto serialize_step = [&](const Explanation::LensStep& step) {
    Value entry = add_standard_error(make_object({{"name", step.name}, {"logit", step.logit.value}}), step.logit);
    entry.add("logprob", step.logprob).add("rank", step.rank);
    return entry.add_all(serialize_top_tokens(tokenizer, step.top_tokens, false));
  };
  fields.add("lens", serialize_list(result.lens, serialize_step))
      .add("parts", serialize_list(result.attributions, serialize_component));
  if (result.top_ids.size() > 0) {
    fields.add("top_ids", result.top_ids).add("top_probabilities", result.top_probabilities);
    Value::List rows;
    for (std::size_t step = 0; step < result.top_ids.shape()[0]; ++step)
      rows.emplace_back(tokenizer.decode_each(result.top_ids.row(step)));
    fields.add("top_tokens", std::move(rows));
  }
  if (!includes_per_prompt) return fields;
  Value::List prompts;
  for (const TokenizedPair& pair : result.pairs) {
    const auto components = result.per_prompt.row(prompts.size());
    prompts.push_back(serialize_location(pair.clean.document.line, pair.clean.document.meta));
    prompts.back().add("parts", std::vector(components.begin(), components.end()));
  }
  return std::move(fields.add("each", std::move(prompts)));
}

Table build_component_table(std::vector<Explanation::LogitAttribution> components, bool is_human_readable) {
  const bool is_batch = components[0].value.standard_error.has_value();
  constexpr std::size_t kMaxRows = 14;
  if (is_human_readable)
    std::ranges::stable_sort(components, std::greater(),
                             [](const auto& component) { return std::abs(component.value.value); });
  if (is_human_readable && components.size() > kMaxRows + 1) {
    Explanation::LogitAttribution remainder{fmt::format("{} others", components.size() - kMaxRows), {}};
    for (; components.size() > kMaxRows; components.pop_back()) remainder.value.value += components.back().value.value;
    components.push_back(remainder);
  }
  Table table{{"part", "value", "strongest neurons"}};
  if (is_batch) table.columns.insert(table.columns.begin() + 2, "standard_error");
  for (const Explanation::LogitAttribution& component : components) {
    std::string neurons;
    for (const Explanation::Neuron& neuron : component.neurons)
      neurons += fmt::format("{}{}{} {:+.2f}", neurons.empty() ? "" : "  ", is_human_readable ? "" : kNeuronPrefix,
                             format_neuron_name(component, neuron), neuron.value.value);
    auto& row = table.rows.emplace_back(std::vector<Cell>{component.name, component.value.value, neurons});
    if (is_batch) row.insert(row.begin() + 2, component.value.standard_error);
  }
  return table;
}

std::string format_explanation(const Tokenizer& tokenizer, const Explanation& result, const TextStyle& style) {
  Table lens{{"after", "logit", "probability", "rank", "likeliest"}};
  for (const Explanation::LensStep& step : result.lens) {
    std::string top_tokens;
    for (const auto [token, logprob] : step.top_tokens)
      top_tokens += fmt::format("{}{} {:.0f}%", top_tokens.empty() ? "" : "  ",
                                quote_as_json(tokenizer.get_token_bytes(token)), 100 * std::exp(logprob));
    lens.rows.push_back({step.name, step.logit.value, std::exp(step.logprob), step.rank, top_tokens});
  }
  const TokenizedPair& prompt = result.pairs[0];
  const auto describe_answers = [&](const std::vector<Tokens>& answers) {
    return answers.size() == 1
               ? fmt::format("\"{}\"", escape_control_characters(tokenizer.get_token_bytes(answers[0][0])))
               : fmt::format("{} alternatives", answers.size());
  };
  const std::string summary =
      result.pairs.size() > 1
          ? fmt::format(
                "Over {} texts the target has a mean probability of {:.1f}%, and its logit leads by {}.\n"
                "Below, each probability is a geometric mean, and each rank a median.",
                result.pairs.size(), 100 * result.probability, format_mean(result.logit))
          : fmt::format("{} has probability {:.1f}%. Its logit is {:+.3f} from {}.", describe_answers(prompt.target),
                        100 * result.probability, result.logit.value,
                        prompt.versus.empty() ? "the mean" : "that of " + describe_answers(prompt.versus));
  return fmt::format("{}\n\n{}\n{}", format_paragraph(summary, style), format_aligned(lens, style),
                     format_aligned(build_component_table(result.attributions, true), style));
}

}  // namespace

Report Reporter::report_explanation(Explanation explanation, bool includes_per_prompt) const {
  const SharedResult result(std::move(explanation));
  return attach_html("explain", {.fields = std::bind_front(serialize_explanation, *this, result, includes_per_prompt),
                                 .table = [result] { return build_component_table(result->attributions, false); },
                                 .text = std::bind_front(format_explanation, tokenizer(), result),
                                 .warnings = result->warnings});
}

}  // namespace gpt2
