#include "cli/output/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/output/stored_formats.hpp"
#include "io/file_format.hpp"
#include "io/hash.hpp"
#include "util/utf8.hpp"

namespace gpt2::cli {

Json Job::read_generation_config() const {
  const auto is_generation = [](const std::string& part) {
    return part == "generate" || part.starts_with(" --generate=");
  };
  if (std::ranges::none_of(invocation.resume_key, is_generation)) return nullptr;
  const Path directory = get_model_directory(front_end.get_model_files().checkpoint);
  const Path path = directory / "generation_config.json";
  return read_json_object(exists(path) ? path : directory / "config.json");
}

RunState Job::create_state() const {
  RunState state;
  state.options = repair_utf8(fmt::format("{}", fmt::join(invocation.resume_key, "")));
  state.provenance = plan.provenance;
  state.is_portable = invocation.info.needs_weights && front_end.get_engine().options().isa == Isa::portable;
  state.seed = plan.explicit_seed.value_or(plan.default_seed);
  if (const Json config = read_generation_config(); !config.is_null())
    state.generation_config_checksum = Hash().add(config.dump()).to_hex();
  if (table_schema) {
    Hash hash;
    for (const std::string& column : table_schema->passthrough_columns) hash.add(column);
    state.columns_checksum = hash.add(table_schema->max_choice_count).to_hex();
  }
  return state;
}

void Job::add_fingerprints(Provenance& provenance) const {
  if (invocation.info.needs_weights) provenance.weights_fingerprint = front_end.get_model().fingerprint();
  provenance.tokenizer_fingerprint = front_end.get_tokenizer().fingerprint();
}

std::optional<std::string> Job::find_mismatch(const RunState& saved) const {
  RunState current = create_state();
  const RunState previous = migrate_identity(saved, current, *this);
  if (previous.options != current.options)
    return fmt::format("the options were '{}', and are now '{}'", previous.options, current.options);
  if (invocation.info.needs_weights) {
    const Model& model = front_end.get_model();
    const std::string& stored_fingerprint = previous.provenance.weights_fingerprint;
    if (stored_fingerprint == model.file_identity() || model.matches_fingerprint(stored_fingerprint))
      current.provenance.weights_fingerprint = stored_fingerprint;
  }
  current.provenance.tokenizer_fingerprint = front_end.get_tokenizer().fingerprint();
  if (const auto difference = previous.provenance.find_mismatch(current.provenance))
    return fmt::format("the two runs have different {}", *difference);
  if (previous.generation_config_checksum != current.generation_config_checksum)
    return "the model's generation_config.json or config.json has changed";
  if (previous.is_portable != current.is_portable)
    return "only one of the two runs uses the portable kernels, which round differently";
  if (plan.explicit_seed && previous.seed != plan.explicit_seed)
    return fmt::format("the seed was {}; omit --seed to reuse it", previous.seed);
  if (previous.columns_checksum != current.columns_checksum)
    return "the table's columns have changed, because the input's fields or number of choices have changed";
  return std::nullopt;
}

}  // namespace gpt2::cli
