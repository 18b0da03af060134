#include "commands/common/intervention_options.hpp"

#include "util/fail.hpp"

namespace gpt2::commands {

void InterventionOptions::declare_options(OptionSet& options, InputOptions* input, bool accepts_hooks) {
  options.begin_group("Interventions (COMPONENT is a neuron 9.652, mlp.9, head.9.6 or attn.9; repeat or use commas)");
  const auto add_edit = [&](const char* name, Edit::Kind kind, OptionType type, const char* metavar, const char* help) {
    // The file name of a steering vector may contain a comma.
    const Repetition repetition = kind == Edit::Kind::steer ? Repetition::repeated : Repetition::comma_separated;
    options.add_custom(name, type, help,
                       [this, kind](const OptionValue& value) { specifications_.emplace_back(kind, value); },
                       {.metavar = metavar, .repetition = repetition, .is_in_resume_key = false});
  };
  add_edit("ablate", Edit::Kind::ablate, OptionType::text, "COMPONENT", "Zero ablation");
  add_edit("ablate-mean", Edit::Kind::ablate_mean, OptionType::text, "COMPONENT",
           "Mean ablation, with the means of the reference documents or the atlas");
  add_edit("set", Edit::Kind::set, OptionType::component_value, "COMPONENT=VALUE", "Set the activation to a value");
  add_edit("scale", Edit::Kind::scale, OptionType::component_value, "COMPONENT=FACTOR", "Multiply the activation");
  add_edit("steer", Edit::Kind::steer, OptionType::steering, "LAYER=FILE.npy",
           "Add a steering vector to the residual stream after a layer");
  options.add("strength", strength_, "Multiplier of the steering vectors", kNotInResumeKey);
  options.add_indices("at", positions_, "position", "Intervene only at these positions; last is the input's last token",
                      {.default_text = "all", .is_in_resume_key = false});
  if (input != nullptr)
    options.add("at-field", input->corpus.positions_field, "The field with each record's positions",
                {.metavar = "NAME"});
  options.add_input("reference", reference_, OptionType::corpus,
                    "Documents for mean ablation: one per line, or a table with a column 'text'", kNotInResumeKey);
  options.add("atlas", atlas_, "An atlas from scan, for mean ablation", kNotInResumeKey);
  if (!accepts_hooks) return;
  options.add_object("hooks", hooks_, OptionType::hooks, "Maps (site, layer) to a function(values, positions)");
}

void InterventionOptions::validate_options(const OptionSet& options) const {
  for (const char* name : {"at", "at-field"}) options.require(name, {"ablate", "ablate-mean", "set", "scale", "steer"});
  options.require("reference", {"ablate-mean"});
  if (!atlas_.empty()) options.require("atlas", {"ablate-mean"});  // `neuron` has another option of this name.
  options.exclude("at", {"at-field"});
  options.exclude("atlas", {"reference"});
  options.require("strength", {"steer"});
  options.require("ablate-mean", {"reference", "atlas"});
}

Hooks InterventionOptions::create_hooks(FrontEnd& front_end, const TextOptions& text) {
  if (specifications_.empty()) return hooks_;
  const Config& config = front_end.get_model().config();
  const auto* reference_file = std::get_if<std::filesystem::path>(&reference_);
  const bool has_reference = !std::holds_alternative<std::monostate>(reference_);
  std::vector<Edit> edits;
  for (const auto& [kind, value] : specifications_) {
    if (const auto* vector = std::get_if<SteeringVector>(&value)) {
      edits.push_back({kind,
                       parse_residual_layer(vector->layer, config),
                       strength_,
                       {vector->values.begin(), vector->values.end()}});
      continue;
    }
    const auto& specification = std::get<std::string>(value);
    Edit& edit = edits.emplace_back(parse_edit(kind, specification, config, strength_));
    if (kind == Edit::Kind::ablate_mean && has_reference)
      edit.reference = reference_file != nullptr ? reference_file->string() : "texts";
    // "9.8" may have been meant as a head.
    if (edit.component.kind == Component::Kind::neuron && edit.component.index < config.head_count &&
        !specification.starts_with("neuron")) {
      front_end.log(LogLevel::info, fmt::format("intervening on {}; a head is written head.{}",
                                                edit.component.describe(), edit.component.name()));
    }
  }
  if (!atlas_.empty()) compute_ablation_means(edits, front_end.get_model(), atlas_);
  if (has_reference) {
    Corpus corpus = open_corpus(reference_, {.lines_by_default = true}, front_end);
    compute_ablation_means(edits, front_end.get_engine(), encode_corpus(corpus, front_end.get_tokenizer(), text));
  }
  edits_ = std::make_shared<Edits>(config, edits, positions_);
  Hooks hooks = {edits_};
  hooks.insert(hooks.end(), hooks_.begin(), hooks_.end());
  return hooks;
}

}  // namespace gpt2::commands
