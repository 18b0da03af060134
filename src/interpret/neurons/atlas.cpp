#include <algorithm>
#include <set>

#include "interpret/neurons/atlas_file.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

bool has_larger_activation(const Example& a, const Example& b) {
  return std::tie(b.value, a.line, a.position) <
         std::tie(a.value, b.line, b.position);  // Ties go to the earlier token.
}

/// An example's token and the 7 before it.
std::span<const Token> get_trailing_ngram(const Example& example) {
  const auto leading_ids = example.ids().first(example.index() + 1);
  return leading_ids.last(std::min<std::size_t>(8, leading_ids.size()));
}

}  // namespace

std::span<const Token> Example::ids() const {
  const auto rest = std::span(passage->ids).subspan(position - passage_start - index());
  return rest.first(std::min(rest.size(), index() + 1 + kTokensAfter));
}

std::span<const float> Example::activations() const {
  return std::span(context_activations).subspan(kTokensBefore - index(), ids().size());
}

void NeuronRecord::insert_top_k(Example example, std::size_t max_count) {
  const auto duplicate = std::ranges::find_if(examples, [&](const Example& other) {
    return other.token == example.token && std::ranges::equal(get_trailing_ngram(other), get_trailing_ngram(example));
  });
  if (duplicate != examples.end()) {
    if (!has_larger_activation(example, *duplicate)) return;
    examples.erase(duplicate);
  }
  examples.reserve(max_count + 1);
  const auto insertion_point = std::ranges::upper_bound(examples, example, has_larger_activation);
  examples.insert(insertion_point, std::move(example));
  if (examples.size() > max_count) examples.pop_back();
}

void NeuronRecord::insert_random_example(Example example) {
  const auto get_interval = [](const Example& sample) { return get_sample_interval(sample.value); };
  const auto insertion_point = std::ranges::lower_bound(random_examples, get_interval(example), {}, get_interval);
  if (insertion_point == random_examples.end() || get_interval(*insertion_point) != get_interval(example)) {
    random_examples.insert(insertion_point, std::move(example));
  } else if (compute_sample_key(example.line, example.position) <
             compute_sample_key(insertion_point->line, insertion_point->position)) {
    *insertion_point = std::move(example);
  }
}

std::vector<Example> NeuronRecord::get_lower_examples() const {
  std::vector<Example> lower;
  std::copy_if(random_examples.rbegin(), random_examples.rend(), std::back_inserter(lower),
               [&](const Example& sample) { return !examples.empty() && sample.value < examples.back().value; });
  std::set<std::size_t> lines;
  for (const Example& example : examples) lines.insert(example.line);
  std::vector<Example> distinct;
  for (const Example& sample : lower) {
    if (lines.insert(sample.line).second) distinct.push_back(sample);
  }
  return distinct.empty() ? lower : distinct;
}

bool AtlasHeader::is_missing_shards() const {
  return !shards.empty() && std::to_string(shards.size()) != split(shards[0], '/').back();
}

float Atlas::compute_sparsity(std::size_t layer) const {
  std::size_t active_count = 0;
  for (const NeuronRecord& neuron : std::span(neurons).subspan(layer * header.neuron_count, header.neuron_count))
    active_count += neuron.active_count;
  return static_cast<float>(1 - static_cast<double>(active_count) / static_cast<double>(std::max<std::size_t>(
                                                                        1, header.token_count * header.neuron_count)));
}

void Atlas::merge(const Atlas& other) {
  const auto get_options = [](const AtlasHeader& h) {
    return std::tie(h.windows, h.keep_first, h.layer_count, h.neuron_count, h.max_examples);
  };
  const auto difference = header.provenance.find_mismatch(other.header.provenance);
  if (difference || get_options(header) != get_options(other.header))
    fail("these atlases cannot be merged, because they were made with different {}", difference.value_or("options"));
  // Examples refer to their documents by line, so the lines must be from one input.
  if (header.shards.empty() || other.header.shards.empty() || header.corpus_checksum != other.header.corpus_checksum)
    fail("only the shards of one corpus can be merged; for several files, concatenate them and scan the result");
  for (const std::string& shard : other.header.shards) {
    if (split(shard, '/').back() != split(header.shards[0], '/').back())
      fail("the shards {} and {} may overlap; split the corpus into the same number of shards each time",
           header.shards[0], shard);
    if (std::ranges::count(header.shards, shard) > 0)
      fail("the shard {} would be counted twice; pass each atlas once", shard);
  }
  header.shards.insert(header.shards.end(), other.header.shards.begin(), other.header.shards.end());
  if (other.header.token_count == 0) return;
  const double weight = static_cast<double>(other.header.token_count) /
                        static_cast<double>(header.token_count + other.header.token_count);
  for (std::size_t i = 0; i < neurons.size(); ++i) {
    NeuronRecord& record = neurons[i];
    const NeuronRecord& added = other.neurons[i];
    const double mean_difference = added.mean - record.mean;
    record.active_count += added.active_count;
    record.variance = (1 - weight) * record.variance + weight * added.variance +
                      weight * (1 - weight) * mean_difference * mean_difference;
    record.mean += weight * mean_difference;
    record.max = header.token_count == 0 ? added.max : std::max(record.max, added.max);
    for (const Example& example : added.examples) record.insert_top_k(example, header.max_examples);
    for (const Example& example : added.random_examples) record.insert_random_example(example);
    record.histogram.resize(std::max(record.histogram.size(), added.histogram.size()));
    for (std::size_t bin = 0; bin < added.histogram.size(); ++bin) record.histogram[bin] += added.histogram[bin];
  }
  header.token_count += other.header.token_count;
}

}  // namespace gpt2
