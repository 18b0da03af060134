#include "server/completion_reply.hpp"

#include <ctime>
#include <numeric>
#include <random>

#include "util/utf8.hpp"

namespace gpt2::server {
namespace {

/// A part of a character is written as its bytes, as OpenAI does, so that tokens are distinct keys of top_logprobs.
std::string format_token(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.get_token_bytes(token);
  if (bytes.empty()) return fmt::format("token_id:{}", token);
  if (!find_invalid_utf8(bytes)) return std::string(bytes);
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return text;
}

float compute_mean_logprob(const SampleUpdate& sample) {
  const std::vector<float>& logprobs = sample.delta.logprobs;
  return std::accumulate(logprobs.begin(), logprobs.end(), 0.0F) /
         static_cast<float>(std::max<std::size_t>(1, logprobs.size()));
}

}  // namespace

/// A choice, or its part in one event. The lists are the members of `logprobs`.
struct CompletionReply::Choice {
  std::size_t index;
  std::string text{};
  Value finish_reason{};
  Value prompt_ids{};
  Tokens ids{};
  Value::List tokens{}, token_logprobs{}, top_logprobs{}, text_offsets{};
};

std::string CompletionReply::TextCursor::advance(std::string_view token_bytes) {
  std::string text = detokenizer.push(token_bytes);
  offset += text.size() - std::ranges::count_if(text, is_continuation_byte);
  return text;
}

CompletionReply::CompletionReply(const CompletionRequest& request, const ServedModel& served)
    : request_(request), tokenizer_(served.tokenizer), cursors_(request.prompts.size() * request.choice_count) {
  std::random_device random;
  header_.add("id", fmt::format("cmpl-{:08x}{:08x}{:08x}", random(), random(), random()))
      .add("object", "text_completion");
  header_.add("created", std::time(nullptr)).add("model", served.options.names.model);
}

/// The first part of a choice also covers its prompt.
CompletionReply::Choice CompletionReply::start_choice(const SampleUpdate& update, std::size_t index) {
  Choice choice{index};
  TextCursor& cursor = cursors_[index];
  if (std::exchange(cursor.has_started, true)) return choice;
  const auto& [ids, has_added_bos] = request_.prompts[update.prompt_index];
  if (request_.has_token_ids) choice.prompt_ids = ids;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (request_.options.scores_prompt && i == 0) append_token(choice, ids[i], std::nullopt, {}, 0);
    if (request_.options.scores_prompt && i > 0)
      append_token(choice, ids[i], update.delta.prompt_logprobs[i - 1], update.delta.prompt_alternatives[i - 1],
                   cursor.offset);
    const std::string text = cursor.advance(i == 0 && has_added_bos ? "" : tokenizer_.get_token_bytes(ids[i]));
    if (request_.echoes_prompt) choice.text += text;
  }
  return choice;
}

void CompletionReply::append_token(Choice& choice, Token token, std::optional<float> logprob,
                                   std::span<const TokenLogprob> alternatives, std::size_t offset) const {
  Value top;
  for (const TokenLogprob& alternative : alternatives)
    top.add(format_token(tokenizer_, alternative.token), alternative.logprob);
  if (logprob && std::ranges::count(alternatives, token, &TokenLogprob::token) == 0)
    top.add(format_token(tokenizer_, token), logprob);
  choice.tokens.emplace_back(format_token(tokenizer_, token));
  choice.token_logprobs.emplace_back(logprob);
  choice.top_logprobs.push_back(std::move(top));
  choice.text_offsets.emplace_back(offset);
}

void CompletionReply::append_delta(Choice& choice, const SampleUpdate& update) {
  const Completion& delta = update.delta;
  choice.text += delta.text;
  choice.ids = delta.ids;
  if (update.is_finished) choice.finish_reason = delta.finish == FinishReason::length ? "length" : "stop";
  TextCursor& cursor = cursors_[choice.index];
  for (std::size_t i = 0; request_.has_logprobs && i < delta.ids.size(); ++i) {
    append_token(choice, delta.ids[i], delta.logprobs[i], delta.alternatives[i], cursor.offset);
    cursor.advance(tokenizer_.get_token_bytes(delta.ids[i]));
  }
}

Value CompletionReply::serialize_choice(Choice choice) const {
  Value logprobs;
  if (request_.has_logprobs) {
    logprobs.add("tokens", std::move(choice.tokens)).add("token_logprobs", std::move(choice.token_logprobs));
    logprobs.add("top_logprobs", std::move(choice.top_logprobs)).add("text_offset", std::move(choice.text_offsets));
  }
  Value fields;
  fields.add("text", std::move(choice.text)).add("index", choice.index).add("logprobs", std::move(logprobs));
  fields.add("finish_reason", std::move(choice.finish_reason));
  if (request_.has_token_ids)
    fields.add("prompt_token_ids", std::move(choice.prompt_ids)).add("token_ids", std::move(choice.ids));
  return fields;
}

std::string CompletionReply::serialize_reply(Value::List choices, bool has_usage) const {
  Value usage;
  if (has_usage) {
    std::size_t prompt_token_count = 0;
    for (const CompletionRequest::Prompt& prompt : request_.prompts) prompt_token_count += prompt.ids.size();
    usage.add("prompt_tokens", prompt_token_count).add("completion_tokens", completion_token_count_);
    usage.add("total_tokens", prompt_token_count + completion_token_count_);
  }
  return Value(header_).add("choices", std::move(choices)).add("usage", std::move(usage)).to_json();
}

std::string CompletionReply::format_body(std::vector<SampleUpdate> samples) {
  const bool is_ranked = request_.options.samples > request_.choice_count;
  std::ranges::sort(samples, {}, [&](const SampleUpdate& sample) {
    return std::tuple(sample.prompt_index, is_ranked ? -compute_mean_logprob(sample) : 0, sample.sample_index);
  });
  Value::List choices;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    completion_token_count_ += samples[i].delta.ids.size();
    if (i % request_.options.samples >= request_.choice_count) continue;
    Choice choice = start_choice(samples[i], choices.size());
    append_delta(choice, samples[i]);
    choices.emplace_back(Value::Json{serialize_choice(std::move(choice)).to_json()});  // Text is smaller than a tree.
  }
  return serialize_reply(std::move(choices), true);
}

std::string CompletionReply::format_events(const SampleUpdate& update) {
  const std::size_t index = update.prompt_index * request_.choice_count + update.sample_index;
  completion_token_count_ += update.delta.ids.size();
  const bool has_prompt_event = request_.echoes_prompt && !cursors_[index].has_started;
  Choice choice = start_choice(update, index);
  std::string events;
  if (has_prompt_event)
    events = format_event(serialize_reply({serialize_choice(std::exchange(choice, {index}))}, false));
  append_delta(choice, update);
  if (choice.text.empty() && !update.is_finished && !request_.has_logprobs && !request_.has_token_ids) return events;
  return events + format_event(serialize_reply({serialize_choice(std::move(choice))}, false));
}

std::string CompletionReply::format_final_events() const {
  return (request_.streams_usage ? format_event(serialize_reply({}, true)) : "") + format_event("[DONE]");
}

}  // namespace gpt2::server
