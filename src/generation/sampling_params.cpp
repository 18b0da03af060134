#include "generation/sampling_params.hpp"

#include "engine/distribution.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

TokenConstraints create_constraints(const Config& config, const Tokenizer& tokenizer, const GenerateOptions& options) {
  const auto select_in_vocabulary = [&](Tokens tokens) {
    std::erase_if(tokens, [&](Token token) { return static_cast<std::size_t>(token) >= config.vocab_size; });
    return tokens;
  };
  TokenConstraints constraints{.banned_sequences = options.bad_words_ids,
                               .suppressed_tokens = select_in_vocabulary(options.suppress_tokens),
                               .begin_suppressed_tokens = select_in_vocabulary(options.begin_suppress_tokens),
                               .eos_tokens = select_in_vocabulary(tokenizer.end_tokens()),
                               .min_tokens = options.min_tokens};
  for (const Token token : tokenizer.list_unused_ids(config.vocab_size)) constraints.suppressed_tokens.push_back(token);
  for (const Tokens& banned : options.bad_words_ids) {
    if (select_in_vocabulary(banned) != banned)
      fail("bad_words_ids has an id outside the model's vocabulary of {} tokens", config.vocab_size);
  }
  for (const auto& [token, bias] : options.sampler.logit_bias) {
    if (static_cast<std::size_t>(token) >= config.vocab_size)
      fail<UsageError>("the token id of a logit bias must be from 0 to {}, not {}", config.vocab_size - 1, token);
  }
  // As in transformers, bad_words_ids cannot ban an EOS token alone.
  for (const Token eos : constraints.eos_tokens) std::erase(constraints.banned_sequences, Tokens{eos});
  for (const std::string& text : options.ban) {
    constraints.banned_sequences.push_back(
        tokenizer.encode(text, SpecialTokens::parse, nullptr, TextPart::continuation));
    check_tokens(config, constraints.banned_sequences.back());
  }
  return constraints;
}

}  // namespace

StepLogprobs SamplingParams::compute_logprobs(const Engine& engine, std::span<const float> logits, Token token) const {
  if (!options.logprobs) return {};
  const Distribution distribution(engine, logits);
  return {distribution.logprob(token), distribution.get_top_logprobs(*options.logprobs)};
}

bool SamplingParams::append_token(Token token, const StepLogprobs& logprobs, Completion& completion) const {
  const bool has_text = std::ranges::count(hidden_eos_tokens, token) == 0;
  if (!has_text && !options.keeps_eos) return false;
  completion.ids.push_back(token);
  if (!options.logprobs) return has_text;
  completion.logprobs.push_back(logprobs.logprob);
  completion.alternatives.push_back(logprobs.alternatives);
  return has_text;
}

SamplingParams resolve_sampling_params(const Config& config, const Tokenizer& tokenizer, GenerateOptions options,
                                       std::size_t prompt_size) {
  options.validate();
  if (options.scores_prompt && (!options.logprobs || options.beams > 1))
    fail<UsageError>("scores_prompt requires logprobs, and is not supported by beam search");
  if (options.max_length && prompt_size >= *options.max_length) {
    fail("the prompt has {} tokens, which reaches max_length ({}); set the maximum number of new tokens to override it",
         prompt_size, *options.max_length);
  }
  if (options.max_length) options.max_tokens = std::min(options.max_tokens, *options.max_length - prompt_size);
  if (options.min_length > prompt_size)
    options.min_tokens = std::max(options.min_tokens, options.min_length - prompt_size);

  Sampler sampler(options.sampler, create_constraints(config, tokenizer, options));
  SamplingParams params{std::move(options), std::move(sampler)};
  if (!params.options.ignore_eos) params.eos_tokens = tokenizer.end_tokens();
  for (const Token eos : params.eos_tokens) {
    if (tokenizer.is_special(eos) || !tokenizer.has_vocabulary()) params.hidden_eos_tokens.push_back(eos);
  }
  return params;
}

}  // namespace gpt2
