#include <bit>
#include <future>
#include <map>

#include "interpret/neurons/atlas_file.hpp"
#include "io/atomic_file.hpp"
#include "io/json_writer.hpp"

namespace gpt2 {
namespace {

void encode_base64_floats(std::span<const float> values, std::string& text) {
  const std::size_t start = text.size();
  text.resize(start + 4 * values.size());
  for (char* out = &text[start]; const float value : values) {
    const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) + 0x80;  // Rounds to the nearest.
    for (const int shift : {26, 20, 14, 8}) *out++ = kBase64Digits[bits >> shift & 63];
  }
}

void write_examples(JsonWriter& json, std::string_view key, const std::vector<Example>& examples) {
  json.key(key).begin_array();
  for (const Example& e : examples)
    json.begin_array().value(e.token).value(e.value).value(e.line).value(e.position).value(e.passage_start).end_array();
  json.end_array();
}

std::string serialize_layer(const Atlas& atlas, const ScanProgress* progress, std::size_t layer) {
  std::string text;
  std::string packed;
  for (std::size_t index = 0, i = layer * atlas.header.neuron_count; index < atlas.header.neuron_count; ++index, ++i) {
    const NeuronRecord& neuron = atlas.neurons[i];
    JsonWriter json(text);
    json.begin_object().member("layer", layer).member("neuron", index).member("fired", neuron.active_count);
    json.member("mean", static_cast<float>(neuron.mean)).member("variance", static_cast<float>(neuron.variance));
    write_examples(json.member("max", neuron.max), "examples", neuron.examples);
    if (!neuron.histogram.empty()) {
      write_examples(json.member("histogram", neuron.histogram), "samples", neuron.random_examples);
      packed = '"';
      for (const auto* examples : {&neuron.examples, &neuron.random_examples}) {
        for (const Example& example : *examples) encode_base64_floats(example.context_activations, packed);
      }
      json.key("around").raw(packed += '"');
    }
    if (progress != nullptr) json.member("sum", progress->sums[i]).member("squares", progress->squares[i]);
    json.end_object();
    text += '\n';
  }
  return text;
}

}  // namespace

void write_atlas(const Atlas& atlas, const ScanProgress* progress, const WriteCallback& write) {
  const AtlasHeader& header = atlas.header;
  std::map<std::pair<std::size_t, std::size_t>, const Passage*> passages;
  for (const NeuronRecord& neuron : atlas.neurons) {
    for (const auto* examples : {&neuron.examples, &neuron.random_examples}) {
      for (const Example& example : *examples)
        passages.try_emplace({example.line, example.passage_start}, example.passage.get());
    }
  }

  Value fields = header.provenance.serialize();
  fields.add("window", header.windows.window).add("stride", header.windows.stride).add("keep_first", header.keep_first);
  fields.add("kind", "atlas")
      .add("layers", header.layer_count)
      .add("neurons", header.neuron_count)
      .add("examples", header.max_examples);
  fields.add("tokens", header.token_count).add("passages", passages.size()).add("shards", header.shards);
  if (!header.shards.empty()) fields.add("corpus", header.corpus_checksum);
  if (progress != nullptr) fields.add("documents", progress->document_count).add("position", progress->position);
  std::vector<float> sparsity(header.layer_count);
  for (std::size_t layer = 0; layer < header.layer_count; ++layer) sparsity[layer] = atlas.compute_sparsity(layer);
  fields.add("histogram_edges", std::vector<float>(kHistogramEdges.begin(), kHistogramEdges.end()))
      .add("sparsity", sparsity);
  write(fields.to_json() + '\n');

  // Formatting is slower than writing, so the next two layers are formatted concurrently.
  std::vector<std::future<std::string>> layers;
  for (std::size_t layer = 0; layer < header.layer_count; ++layer) {
    while (layers.size() < std::min(layer + 2, header.layer_count))
      layers.push_back(std::async(serialize_layer, std::cref(atlas), progress, layers.size()));
    write(layers[layer].get());
  }
  for (const auto& [key, passage] : passages) {
    write(Value().add("line", key.first).add("start", key.second).add("ids", passage->ids).to_json() + '\n');
  }
}

void Atlas::write(const WriteCallback& write) const { write_atlas(*this, nullptr, write); }

void Atlas::save(const Path& path) const {
  AtomicFile file(path);
  write([&](std::string_view bytes) { file.file().write(bytes); });
  file.commit();
}

}  // namespace gpt2
