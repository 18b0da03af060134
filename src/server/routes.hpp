#pragma once

#include <map>

#include "commands/command.hpp"
#include "server/engine_thread.hpp"

namespace gpt2::server {

/// Sends bytes to the client. Returns false if the connection has failed.
using SendCallback = std::function<bool(std::string_view bytes)>;
using DisconnectCheck = std::function<bool()>;

struct Reply {
  std::string body;
  const char* content_type = "application/json";
  std::function<void(const SendCallback&)> stream{};  ///< If set, it produces the body.
  std::shared_ptr<const void> queue_slot{};           ///< Must be held until the body has been sent.
};

/// The API, apart from HTTP. Handlers are thread-safe, and report a bad request by throwing Error.
class Routes {
 public:
  struct Route {
    std::string_view method;
    std::function<Reply(Json body, const DisconnectCheck& is_disconnected)> handle;
    bool is_public = false;  ///< Whether it needs no API key.
  };

  Routes(ServedModel served, bool uses_draft, bool requires_key);

  [[nodiscard]] const std::map<std::string, Route>& table() const { return table_; }
  /// Counts the completions and commands that are queued, running or being sent.
  [[nodiscard]] std::size_t count_pending_requests() const { return completion_count_ + command_count_; }

 private:
  Reply complete_prompts(Json body, const DisconnectCheck& is_disconnected);
  Reply run_command(const commands::CommandInfo& info, const Json& body, const DisconnectCheck& is_disconnected);
  [[nodiscard]] Reply tokenize_prompt(Json body) const;
  [[nodiscard]] Reply detokenize_ids(Json body) const;
  void add_static_routes(bool requires_key);

  ServedModel served_;
  std::atomic<std::size_t> completion_count_ = 0;
  std::atomic<std::size_t> command_count_ = 0;
  EngineThread engine_thread_;
  std::map<std::string, Route> table_;
};

/// Returns OpenAI's error object.
std::string format_error(const HttpError& error);

}  // namespace gpt2::server
