#include "gpt2/neuron.hpp"

#include "interpret/logit_directions.hpp"
#include "interpret/neurons/atlas_file.hpp"
#include "interpret/neurons/output_weights.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

/// The `top_k` entries of `values` with the largest `get_key(index)`.
template <class GetKey>
std::vector<NeuronProfile::Entry> select_top_entries(std::span<const float> values, std::size_t top_k,
                                                     const GetKey& get_key) {
  std::vector<float> keys(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) keys[i] = get_key(i);
  std::vector<NeuronProfile::Entry> entries;
  for (const std::size_t i : find_top_k_indices(keys, top_k)) entries.push_back({i, values[i]});
  return entries;
}

/// Returns the neurons' input directions as the unit-length columns of [hidden_size, neurons], with the LayerNorm
/// folded in: multiplied by its gain, and centered.
Matrix compute_input_directions(const Block& block) {
  Matrix directions(block.config.hidden_size, block.config.intermediate_size);
  std::vector<double> sums(block.config.intermediate_size);
  std::vector<double> squares(sums.size());
  for (std::size_t k = 0; k < block.config.hidden_size; ++k) {
    block.up_proj.weight().read_row(k, directions[k]);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const double weight = directions[k][i] *= block.mlp_norm.gain()[k];
      sums[i] += weight;
      squares[i] += weight * weight;
    }
  }
  std::vector<double> means(sums.size());
  std::vector<double> inverse_lengths(sums.size());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    means[i] = sums[i] / static_cast<double>(block.config.hidden_size);
    const double length = std::sqrt(std::max(0.0, squares[i] - means[i] * sums[i]));
    inverse_lengths[i] = length == 0 ? 0 : 1 / length;
  }
  for (std::size_t k = 0; k < block.config.hidden_size; ++k) {
    for (std::size_t i = 0; i < sums.size(); ++i)
      directions[k][i] = static_cast<float>((directions[k][i] - means[i]) * inverse_lengths[i]);
  }
  return directions;
}

}  // namespace

std::vector<NeuronProfile> profile_neurons(Engine& engine, std::size_t layer, std::span<const std::size_t> neurons,
                                           std::size_t top_k) {
  for (const std::size_t neuron : neurons) get_column_range({Component::Kind::neuron, layer, neuron}, engine.config());
  const Block& block = engine.context().transformer().blocks.at(layer);
  const EngineContext& context = engine.context();
  const Matrix directions = compute_input_directions(block);
  std::vector<NeuronProfile> profiles(neurons.size());
  for (std::size_t first = 0; first < neurons.size(); first += kMaxLogitRows) {
    const auto chunk = neurons.subspan(first, std::min(kMaxLogitRows, neurons.size() - first));
    const Matrix chunk_directions(chunk.size(), block.config.hidden_size);
    const Matrix cosines(chunk.size(), block.config.intermediate_size);
    for (std::size_t k = 0; k < block.config.hidden_size; ++k) {
      for (std::size_t row = 0; row < chunk.size(); ++row) chunk_directions[row][k] = directions[k][chunk[row]];
    }
    context.multiply_matrices(chunk_directions.view(), directions.view(), cosines.view());
    const MatrixView weights = compute_logit_weights(engine, block, chunk);
    context.for_each_row(chunk.size(), [&](std::size_t row) {
      const std::span<float> effects = weights[row];
      subtract_mean(effects);
      engine.context().check_finite(effects);
      engine.context().check_finite(cosines[row]);
      profiles[first + row] = {
          {Component::Kind::neuron, layer, chunk[row]},
          select_top_entries(effects, top_k, [&](std::size_t i) { return effects[i]; }),
          select_top_entries(effects, top_k, [&](std::size_t i) { return -effects[i]; }),
          select_top_entries(cosines[row], std::min(top_k, block.config.intermediate_size - 1),
                             [&](std::size_t i) { return i == chunk[row] ? -1 : std::abs(cosines[row][i]); })};
    });
  }
  return profiles;
}

NeuronProfile profile_neuron(Engine& engine, const Component& neuron, std::size_t top_k, const Path& atlas) {
  if (neuron.kind != Component::Kind::neuron)
    fail<UsageError>("'{}' is not one neuron; expected LAYER.INDEX, such as 9.652", neuron.name());
  NeuronProfile profile = profile_neurons(engine, neuron.layer, {&neuron.index, 1}, top_k)[0];
  if (atlas.empty()) return profile;
  AtlasReader reader(atlas, &engine.model());
  profile.atlas = reader.header();
  profile.record = reader.read_neuron(neuron.layer, neuron.index);
  reader.attach_passages({&profile.record, 1});
  return profile;
}

ActivatingNeurons find_activating_neurons(const Model& model, const Path& atlas, Token token, std::size_t top_k) {
  AtlasReader reader(atlas, &model);
  std::vector<std::pair<Component, NeuronRecord>> found;
  reader.find_token(token, [&](std::size_t layer, std::size_t index, NeuronRecord record) {
    std::erase_if(record.examples, [&](const Example& example) { return example.token != token; });
    record.random_examples.clear();
    if (!record.examples.empty())
      found.emplace_back(Component{Component::Kind::neuron, layer, index}, std::move(record));
  });
  std::ranges::stable_sort(found, std::greater(), [](const auto& entry) { return entry.second.examples[0].value; });
  ActivatingNeurons result{token, reader.header(), {}, {}};
  for (auto& [neuron, record] : std::span(found).first(std::min(found.size(), top_k))) {
    result.neurons.push_back(neuron);
    result.records.push_back(std::move(record));
  }
  reader.attach_passages(result.records);
  return result;
}

RankedNeurons find_promoting_neurons(Engine& engine, Token token, const IndexList& layers, std::size_t top_k) {
  const Config& config = engine.config();
  check_tokens(config, {&token, 1});
  std::vector<float> direction = LogitDirections(engine).compute_direction({{token}}, {});
  std::ranges::transform(direction, engine.context().transformer().final_norm.gain(), direction.begin(),
                         std::multiplies());
  const std::vector<std::size_t> selected_layers = layers.resolve(config.layer_count);
  std::vector<RankedNeurons::Entry> entries(selected_layers.size() * config.intermediate_size);
  engine.context().for_each_row(entries.size(), [&](std::size_t i) {
    const Component neuron{Component::Kind::neuron, selected_layers[i / config.intermediate_size],
                           i % config.intermediate_size};
    std::vector<float> output_weights(config.hidden_size);
    const float norm =
        read_output_weights(engine.context().transformer().blocks[neuron.layer], neuron.index, output_weights);
    entries[i] = {neuron, static_cast<float>(dot(output_weights, direction)), norm};
    engine.context().check_finite({&norm, 1});
  });
  engine.context().check_weights_unchanged();
  return {token, select_top_neurons(std::move(entries), top_k, 1).neurons};
}

}  // namespace gpt2
