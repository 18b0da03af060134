#include <cmath>

#include "output/common.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

/// An example's text before its token, the token, and the text after it.
std::array<std::string, 3> decode_example(const Tokenizer& tokenizer, const Example& example) {
  const std::span<const Token> ids = example.ids();
  return {tokenizer.decode(ids.first(example.index())), tokenizer.decode(ids.subspan(example.index(), 1)),
          tokenizer.decode(ids.subspan(example.index() + 1))};
}

std::string format_example(const Tokenizer& tokenizer, const Example& example) {
  const auto [before, token, after] = decode_example(tokenizer, example);
  return fmt::format("{}[{}]{}", before, token, after);
}

Value serialize_record(const Tokenizer& tokenizer, const NeuronRecord& record, const AtlasHeader& atlas) {
  const auto serialize_example = [&](const Example& entry) {
    const auto [before, token, after] = decode_example(tokenizer, entry);
    Value fields = make_object({{"activation", entry.value},
                                {"line", entry.line},
                                {"position", entry.position},
                                {"id", entry.token},
                                {"before", before},
                                {"token", token},
                                {"after", after},
                                {"index", entry.index()}});
    std::vector activations(entry.activations().begin(), entry.activations().end());
    activations[entry.index()] = entry.value;
    return fields.add_all(serialize_tokens(tokenizer, entry.ids())).add("activations", activations);
  };
  Value fields;
  for (std::size_t i = 0; const float value : get_statistics(record, atlas)) fields.add(kStatisticNames[i++], value);
  fields.add("examples", serialize_list(record.examples, serialize_example))
      .add("middle_examples", serialize_list(record.get_lower_examples(), serialize_example));
  std::vector<std::size_t> counts = record.histogram;
  counts.resize(kHistogramEdges.size() + 1);
  const Value histogram =
      make_object({{"edges", std::vector(kHistogramEdges.begin(), kHistogramEdges.end())}, {"counts", counts}});
  return std::move(fields.add("histogram", record.histogram.empty() ? Value() : histogram));
}

/// The atlas's provenance, with keys that do not collide with the result's.
Value serialize_atlas_provenance(const AtlasHeader& atlas) {
  Value fields = make_object({{"atlas_tokens", atlas.token_count},
                              {"atlas_precision", to_string(atlas.provenance.precision)},
                              {"atlas_bos", atlas.provenance.text.bos == BosPolicy::always}});
  if (!atlas.provenance.edits.empty()) fields.add("atlas_edits", serialize_edits(atlas.provenance.edits));
  return fields;
}

std::string describe_edits(const AtlasHeader& atlas) {
  std::string text;
  for (const EditRecord& edit : atlas.provenance.edits)
    text += fmt::format("{}{} {}{}", text.empty() ? "the atlas was made with edits: " : ", ", edit.edit, edit.target,
                        edit.at ? " at " + *edit.at : "");
  return escape_control_characters(text);
}

Table build_profile_table(const Tokenizer& tokenizer, const NeuronProfile& profile) {
  Table table{{"promotes", "gain", "suppresses", "loss", "overlaps", "cosine"}};
  const auto make_cell = [&](const NeuronProfile::Entry& entry) {
    return make_token_cell(tokenizer.get_token_bytes(static_cast<Token>(entry.index)));
  };
  for (std::size_t i = 0; i < profile.promoted.size(); ++i) {
    auto& row =
        table.rows.emplace_back(std::vector<Cell>{make_cell(profile.promoted[i]), profile.promoted[i].value,
                                                  make_cell(profile.suppressed[i]), profile.suppressed[i].value});
    if (i < profile.overlaps.size())
      row.insert(row.end(),
                 {make_neuron_cell(profile.neuron.layer, profile.overlaps[i].index), profile.overlaps[i].value});
    row.resize(6, "");
  }
  return table;
}

std::string format_profile(const Tokenizer& tokenizer, const NeuronProfile& profile, const TextStyle& style) {
  std::string text = format_aligned(build_profile_table(tokenizer, profile), style);
  if (!profile.atlas) return text;
  const NeuronRecord& record = profile.record;
  text += format_paragraph(
      fmt::format("\nFires on {} of {} tokens. Mean {:.3f}, standard deviation {:.3f}, maximum {:.3f}.\n",
                  format_thousands(record.active_count), format_thousands(profile.atlas->token_count), record.mean,
                  std::sqrt(record.variance), record.max),
      style);
  if (!profile.atlas->provenance.edits.empty())
    text += format_paragraph("Note: " + describe_edits(*profile.atlas) + '\n', style);
  for (const auto& [title, examples] :
       {std::pair("example", record.examples), {"weaker example", record.get_lower_examples()}}) {
    Table table{{"activation", "line", "position", title}};
    for (const Example& example : examples)
      table.rows.push_back({example.value, example.line, example.position, format_example(tokenizer, example)});
    if (!examples.empty()) text += '\n' + format_aligned(table, style);
  }
  return text;
}

Value serialize_profile(const Reporter& reporter, const NeuronProfile& profile) {
  const auto serialize_overlap = [](const auto& entry) {
    return make_object({{"neuron", entry.index}, {"cosine", entry.value}});
  };
  Value fields = reporter.serialize_header();
  fields.add("layer", profile.neuron.layer).add("neuron", profile.neuron.index);
  fields.add_all(serialize_logit_weights(reporter.tokenizer(), profile));
  fields.add("overlaps", serialize_list(profile.overlaps, serialize_overlap));
  if (!profile.atlas) return fields;
  fields.add_all(serialize_record(reporter.tokenizer(), profile.record, *profile.atlas));
  return std::move(fields.add_all(serialize_atlas_provenance(*profile.atlas)));
}

Value serialize_neuron(const Component& neuron) {
  return make_object({{"name", neuron.name()}, {"layer", neuron.layer}, {"index", neuron.index}});
}

Value serialize_matches(const Reporter& reporter, const ActivatingNeurons& matches) {
  Value::List neurons;
  for (std::size_t i = 0; i < matches.neurons.size(); ++i) {
    neurons.emplace_back(serialize_neuron(matches.neurons[i])).add("activation", matches.records[i].examples[0].value);
    neurons.back().add_all(serialize_record(reporter.tokenizer(), matches.records[i], matches.atlas));
  }
  Value fields = reporter.serialize_header();
  fields.add("token", reporter.tokenizer().get_token_bytes(matches.token)).add("id", matches.token);
  return std::move(fields.add("neurons", std::move(neurons)).add_all(serialize_atlas_provenance(matches.atlas)));
}

Table build_match_table(const Tokenizer& tokenizer, const ActivatingNeurons& matches) {
  Table table{{"neuron", "activation", "examples", "strongest", "layer", "index"}};
  for (std::size_t i = 0; const Component& neuron : matches.neurons) {
    const std::vector<Example>& examples = matches.records[i++].examples;
    table.rows.push_back({make_neuron_cell(neuron.layer, neuron.index), examples[0].value, examples.size(),
                          format_example(tokenizer, examples[0]), neuron.layer, neuron.index});
  }
  return table;
}

Value serialize_ranking(const Reporter& reporter, const RankedNeurons& ranking) {
  const auto serialize_entry = [](const RankedNeurons::Entry& entry) {
    return serialize_neuron(entry.neuron).add("value", entry.value).add("norm", entry.norm);
  };
  Value fields = reporter.serialize_header();
  if (ranking.token) fields.add("token", reporter.tokenizer().get_token_bytes(*ranking.token)).add("id", ranking.token);
  return std::move(fields.add("neurons", serialize_list(ranking.neurons, serialize_entry)));
}

Table build_ranking_table(const RankedNeurons& ranking, bool is_human_readable) {
  Table table{{"neuron", "layer", "index", "value", "norm"}};
  const bool uses_exponent = is_human_readable && !ranking.token;  // Three decimals would show each variance as 0.
  for (const auto& [neuron, value, norm] : ranking.neurons) {
    const Cell value_cell = uses_exponent ? Cell(Cell::Kind::formatted, fmt::format("{:.2e}", value)) : Cell(value);
    table.rows.push_back({make_neuron_cell(neuron.layer, neuron.index), neuron.layer, neuron.index, value_cell, norm});
  }
  return table;
}

}  // namespace

Value serialize_logit_weights(const Tokenizer& tokenizer, const NeuronProfile& profile) {
  const auto serialize_entry = [&](const NeuronProfile::Entry& entry) {
    return make_object({{"token", tokenizer.get_token_bytes(static_cast<Token>(entry.index))},
                        {"id", entry.index},
                        {"value", entry.value}});
  };
  return make_object({{"promotes", serialize_list(profile.promoted, serialize_entry)},
                      {"suppresses", serialize_list(profile.suppressed, serialize_entry)}});
}

Report Reporter::report_neuron(const NeuronProfile& profile) const {
  return attach_html("neuron", {std::bind_front(serialize_profile, *this, profile),
                                std::bind_front(build_profile_table, tokenizer(), profile),
                                std::bind_front(format_profile, tokenizer(), profile)});
}

Report Reporter::report_neurons(const ActivatingNeurons& matches) const {
  Report report{std::bind_front(serialize_matches, *this, matches),
                std::bind_front(build_match_table, tokenizer(), matches)};
  if (!matches.atlas.provenance.edits.empty()) report.warnings.push_back(describe_edits(matches.atlas));
  if (matches.neurons.empty()) {
    report.warnings.push_back(
        fmt::format("'{}' is among no neuron's examples; scan a corpus that has it, or keep more examples",
                    escape_control_characters(tokenizer().get_token_bytes(matches.token))));
  }
  return attach_html("find", std::move(report));
}

Report Reporter::report_neurons(const RankedNeurons& ranking) const {
  const auto format_text = [ranking](const TextStyle& style) {
    return format_aligned(build_ranking_table(ranking, true), style);
  };
  return attach_html("find", {std::bind_front(serialize_ranking, *this, ranking),
                              std::bind_front(build_ranking_table, ranking, false), format_text});
}

}  // namespace gpt2
