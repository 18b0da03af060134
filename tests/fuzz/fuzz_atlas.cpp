#include "fuzz.hpp"
#include "gpt2/atlas.hpp"
#include "support/temp_directory.hpp"

void gpt2::fuzz(std::string_view input) {
  static const test::TempDirectory directory;  // The reader takes a path.
  test::write_bytes(directory / "atlas.jsonl", input);
  const Atlas atlas = Atlas::read(directory / "atlas.jsonl");
  require(atlas.neurons.size() == atlas.header.layer_count * atlas.header.neuron_count);
  for (const NeuronRecord& neuron : atlas.neurons) {
    for (const auto& examples : {neuron.examples, neuron.get_lower_examples()}) {
      for (const Example& example : examples) require(example.index() < example.ids().size());
    }
  }
  atlas.write([](std::string_view lines) { require(lines.empty() || lines.ends_with("}\n")); });
}
