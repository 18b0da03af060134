#include "fuzz.hpp"
#include "gpt2/config.hpp"

void gpt2::fuzz(std::string_view input) {
  const Config config = parse_config(input, "input");
  require(config.layer_count > 0 && config.intermediate_size > 0 && config.context_length > 0 && config.vocab_size > 0);
  require(config.head_size() > 0 && config.head_size() * config.head_count == config.hidden_size);
}
