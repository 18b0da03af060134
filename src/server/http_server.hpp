#pragma once

#include "commands/front_end.hpp"
#include "server/api.hpp"

namespace gpt2::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  std::size_t port = 8080;  ///< 0 selects a free one.
  std::string api_key{};
  bool uses_draft = true;
  std::function<void(commands::LogLevel, std::string_view message)> log = [](auto&&...) {};  ///< Must be thread-safe.
};

/// Serves the routes over HTTP, with a thread for each connection.
class HttpServer {
 public:
  /// Binds the port, so that a busy one fails before a model is loaded.
  explicit HttpServer(ServerOptions options);
  /// Rejects new requests, and waits for the current ones.
  ~HttpServer();

  /// Starts to serve in the background.
  void start(ServedModel served);
  [[nodiscard]] int port() const;
  [[nodiscard]] std::string get_url() const;
  /// Counts the completions and commands that are queued, running or being sent.
  [[nodiscard]] std::size_t count_pending_requests() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gpt2::server
