#include <cmath>

#include "fuzz.hpp"
#include "loader/adapter_config.hpp"

/// The input is an adapter_config.json.
void gpt2::fuzz(std::string_view input) {
  const AdapterConfig config = parse_adapter_config(input, "input");
  for (const std::string path : {"transformer.h.11.attn.c_attn", "lm_head"}) {
    static_cast<void>(config.is_target(path) != config.is_saved(path));
    require(config.get_rank(path) > 0 && std::isfinite(config.get_scale(path)));
  }
}
