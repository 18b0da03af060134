#pragma once

#include "gpt2/atlas.hpp"

namespace gpt2 {

/// A neuron's weights and, with an atlas, its statistics over a corpus.
struct NeuronProfile {
  struct Entry {
    std::size_t index;
    float value;
  };
  Component neuron;
  /// Token ids, and the mean-centered logit change per unit of activation, before the final norm's division.
  std::vector<Entry> promoted;
  std::vector<Entry> suppressed;
  /// Neurons of the same layer, and the cosine between their input direction and this one's.
  std::vector<Entry> overlaps;

  std::optional<AtlasHeader> atlas{};
  NeuronRecord record{};
};

NeuronProfile profile_neuron(Engine& engine, const Component& neuron, std::size_t top_k = 10,
                             const std::filesystem::path& atlas = {});
/// Profiles several neurons of one layer from their weights, without an atlas.
std::vector<NeuronProfile> profile_neurons(Engine& engine, std::size_t layer, std::span<const std::size_t> neurons,
                                           std::size_t top_k);

/// The neurons that have a token among their max-activating examples, in descending order, with only those examples.
struct ActivatingNeurons {
  Token token;
  AtlasHeader atlas;
  std::vector<Component> neurons;
  std::vector<NeuronRecord> records;
};
ActivatingNeurons find_activating_neurons(const Model& model, const std::filesystem::path& atlas, Token token,
                                          std::size_t top_k = 10);

/// Neurons ranked by a function of their output weights.
struct RankedNeurons {
  struct Entry {
    Component neuron;
    float value;
    float norm;  ///< The L2 norm of its centered output weights.
  };
  std::optional<Token> token;
  std::vector<Entry> neurons;
};

/// The neurons that promote `token` most. The value is as in NeuronProfile::promoted.
RankedNeurons find_promoting_neurons(Engine& engine, Token token, const IndexList& layers = {}, std::size_t top_k = 10);

/// Entropy neurons, which write to the LM head's null space and change confidence through the final norm. The value is
/// the variance over the vocabulary of the cosine between the output weights and each unembedding vector, in ascending
/// order. By default only the last layer is searched.
RankedNeurons find_entropy_neurons(Engine& engine, const IndexList& layers = {}, std::size_t top_k = 10);

}  // namespace gpt2
