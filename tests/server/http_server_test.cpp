// Access control, limits and the lifetime of requests.

#include <future>

#include "server/server_fixture.hpp"
#include "support/wait.hpp"

namespace gpt2::test {
namespace {

/// Sends `bytes` to the fixture's port, and reads nothing until asked.
class RawConnection {
 public:
  RawConnection(const ServerFixture& server, const std::string& bytes) : descriptor_(socket(AF_INET, SOCK_STREAM, 0)) {
    const int buffer_bytes = 4096;
    setsockopt(descriptor_, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes);
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(server.port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    REQUIRE(connect(descriptor_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
    REQUIRE(send(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }
  RawConnection(const RawConnection&) = delete;
  RawConnection& operator=(const RawConnection&) = delete;
  ~RawConnection() { close(descriptor_); }

  [[nodiscard]] std::string read_to_end() const {
    std::string bytes;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = recv(descriptor_, buffer.data(), buffer.size(), 0)) > 0;)
      bytes.append(buffer.data(), size);
    return bytes;
  }

 private:
  int descriptor_;
};

std::string format_post(const std::string& body, const std::string& headers = "") {
  return fmt::format("POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n{}Content-Length: {}\r\n\r\n{}", headers,
                     body.size(), body);
}

void wait_for_pending_count(const ServerFixture& server, std::size_t count) {
  wait_until([&] { return server.http_server->count_pending_requests() == count; }, "the number of pending requests");
}

}  // namespace

TEST_CASE("only loopback hosts and the same origin are accepted", "[server]") {
  const ServerFixture server;
  for (const char* host : {"localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8080"})
    CHECK(server.get_path("/health", {{"Host", host}}).status == 200);
  for (const char* host :
       {"example.test", "localhost.example.test", "127.0.0.1.example.test:80", "localhost:80@example.test"})
    CHECK(server.get_path("/health", {{"Host", host}}).status == 403);
  CHECK(server.post_text("/v1/completions", "{}", {{"Origin", server.http_server->get_url()}}).status == 200);
  for (const char* origin : {"http://example.test", "null", "http://127.0.0.1:1"})
    CHECK(server.get_path("/params", {{"Origin", origin}}).status == 403);
}

TEST_CASE("the body of a rejected request is not run as a request", "[server]") {
  const ServerFixture server;
  const std::string replies =
      RawConnection(server, format_post(std::string(5000, '\n') + format_post("{}"), "Origin: null\r\n")).read_to_end();
  CHECK(replies.rfind("HTTP/1.1") == 0);
  CHECK(server.layer_count == 0);
}

TEST_CASE("an API key protects every route but the page and the health check", "[server]") {
  CHECK_FAILS(server::HttpServer({.host = "0.0.0.0"}), "requires --api-key");
  const ServerFixture server({.api_key = "secret"});
  for (const char* header : {"Basic secret", "Bearer secre", "Bearer secretsecret", "secret"})
    CHECK(server.get_path("/v1/models", {{"Authorization", header}}).status == 401);
  CHECK(server.post_text("/v1/completions", "{}").status == 401);
  CHECK(server.post_text("/v1/completions", "{}", {{"Authorization", "Bearer secret"}}).status == 200);
  CHECK(server.get_path("/health").status == 200);
  CHECK(server.get_path("/").status == 200);
}

TEST_CASE("a busy port is an error", "[server]") {
  const ServerFixture server;
  CHECK_FAILS(server::HttpServer({.port = static_cast<std::size_t>(server.port)}), "already in use");
}

TEST_CASE("a body is limited in size, whatever its content type", "[server]") {
  const ServerFixture server;
  const std::string body = "{}" + std::string(server::kMaxBodyBytes - 2, ' ');
  CHECK(server.post_text("/v1/completions", body, {}, "application/x-www-form-urlencoded").status == 200);
  CHECK(server.post_text("/v1/completions", body + ' ').status == 413);
  CHECK(server.post_text("/v1/completions", "{}", {}, "multipart/form-data; boundary=x").status == 400);
  CHECK(RawConnection(server, "POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
            .read_to_end()
            .starts_with("HTTP/1.1 413"));
}

TEST_CASE("a full queue gives a 429, and disconnects empty it without running the requests", "[server]") {
  ServerFixture server;
  server.is_paused = true;
  const bool is_streaming = GENERATE(false, true);
  std::list<RawConnection> connections;
  while (connections.size() < server::kMaxPendingCompletions)
    connections.emplace_back(
        server, format_post(Json{{"max_tokens", 60}, {"ignore_eos", true}, {"stream", is_streaming}}.dump()));
  wait_for_pending_count(server, server::kMaxPendingCompletions);
  CHECK(server.post_text("/v1/completions", "{}").status == 429);
  CHECK(server.get_path("/health").status == 200);
  connections.clear();
  wait_for_pending_count(server, 0);
  server.is_paused = false;
  CHECK(server.get_choices({{"max_tokens", 1}}).size() == 1);
  CHECK(server.layer_count <= 9);  // At most three passes, of two blocks and the LM head.
}

TEST_CASE("a client that does not read stalls nobody", "[server]") {
  const ServerFixture server;
  const RawConnection slow_client(server,
                                  format_post(R"({"stream": true, "n": 64, "max_tokens": 20, "logprobs": 20})"));
  wait_until([&] { return server.layer_count > 0; }, "the first pass");
  CHECK(server.get_choices({{"max_tokens", 60}, {"n", 40}}).size() == 40);
}

TEST_CASE("shutdown finishes the running requests, and rejects new ones", "[server]") {
  ServerFixture server;
  server.is_paused = true;
  const RawConnection stream(server, format_post(R"({"stream": true})"));
  wait_for_pending_count(server, 1);
  const auto shutdown = std::async(std::launch::async, [&] { server.http_server.reset(); });
  wait_until([&] { return server.get_path("/health").status == 503; }, "the drain");
  server.is_paused = false;
  CHECK(contains(stream.read_to_end(), "data: [DONE]"));
  shutdown.wait();
}

TEST_CASE("modified weights give a 500, and no reply with wrong numbers", "[server]") {
  const ServerFixture server;
  std::filesystem::resize_file(server.tiny.directory / "model.safetensors", 100);
  for (const char* path : {"/v1/completions", "/predict"}) {
    const HttpReply reply = server.post_text(path, path == std::string("/predict") ? R"({"text": "a"})" : "{}");
    CHECK(reply.status == 500);
    CHECK(contains(reply.body, "truncated"));
  }
}

}  // namespace gpt2::test
