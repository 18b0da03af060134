#include <cmath>

#include "fuzz.hpp"
#include "gpt2/corpus.hpp"
#include "gpt2/edits.hpp"
#include "gpt2/experiment.hpp"

/// The short things that options take. The first letter picks a parser, and what that accepts must be in range and read
/// the same again.
void gpt2::fuzz(std::string_view input) {
  const Config config{.layer_count = 3, .head_count = 3, .hidden_size = 21, .intermediate_size = 37};
  if (input.empty()) return;
  const std::string_view text = input.substr(1);
  if (input[0] == 'p' || input[0] == 'l') {
    const auto parse = input[0] == 'p' ? parse_component : parse_residual_layer;
    const Component part = parse(text, config);
    const ColumnRange columns = get_column_range(part, config);
    require(columns.layer < config.layer_count);
    require(columns.first + columns.count <=
            (columns.site == Site::mlp_post ? config.intermediate_size : config.hidden_size));
    require(parse(part.name(), config).name() == part.name());
  } else if (input[0] == 'a' || input[0] == '=') {  // Steering is left out: it opens files.
    const Edit edit = parse_edit(input[0] == 'a' ? Edit::Kind::ablate : Edit::Kind::set, std::string(text), config);
    require(std::isfinite(edit.value) && Edits(config, {edit}).records().size() == 1);
  } else if (input[0] == 'r') {
    const Receiver receiver = parse_receiver(text, config);
    require(receiver.layer < config.layer_count && receiver.head < config.head_count);
    require(parse_receiver(receiver.name(), config).name() == receiver.name());
  } else if (input[0] == 's') {
    const Shard shard = Shard::parse(text);
    require(shard.index < shard.count && Shard::parse(shard.to_string()).index == shard.index);
  } else if (input[0] == 'i') {
    for (const Token id : parse_ids(text)) require(id >= 0);
  }
}
