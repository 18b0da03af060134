#include "server/routes.hpp"

#include <ctime>

#include "output/common.hpp"
#include "server/command_call.hpp"
#include "server/completion_reply.hpp"
#include "server/json_options.hpp"

namespace gpt2::server {
namespace {

/// Counts a request until the result is destroyed. Throws a 429 if `count` has reached `limit`.
std::shared_ptr<const void> acquire_queue_slot(std::atomic<std::size_t>& count, std::size_t limit) {
  const bool is_full = count++ >= limit;
  std::shared_ptr<const void> slot(&count, [](std::atomic<std::size_t>* counter) { --*counter; });
  if (is_full) throw HttpError(429, fmt::format("the queue is full, with {} requests; retry later", limit));
  return slot;
}

/// Passes the job's updates to `consume` until it finishes. On any other exit, the job is cancelled.
void wait_for_job(Job& job, const DisconnectCheck& is_disconnected,
                  const std::function<void(std::vector<SampleUpdate>&)>& consume) try {
  constexpr std::chrono::milliseconds kDisconnectCheckInterval(100);
  constexpr std::chrono::milliseconds kMinSendInterval(30);  // Each wake-up preempts one of the engine's threads.
  constexpr int kClientClosedRequest = 499;                  // nginx's status, which no client receives.
  std::vector<SampleUpdate> updates;
  for (bool is_running = true; is_running;) {
    is_running = job.wait_for_updates(kDisconnectCheckInterval, updates);
    if (is_running && is_disconnected()) throw HttpError(kClientClosedRequest, "the client closed the connection");
    consume(updates);
    if (!updates.empty()) job.wait_for_end(kMinSendInterval);
  }
} catch (...) {
  job.is_cancelled = true;
  throw;
}

/// Applies vLLM's optional fields, and rejects any others.
void parse_tokenizer_fields(Json& body, bool* omits_special_tokens) {
  commands::OptionSet options(commands::Interface::python);
  std::string model_name;
  options.add("model", model_name, "");
  if (omits_special_tokens != nullptr) options.add("no-add-special-tokens", *omits_special_tokens, "");
  assign_fields(options, body);
}

}  // namespace

std::string format_error(const HttpError& error) {
  const char* type =
      error.status == 429 ? "rate_limit_error" : (error.status >= 500 ? "server_error" : "invalid_request_error");
  const Value fields = make_object({{"message", error.what()},
                                    {"type", type},
                                    {"param", error.field.empty() ? Value() : Value(error.field)},
                                    {"code", error.status == 401 ? Value("invalid_api_key") : Value()}});
  return make_object({{"error", fields}}).to_json();
}

Routes::Routes(ServedModel served, bool uses_draft, bool requires_key)
    : served_(std::move(served)), engine_thread_(served_, uses_draft) {
  table_["/v1/completions"] = {"POST", std::bind_front(&Routes::complete_prompts, this)};
  table_["/v1/chat/completions"] = {"POST", [](auto&&...) -> Reply {
                                      fail(
                                          "GPT-2 is a base model with no chat template, so it cannot answer messages; "
                                          "send a prompt to /v1/completions");
                                    }};
  table_["/tokenize"] = {"POST", [this](Json body, auto&&) { return tokenize_prompt(std::move(body)); }};
  table_["/detokenize"] = {"POST", [this](Json body, auto&&) { return detokenize_ids(std::move(body)); }};
  table_["/activations"] = {"POST", std::bind_front(&Routes::run_command, this, std::cref(commands::kActivations))};
  table_["/predict"] = {"POST", [this](const Json& body, const DisconnectCheck& is_disconnected) {
                          if (const Json& top = get_member(body, "top"); top.is_number() && top > kMaxPredictTop)
                            throw HttpError(400, fmt::format("top exceeds the limit of {}", kMaxPredictTop), "top");
                          return run_command(commands::kPredict, body, is_disconnected);
                        }};
  add_static_routes(requires_key);
}

void Routes::add_static_routes(bool requires_key) {
  const auto add_route = [&](const std::string& path, const Reply& reply, bool is_public = false) {
    table_[path] = {"GET", [reply](auto&&...) { return reply; }, is_public};
  };
  const std::string& name = served_.options.names.model;
  const std::size_t context_length = served_.model.config().context_length;
  const Value model = make_object({{"id", name},
                                   {"object", "model"},
                                   {"created", std::time(nullptr)},
                                   {"owned_by", "gpt2"},
                                   {"max_model_len", context_length}});
  add_route("/v1/models", {make_object({{"object", "list"}, {"data", Value::List{model}}}).to_json()});
  add_route("/v1/models/" + name, {model.to_json()});
  add_route("/health", {make_object({{"status", "ok"}}).to_json()}, true);

  const Tokenizer& tokenizer = served_.tokenizer;
  Value info = make_object({{"model_max_length", context_length}, {"add_bos_token", tokenizer.adds_bos()}});
  info.add("eos_token",
           tokenizer.end_tokens().empty() ? Value() : Value(tokenizer.get_token_bytes(tokenizer.end_tokens()[0])));
  info.add("bos_token", tokenizer.has_bos_token() ? Value(tokenizer.get_token_bytes(tokenizer.bos_token())) : Value());
  add_route("/tokenizer_info", {info.to_json()});

  CommandCall params(commands::kParams, Json::object(), served_);
  params.run(nullptr);
  add_route("/params", {params.format_reply()});

  // The page needs no key, so it then omits the model's name, which may be a path.
  const Value page = make_object(
      {{"model", requires_key ? "gpt2" : name}, {"context_length", context_length}, {"requires_key", requires_key}});
  add_route("/", {render_html("playground", page), "text/html; charset=utf-8"}, true);
}

Reply Routes::complete_prompts(Json body, const DisconnectCheck& is_disconnected) {
  Reply reply{.queue_slot = acquire_queue_slot(completion_count_, kMaxPendingCompletions)};
  CompletionRequest request = parse_completion_request(std::move(body), served_.model.config(), served_.tokenizer);
  if (!request.is_streaming) {
    std::vector<SampleUpdate> samples;
    wait_for_job(*engine_thread_.submit_completion(request), is_disconnected,
                 [&](std::vector<SampleUpdate>& updates) { std::ranges::move(updates, std::back_inserter(samples)); });
    reply.body = CompletionReply(request, served_).format_body(std::move(samples));
    return reply;
  }
  reply.content_type = "text/event-stream";
  reply.stream = [this, is_disconnected, request = std::move(request)](const SendCallback& send) {
    CompletionReply formatter(request, served_);
    bool is_sent = true;
    try {
      wait_for_job(
          *engine_thread_.submit_completion(request), [&] { return !is_sent || is_disconnected(); },
          [&](const std::vector<SampleUpdate>& updates) {
            std::string events;
            for (const SampleUpdate& update : updates) events += formatter.format_events(update);
            is_sent = is_sent && (events.empty() || send(events));
          });
      if (is_sent) send(formatter.format_final_events());
    } catch (const HttpError& error) {
      if (is_sent) send(format_event(format_error(error)));
    }
  };
  return reply;
}

Reply Routes::run_command(const commands::CommandInfo& info, const Json& body, const DisconnectCheck& is_disconnected) {
  Reply reply{.queue_slot = acquire_queue_slot(command_count_, kMaxPendingCommands)};
  const auto call = std::make_shared<CommandCall>(info, body, served_);
  wait_for_job(*engine_thread_.submit_command([call](Engine& engine) { call->run(&engine); }), is_disconnected,
               [](auto&) {});
  reply.body = call->format_reply();
  return reply;
}

Reply Routes::tokenize_prompt(Json body) const {
  const Json prompt = take_field(body, "prompt");
  if (!prompt.is_string()) throw HttpError(400, "prompt must be a string", "prompt");
  bool omits_special_tokens = false;
  parse_tokenizer_fields(body, &omits_special_tokens);
  const Tokens ids =
      served_.tokenizer.encode(prompt.get_ref<const std::string&>(), SpecialTokens::parse, nullptr,
                               omits_special_tokens ? TextPart::sequence_start : TextPart::full_sequence);
  return {
      make_object({{"tokens", ids}, {"count", ids.size()}, {"max_model_len", served_.model.config().context_length}})
          .to_json()};
}

Reply Routes::detokenize_ids(Json body) const {
  const Json ids = take_field(body, "tokens");
  parse_tokenizer_fields(body, nullptr);
  return {
      make_object({{"prompt", parse_field("tokens", [&] { return served_.tokenizer.decode(parse_token_ids(ids)); })}})
          .to_json()};
}

}  // namespace gpt2::server
