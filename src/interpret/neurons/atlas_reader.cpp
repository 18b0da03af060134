#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "interpret/neurons/atlas_file.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxCount = std::size_t{1} << 52;

double parse_real(const Json& value, const std::string& location) {
  if (!value.is_number() || std::abs(value.get<double>()) > std::numeric_limits<float>::max())
    fail("{}: {} is not a float", location, format_excerpt(value));
  return value.get<double>();
}

/// Returns false if `text` does not encode `values.size()` floats.
bool decode_base64_floats(std::string_view text, std::span<float> values) {
  static const auto kDigitValues = [] {
    std::array<int, 256> table{};
    for (int byte = 0; byte < 256; ++byte) table[byte] = static_cast<int>(kBase64Digits.find(static_cast<char>(byte)));
    return table;
  }();
  if (text.size() != 4 * values.size()) return false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    for (const unsigned char digit : text.substr(4 * i, 4)) {
      if (kDigitValues[digit] < 0) return false;
      bits = bits << 6 | kDigitValues[digit];
    }
    values[i] = std::bit_cast<float>(bits << 8);
  }
  return true;
}

}  // namespace

AtlasReader::AtlasReader(const Path& path, const Model* model, std::size_t skipped_line_count)
    : reader_(path, kMaxJsonBytes), skipped_line_count_(skipped_line_count) {
  const std::string_view header_line = read_line(1);
  const Json json = parse_json_object(header_line, format_location());
  if (get_member(json, "kind") != "atlas" || !get_member(json, "fingerprint").is_string())
    fail("{} is not an atlas; create one with the scan command", path.string());
  if (get_member(json, "format") != 1)
    fail("{} has unsupported format {}; upgrade gpt2", path.string(), format_excerpt(get_member(json, "format")));
  const auto parse_count = [&](const char* key, std::size_t min, std::size_t max) {
    return min == 0 && !json.contains(key)
               ? 0
               : get_integer_in_range(get_member(json, key), min, max, format_location() + ": " + key);
  };
  header_ = {Provenance::from_json(header_line, format_location()),
             {parse_count("window", 0, kMaxCount), parse_count("stride", 0, kMaxCount)},
             get_member(json, "keep_first") == true,
             parse_count("layers", 1, 256),
             parse_count("neurons", 1, 65536),
             parse_count("examples", 1, 64),
             parse_count("tokens", 0, kMaxCount)};
  passage_count_ = parse_count("passages", 0, kMaxCount);
  progress = {parse_count("documents", 0, kMaxCount), parse_count("position", 0, kMaxCount)};
  for (const Json& shard : get_member(json, "shards")) header_.shards.push_back(get_string_or_empty(shard));
  header_.corpus_checksum = get_string_or_empty(get_member(json, "corpus"));

  if (model == nullptr) return;
  if (header_.layer_count != model->config().layer_count || header_.neuron_count != model->config().intermediate_size ||
      !model->matches_fingerprint(header_.provenance.weights_fingerprint)) {
    fail("{} was made from another model; load that model, or rerun scan", path.string());
  }
}

std::string AtlasReader::format_location() const {
  return fmt::format("{}, line {}", reader_.name(), reader_.line_number());
}

std::string_view AtlasReader::read_line(std::size_t line_number) {
  while (const auto text = reader_.read_line()) {
    if (reader_.line_number() == skipped_line_count_ + line_number) return *text;
  }
  fail("{} is truncated after line {}; rerun scan", reader_.name(), reader_.line_number());
}

NeuronRecord AtlasReader::parse_neuron(std::string_view text, std::size_t index) {
  const std::string location = format_location();
  const std::string error_label = location + ": a number";
  const Json json = parse_json_object(text, location);
  if (get_member(json, "layer") != index / header_.neuron_count ||
      get_member(json, "neuron") != index % header_.neuron_count) {
    fail("{}: expected neuron {}.{}; atlas lines must be in neuron order", location, index / header_.neuron_count,
         index % header_.neuron_count);
  }
  NeuronRecord record{get_integer_in_range(get_member(json, "fired"), 0, header_.token_count, error_label),
                      parse_real(get_member(json, "mean"), location),
                      parse_real(get_member(json, "variance"), location),
                      static_cast<float>(parse_real(get_member(json, "max"), location))};
  for (const Json& count : get_member(json, "histogram"))
    record.histogram.push_back(get_integer_in_range(count, 0, header_.token_count, error_label));
  if (json.contains("sum")) {
    progress.sums.push_back(get_member(json, "sum").is_number() ? json["sum"].get<double>() : 0);
    progress.squares.push_back(get_member(json, "squares").is_number() ? json["squares"].get<double>() : 0);
  }

  const std::string packed = get_string_or_empty(get_member(json, "around"));
  std::string_view rest = packed;
  const auto parse_examples = [&](const char* key, std::size_t max_count, std::vector<Example>& examples) {
    for (const Json& item : get_member(json, key)) {
      if (!item.is_array() || item.size() != 5 || examples.size() == max_count)
        fail("{} has a corrupt example", location);
      const auto parse_integer = [&](std::size_t i, std::size_t max) {
        return get_integer_in_range(item[i], 0, max, error_label);
      };
      Example& example = examples.emplace_back(
          Example{static_cast<float>(parse_real(item[1], location)), static_cast<Token>(parse_integer(0, INT32_MAX)),
                  parse_integer(2, kMaxCount), parse_integer(3, kMaxCount), parse_integer(4, kMaxCount), nullptr});
      example.context_activations.fill(NAN);
      const std::size_t length = 4 * example.context_activations.size();
      if (!packed.empty() && !decode_base64_floats(rest.substr(0, length), example.context_activations))
        fail("{} has a corrupt example", location);
      rest.remove_prefix(std::min(length, rest.size()));
      example.context_activations[Example::kTokensBefore] = example.value;
    }
  };
  parse_examples("examples", header_.max_examples, record.examples);
  parse_examples("samples", kSampleIntervalEdges.size(), record.random_examples);
  if (record.histogram.size() > kHistogramEdges.size() + 1) fail("{} has a corrupt histogram", location);
  return record;
}

NeuronRecord AtlasReader::read_neuron(std::size_t layer, std::size_t index) {
  index += layer * header_.neuron_count;
  return parse_neuron(read_line(2 + index), index);
}

void AtlasReader::find_token(Token token, const std::function<void(std::size_t, std::size_t, NeuronRecord)>& visit) {
  const std::string pattern = fmt::format("[{},", token);  // Each example starts with its token.
  for (std::size_t index = 0; index < header_.layer_count * header_.neuron_count; ++index) {
    const std::string_view text = read_line(2 + index);
    if (text.find(pattern) != std::string_view::npos)
      visit(index / header_.neuron_count, index % header_.neuron_count, parse_neuron(text, index));
  }
}

void AtlasReader::attach_passages(std::span<NeuronRecord> records) {
  std::map<std::pair<std::size_t, std::size_t>, std::shared_ptr<const Passage>> passages;
  std::vector<Example*> examples;
  for (NeuronRecord& record : records) {
    for (auto* list : {&record.examples, &record.random_examples}) {
      for (Example& example : *list) examples.push_back(&example);
    }
  }
  for (const Example* example : examples) passages[{example->line, example->passage_start}];
  for (std::size_t i = 0; i < passage_count_; ++i) {
    const std::string_view text = read_line(2 + header_.layer_count * header_.neuron_count + i);
    const std::string error_label = format_location() + ": a number";
    const auto get_key = [&](const Json& json) {
      return std::pair(get_integer_in_range(get_member(json, "line"), 0, kMaxCount, error_label),
                       get_integer_in_range(get_member(json, "start"), 0, kMaxCount, error_label));
    };
    // The ids are most of the line, so parse the keys before them first.
    if (const std::size_t ids = text.find(",\"ids\":"); ids != std::string_view::npos && text.find("\"start\"") < ids) {
      if (!passages.contains(get_key(parse_json_object(std::string(text.substr(0, ids)) + "}", format_location()))))
        continue;
    }
    const Json json = parse_json_object(text, format_location());
    Passage passage{get_key(json).first, get_key(json).second, {}};
    for (const Json& id : get_member(json, "ids"))
      passage.ids.push_back(static_cast<Token>(get_integer_in_range(id, 0, INT32_MAX, error_label)));
    passages[get_key(json)] = std::make_shared<const Passage>(std::move(passage));
  }
  for (Example* example : examples) {
    example->passage = passages[{example->line, example->passage_start}];
    if (!example->passage || example->position - example->passage_start >= example->passage->ids.size())
      fail("{} is corrupt: missing the passage of an example from line {}", reader_.name(), example->line);
  }
}

Atlas Atlas::read(const Path& path, const Model* model) { return AtlasReader(path, model).read_all(); }

Atlas AtlasReader::read_all() {
  Atlas atlas{header_, {}};
  for (std::size_t i = 0; i < header_.layer_count * header_.neuron_count; ++i)
    atlas.neurons.push_back(read_neuron(0, i));
  attach_passages(atlas.neurons);
  return atlas;
}

}  // namespace gpt2
