#include "commands/common/decoding_options.hpp"

#include <algorithm>
#include <array>

#include "util/fail.hpp"

namespace gpt2::commands {

constexpr std::array kSamplingOptions = {"top-k", "top-p", "min-p", "temperature"};

void DecodingOptions::declare_options(OptionSet& options) {
  SamplerOptions& sampler = generate.sampler;
  options.begin_group(kGroup);
  options.add("temperature", sampler.temperature, "Sampling temperature; 0 is greedy decoding");
  options.add("top-k", sampler.top_k, "Keep the N most probable tokens; 0 disables it", {.max = UINT32_MAX});
  options.add("top-p", sampler.top_p, "Nucleus sampling: keep the most probable tokens that sum to X");
  options.add("min-p", sampler.min_p, "Drop tokens below X times the top probability");
  options.add("repetition-penalty", sampler.repetition_penalty, "Above 1, penalizes tokens already in the sequence");
  options.add("presence-penalty", sampler.presence_penalty,
              "Subtract X, from -2 to 2, from the logit of each token already generated");
  options.add("frequency-penalty", sampler.frequency_penalty, "Like the presence penalty, but once per occurrence");
  const auto store_logit_bias = [&sampler, &options](const OptionValue& value) {
    const auto& text = std::get<std::string>(value);
    const std::vector<std::string_view> parts = split(text, '=');
    const auto token = parse_number<Token>(parts.front());
    const auto bias = parse_number<float>(parts.back());
    if (parts.size() != 2 || !token || !bias)
      fail<UsageError>("{} must be a token id and a finite number, such as 262=-5, not '{}'",
                       options.spell("logit-bias"), text);
    if (!sampler.logit_bias.emplace(*token, *bias).second)
      fail<UsageError>("{} was specified more than once for token id {}", options.spell("logit-bias"), *token);
  };
  options.add_custom("logit-bias", OptionType::token_value, "Add a value from -100 to 100 to a token's logit",
                     store_logit_bias, {.metavar = "ID=VALUE", .repetition = Repetition::repeated});
  options.add("no-repeat-ngram", sampler.no_repeat_ngram, "Never repeat an n-gram of N tokens; 0 disables it",
              {.max = kMaxCount});
  options.add_object("logits-processor", sampler.logits_processor, OptionType::logits_processor,
                     "A function(ids, logits) that edits the next token's logits in place, or returns new ones");
  options.add("seed", seed, "The same seed gives the same text",
              {.default_text = "random, and reported", .is_in_resume_key = false});
  options.add("stop", generate.stop, "End the text before this stop string", {.has_escapes = true});
  options.add("ban", generate.ban, R"(Never generate this token sequence; a word starts with a space, as in " cat")",
              {.has_escapes = true});
  options.add("min-tokens", generate.min_tokens, "Suppress EOS until N tokens have been generated",
              {.max = 100 * kMaxCount});
  options.add("ignore-eos", generate.ignore_eos, "Continue after an EOS token");
  options.add_flag("no-draft", generate.draft, false, "Disable speculative decoding; same result, less memory",
                   kNotInResumeKey);
}

void DecodingOptions::resolve(const OptionSet& options, FrontEnd& front_end) {
  generate = load_generation_defaults(front_end.get_model_files().checkpoint);
  // An option replaces each default that has the same purpose.
  if (options.is_set("max-tokens") || options.is_set("generate")) generate.max_length.reset();
  if (options.is_set("min-tokens")) generate.min_length = 0;
  if (options.is_set("stop")) generate.stop.clear();
  if (options.is_set("ban")) generate.bad_words_ids.clear();
  if (options.is_set("generate")) generate.samples = 1;
  if (std::ranges::any_of(kSamplingOptions, [&](const char* name) { return options.is_set(name); })) generate.beams = 1;
  if (options.is_set("beams"))
    std::erase_if(generate.unsupported_settings, [](const auto& setting) { return setting.key == "do_sample"; });
  options.reassign_group(kGroup);
  if (options.is_set("beams") && generate.beams > 1 && !options.is_set("samples")) generate.samples = 1;
  generate.validate();
  for (const std::string& hint : list_ban_hints(front_end.get_tokenizer(), generate))
    front_end.log(LogLevel::warning, hint);
  if (options.is_set("shard") && !seed && generate.is_random())
    fail<UsageError>("sampling with {} requires {}, so that the output matches an unsharded run",
                     options.spell("shard"), options.spell("seed"));
  if (generate.beams == 1 && options.is_set("length-penalty"))
    fail<UsageError>("{} requires {} above 1", options.spell("length-penalty"), options.spell("beams"));
  if (generate.is_random()) return;
  for (const char* name : kSamplingOptions) {
    if (!options.is_set(name) || (name == std::string_view("temperature") && generate.sampler.temperature == 0))
      continue;
    if (generate.beams > 1)
      fail<UsageError>("{} does not apply to beam search, which does not sample; remove it, or set {} to 1",
                       options.spell(name), options.spell("beams"));
    front_end.log(LogLevel::warning, fmt::format("{} cannot change the result of greedy decoding, since it always "
                                                 "keeps the most probable token",
                                                 options.spell(name)));
  }
  if (generate.samples > 1) front_end.log(LogLevel::warning, "with temperature 0, all samples are identical");
}

}  // namespace gpt2::commands
