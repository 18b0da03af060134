#include "server/completion_request.hpp"

#include "commands/common/decoding_options.hpp"
#include "generation/sampling_params.hpp"
#include "server/json_options.hpp"

namespace gpt2::server {
namespace {

/// Rewrites the fields that OpenAI and vLLM spell differently from the decoding options.
void normalize_fields(Json& body) {
  // Neither changes the result: the server has one model, and clients often send another's name.
  for (const char* name : {"model", "user"}) {
    if (const Json value = take_field(body, name); !value.is_null() && !value.is_string())
      throw HttpError(400, fmt::format("{} must be a string", name), name);
  }
  if (const Json suffix = take_field(body, "suffix"); !suffix.is_null() && suffix != Json(""))
    throw HttpError(400, "suffix is not supported, because GPT-2 was not trained to fill in the middle", "suffix");
  if (body["top_k"] == -1) body["top_k"] = 0;
  if (body["seed"].is_number_integer()) body["seed"] = body["seed"].get<std::uint64_t>();
  const Json stream_options = take_field(body, "stream_options");
  if (stream_options.is_null()) return;
  if (!stream_options.is_object() || body["stream"] != true)
    throw HttpError(400, "stream_options must be an object, and requires stream", "stream_options");
  for (const auto& item : stream_options.items()) body["stream_options." + item.key()] = item.value();
}

void parse_options(const Json& body, CompletionRequest& request, TextOptions& text) {
  commands::DecodingOptions decoding;
  GenerateOptions& generate = decoding.generate;
  generate = {.max_tokens = 16, .sampler = {.temperature = 1, .top_k = 0}, .keeps_eos = true};
  std::optional<std::size_t> best_of;
  std::vector<std::string> bad_words;

  commands::OptionSet options(commands::Interface::python);
  decoding.declare_options(options);
  constexpr commands::OptionTraits kSequenceCount = {.min = 1, .max = kMaxSequencesPerRequest};
  options.add("max-tokens", generate.max_tokens, "", {.max = commands::kMaxCount});
  options.add("n", request.choice_count, "", kSequenceCount);
  options.add("best-of", best_of, "", kSequenceCount);
  options.add("logprobs", generate.logprobs, "", {.max = kMaxLogprobs});
  options.add("echo", request.echoes_prompt, "");
  options.add("stream", request.is_streaming, "");
  options.add("stream_options.include_usage", request.streams_usage, "");
  options.add("return-token-ids", request.has_token_ids, "");
  options.add("bad-words", bad_words, "");
  options.add_flag("no-add-special-tokens", text.bos, BosPolicy::never, "");
  assign_fields(options, body);

  for (const std::string& word : bad_words) {  // As in vLLM, a word is banned with and without a leading space.
    generate.ban.push_back(word);
    if (!word.starts_with(' ')) generate.ban.push_back(' ' + word);
  }
  generate.seed = decoding.seed.value_or(generate.create_seed());
  generate.samples = best_of.value_or(request.choice_count);
  request.has_logprobs = generate.logprobs.has_value();
  generate.scores_prompt = request.echoes_prompt && request.has_logprobs;
  if (generate.samples < request.choice_count)
    throw HttpError(400, fmt::format("best_of ({}) must be at least n ({})", generate.samples, request.choice_count),
                    "best_of");
  if (generate.samples > request.choice_count) {
    if (request.is_streaming) throw HttpError(400, "best_of above n cannot be streamed", "best_of");
    generate.logprobs = generate.logprobs.value_or(0);
  }
  if (generate.min_tokens > generate.max_tokens)
    throw HttpError(
        400, fmt::format("min_tokens ({}) must be at most max_tokens ({})", generate.min_tokens, generate.max_tokens),
        "min_tokens");
  request.options = std::move(generate);
}

CompletionRequest::Prompt encode_prompt(const Document& document, const TextOptions& text, const Config& config,
                                        const Tokenizer& tokenizer) {
  const TextPart part = text.bos == BosPolicy::never ? TextPart::sequence_start : TextPart::full_sequence;
  const Tokens ids =
      document.ids ? *document.ids : tokenizer.encode(document.text, SpecialTokens::parse, nullptr, part);
  if (ids.empty()) return {{tokenizer.bos_token()}, true};
  check_tokens(config, ids);
  return {ids, !document.ids && part == TextPart::full_sequence && tokenizer.adds_bos()};
}

void check_size(const CompletionRequest& request, const Config& config) {
  const GenerateOptions& options = request.options;
  if (request.count_samples() > kMaxSequencesPerRequest)
    fail("{} prompts with {} samples each exceed the limit of {} sequences", request.prompts.size(), options.samples,
         kMaxSequencesPerRequest);
  std::size_t entry_count = 0;
  for (const auto& [ids, has_added_bos] : request.prompts) {
    if (ids.size() + options.max_tokens > config.context_length) {
      throw HttpError(
          400,
          fmt::format("this model's maximum context length is {} tokens, but the prompt has {} and max_tokens is {}",
                      config.context_length, ids.size(), options.max_tokens),
          ids.size() < config.context_length ? "max_tokens" : "prompt");
    }
    entry_count += ((request.echoes_prompt ? ids.size() : 0) + options.max_tokens) * options.samples *
                   (1 + options.logprobs.value_or(0));
  }
  if (entry_count > kMaxCompletionEntries)
    fail("the reply could have {} tokens and alternatives; the limit is {}, so send fewer prompts per request",
         entry_count, kMaxCompletionEntries);
}

}  // namespace

CompletionRequest parse_completion_request(Json body, const Config& config, const Tokenizer& tokenizer) {
  if (body.contains("messages"))
    throw HttpError(400, "GPT-2 has no chat template; send a prompt instead of messages", "messages");
  const Json prompt = take_field(body, "prompt");
  normalize_fields(body);
  CompletionRequest request;
  TextOptions text;
  parse_options(body, request, text);
  parse_field("prompt", [&] {
    for (const Document& document : parse_documents(prompt.is_null() ? Json("") : prompt))
      request.prompts.push_back(encode_prompt(document, text, config, tokenizer));
  });
  check_size(request, config);
  resolve_sampling_params(config, tokenizer, request.options, 1);
  return request;
}

}  // namespace gpt2::server
