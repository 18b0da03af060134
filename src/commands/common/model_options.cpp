#include "commands/common/model_options.hpp"

#include "util/environment.hpp"

namespace gpt2::commands {

ModelOptions::ModelOptions() : names{get_environment_variable("GPT2_MODEL").value_or(std::string(kDefaultModel))} {}

void ModelOptions::declare_options(OptionSet& options) {
  options.begin_group("Model");
  options.add("model", names.model,
              "A checkpoint or an adapter: a directory, a weights file, or a Hub id with any subdirectory",
              {.metavar = "MODEL",
               .default_text = "$GPT2_MODEL, else openai-community/gpt2",
               .alternative_name = "m",
               .is_in_resume_key = false});
  constexpr OptionTraits kModelPart = {.metavar = "MODEL", .is_in_resume_key = false};
  options.add("adapter", names.adapter, "A peft LoRA adapter to merge into the model", kModelPart);
  options.add("tokenizer", names.tokenizer, "Take the tokenizer from this model", kModelPart);
  options.add("revision", hub.revision, "A Hub branch, tag or commit", {.metavar = "NAME", .is_in_resume_key = false});
  options.add("offline", hub.offline, "Never use the network", kNotInResumeKey);
  options.add("threads", engine.thread_count, "Number of threads",
              {.default_text = "the physical performance cores",
               .min = 1,
               .max = 1024,
               .alternative_name = "t",
               .is_in_resume_key = false});
  options.add("precision", engine.precision, "GEMM precision; int16 keeps three decimals, and int8 about one");
  options.add("isa", engine.isa, "The SIMD instruction set", kNotInResumeKey);
}

}  // namespace gpt2::commands
