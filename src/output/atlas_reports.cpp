#include "output/common.hpp"

namespace gpt2 {
namespace {

Value serialize_atlas(const Atlas& atlas) {
  const AtlasHeader& header = atlas.header;
  Value fields = header.provenance.serialize_header();
  fields.add("window", header.windows.window).add("stride", header.windows.stride).add("keep_first", header.keep_first);
  fields.add("layers", header.layer_count).add("neurons", header.neuron_count).add("examples", header.max_examples);
  fields.add("tokens", header.token_count).add("shards", header.shards);
  fields.add("sparsity", serialize_list(IndexList().resolve(header.layer_count),
                                        [&](std::size_t i) { return atlas.compute_sparsity(i); }));
  for (std::size_t statistic = 0; statistic < kStatisticNames.size(); ++statistic) {
    const Array<float> values({header.layer_count, header.neuron_count});
    for (std::size_t i = 0; i < atlas.neurons.size(); ++i)
      values[i] = get_statistics(atlas.neurons[i], header)[statistic];
    fields.add(kStatisticNames[statistic], values);
  }
  return fields;
}

Table build_atlas_table(const Atlas& atlas) {
  Table table{{"layer", "index"}};
  std::ranges::copy(kStatisticNames, std::back_inserter(table.columns));
  for (std::size_t i = 0; i < atlas.neurons.size(); ++i) {
    table.rows.push_back({i / atlas.header.neuron_count, i % atlas.header.neuron_count});
    std::ranges::copy(get_statistics(atlas.neurons[i], atlas.header), std::back_inserter(table.rows.back()));
  }
  return table;
}

std::string format_atlas(const Atlas& atlas, const TextStyle& style) {
  std::string text = format_thousands(atlas.header.token_count) + " tokens; neurons firing, by layer:";
  for (std::size_t layer = 0; layer < atlas.header.layer_count; ++layer)
    text += fmt::format(" {:.0f}%", 100 * (1 - atlas.compute_sparsity(layer)));
  return format_paragraph(text + '\n', style);
}

/// Compact JSON, without spaces, that atlas.js parses on demand. Tokens are ids, and values are thousandths.
std::string pack_neuron(const NeuronRecord& record, const NeuronProfile& profile) {
  constexpr std::size_t kMaxExamples = 4;
  const auto pack_entry = [](const auto& entry) { return Value::List{entry.index, to_thousandths(entry.value)}; };
  const auto pack_example = [](const Example& example) {
    Value::List values;
    for (const float value : example.activations())
      values.push_back(std::isnan(value) ? Value() : to_thousandths(value));
    values[example.index()] = to_thousandths(example.value);
    return Value::List{example.line, example.index(), Tokens(example.ids().begin(), example.ids().end()), values};
  };
  const auto top_examples = std::span(record.examples).first(std::min(kMaxExamples, record.examples.size()));
  std::vector<Example> middle_examples = record.get_lower_examples();
  while (middle_examples.size() > 2) middle_examples.erase(middle_examples.begin() + 1);
  const Value packed = Value::List{record.histogram,
                                   serialize_list(top_examples, pack_example),
                                   serialize_list(middle_examples, pack_example),
                                   serialize_list(profile.promoted, pack_entry),
                                   serialize_list(profile.suppressed, pack_entry),
                                   serialize_list(profile.overlaps, pack_entry)};
  return packed.to_json();
}

std::string render_atlas_html(const Tokenizer& tokenizer, const Atlas& atlas,
                              const NeuronProfileProvider& get_profile) {
  std::vector<std::string> details(atlas.header.layer_count);
  Value::List top_tokens;
  Value::List promoted_tokens;
  const std::vector<std::size_t> neurons = IndexList().resolve(atlas.header.neuron_count);
  for (std::size_t layer = 0; layer < details.size(); ++layer) {
    for (const NeuronProfile& profile : get_profile(layer, neurons)) {
      const NeuronRecord& record = atlas.neurons[layer * neurons.size() + profile.neuron.index];
      details[layer] += pack_neuron(record, profile) + ' ';
      top_tokens.push_back(serialize_list(record.examples, [](const Example& example) { return example.token; }));
      promoted_tokens.push_back(serialize_list(profile.promoted, [](const auto& entry) { return entry.index; }));
    }
  }
  Tokens vocabulary(tokenizer.size());
  std::iota(vocabulary.begin(), vocabulary.end(), 0);
  Value data = serialize_atlas(atlas);
  data.add("edges", std::vector(kHistogramEdges.begin(), kHistogramEdges.end()));
  data.add("vocabulary", tokenizer.decode_each(vocabulary)).add("details", details);
  return render_html("atlas", data.add("peaks", std::move(top_tokens)).add("promoted", std::move(promoted_tokens)));
}

}  // namespace

Report Reporter::report_atlas(const std::shared_ptr<const Atlas>& atlas) const {
  return {[atlas] { return serialize_atlas(*atlas); }, [atlas] { return build_atlas_table(*atlas); },
          [atlas](const TextStyle& style) { return format_atlas(*atlas, style); },
          [*this, atlas](const NeuronProfileProvider& get_profile) {
            return render_atlas_html(tokenizer(), *atlas, get_profile);
          }};
}

}  // namespace gpt2
