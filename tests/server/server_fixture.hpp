#pragma once

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "server/http_server.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

using Json = nlohmann::json;

struct HttpReply {
  int status;  ///< -1 if the connection failed.
  std::string body;

  [[nodiscard]] Json parse_body() const { return Json::parse(body); }
};

/// An in-process server for a tiny model, on a free loopback port. Its methods are thread-safe.
struct ServerFixture {
  explicit ServerFixture(server::ServerOptions options = {}, const TinyOptions& model_options = {})
      : tiny(model_options) {
    options.port = 0;
    commands::ModelOptions model;
    model.names.model = "tiny";
    model.engine.thread_count = 2;
    model.engine.before_each_layer = [this] {
      ++layer_count;
      while (is_paused) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    http_server = std::make_unique<server::HttpServer>(options);
    http_server->start({model, {tiny.path()}, Model(tiny.path()), Tokenizer(tiny.path())});
    port = http_server->port();
  }
  ~ServerFixture() { is_paused = false; }

  [[nodiscard]] httplib::Client create_client() const {
    httplib::Client client("127.0.0.1", port);
    client.set_read_timeout(120);
    return client;
  }
  [[nodiscard]] HttpReply post_text(const std::string& path, const std::string& body,
                                    const httplib::Headers& headers = {},
                                    const char* content_type = "application/json") const {
    const httplib::Result result = create_client().Post(path.c_str(), headers, body, content_type);
    return result ? HttpReply{result->status, result->body} : HttpReply{-1, {}};
  }
  [[nodiscard]] HttpReply get_path(const std::string& path, const httplib::Headers& headers = {}) const {
    const httplib::Result result = create_client().Get(path.c_str(), headers);
    return result ? HttpReply{result->status, result->body} : HttpReply{-1, {}};
  }
  /// Throws unless the status is 200.
  [[nodiscard]] Json post_json(const std::string& path, const Json& body) const {
    const HttpReply reply = post_text(path, body.dump());
    if (reply.status != 200) throw std::runtime_error(body.dump() + ": " + reply.body);
    return reply.parse_body();
  }
  [[nodiscard]] Json get_choices(const Json& body) const { return post_json("/v1/completions", body)["choices"]; }

  void check_bad_request(const std::string& path, const std::string& body, std::string_view message) const {
    const HttpReply reply = post_text(path, body);
    INFO(body.substr(0, 200) << " gave " << reply.body.substr(0, 300));
    REQUIRE(reply.status == 400);
    CHECK(contains(reply.parse_body()["error"]["message"].get<std::string>(), message));
  }

  TinyModel tiny;
  std::atomic<bool> is_paused = false;       ///< Blocks the engine before its next layer.
  std::atomic<std::size_t> layer_count = 0;  ///< The layers that it has started.
  std::unique_ptr<server::HttpServer> http_server;
  int port = 0;
};

}  // namespace gpt2::test
