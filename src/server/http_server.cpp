// The only file that includes cpp-httplib. It uses what versions 0.10 and later have in common.

#include "server/http_server.hpp"

#include <httplib.h>

#include "server/access_policy.hpp"
#include "server/connection.hpp"
#include "server/routes.hpp"

namespace gpt2::server {
namespace {

using HandlerResponse = httplib::Server::HandlerResponse;

[[noreturn]] void reject_large_body() {
  throw HttpError(413, fmt::format("the body exceeds the limit of {} MiB", kMaxBodyBytes >> 20));
}

/// Reads the body whatever its Content-Type, since `curl -d` sends JSON as a form.
Json read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
  if (request.is_multipart_form_data() ||
      (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding")))
    throw HttpError(400, "the body must be a JSON object");
  // Closing with unread data resets the connection, and the client may miss the 413. So a moderate excess is read too.
  constexpr std::size_t kMaxDiscardedBytes = 16 * kMaxBodyBytes;
  const std::size_t declared_size = parse_number<std::size_t>(request.get_header_value("Content-Length")).value_or(0);
  if (declared_size > kMaxDiscardedBytes) reject_large_body();
  std::string body;
  std::size_t size = 0;
  const bool is_complete = reader([&](const char* data, std::size_t count) {
    size += count;
    if (size <= kMaxBodyBytes) body.append(data, count);
    return size <= kMaxDiscardedBytes;
  });
  if (std::max(size, declared_size) > kMaxBodyBytes) reject_large_body();
  if (!is_complete) throw HttpError(400, "the body is truncated or wrongly encoded");
  return parse_json_object(body, "the body");
}

void set_error(httplib::Response& response, const HttpError& error) {
  response.status = error.status;
  if (error.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (error.status == 429) response.set_header("Retry-After", "1");
  response.set_content(format_error(error), "application/json");
}

/// httplib calls each provider on the connection's thread, and destroys it with the response.
void set_reply(httplib::Response& response, Reply reply) {
  const auto shared = std::make_shared<const Reply>(std::move(reply));
  response.status = 200;
  if (!shared->stream) {
    return response.set_content_provider(shared->body.size(), shared->content_type,
                                         [shared](std::size_t offset, std::size_t size, httplib::DataSink& sink) {
                                           return sink.write(shared->body.data() + offset, size);
                                         });
  }
  response.set_chunked_content_provider(
      shared->content_type, [shared](std::size_t /*offset*/, httplib::DataSink& sink) {
        shared->stream([&](std::string_view bytes) { return sink.write(bytes.data(), bytes.size()); });
        sink.done();
        return true;
      });
}

/// httplib's own pool starts all its threads at once, and aborts if it cannot.
class ThreadPerConnection : public httplib::TaskQueue {
 public:
  using EnqueueResult = decltype(std::declval<TaskQueue>().enqueue({}));  // void or bool, depending on the version.

  EnqueueResult enqueue(std::function<void()> serve_connection) override {
    wait_until_below(kMaxConnections);
    const auto run_and_count = [this, serve_connection = std::move(serve_connection)] {
      serve_connection();
      const std::lock_guard lock(mutex_);
      --thread_count_;
      has_finished_.notify_one();
    };
    ++thread_count_;
    try {
      std::thread(run_and_count).detach();
    } catch (const std::system_error&) {
      run_and_count();
    }
    return static_cast<EnqueueResult>(true);
  }
  void shutdown() override { wait_until_below(1); }

 private:
  void wait_until_below(std::size_t count) {
    std::unique_lock lock(mutex_);
    has_finished_.wait(lock, [&] { return thread_count_ < count; });
  }

  std::mutex mutex_;
  std::condition_variable has_finished_;
  std::atomic<std::size_t> thread_count_ = 0;
};

}  // namespace

class HttpServer::Impl {
 public:
  explicit Impl(ServerOptions server_options)
      : options(std::move(server_options)), policy_(options.host, options.api_key) {
    // The default SO_REUSEPORT would let two servers share a port.
    http_.set_socket_options([this](int descriptor) {
      const int enabled = 1;
      setsockopt(listener_ = descriptor, SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
    });
    http_.set_tcp_nodelay(true);
    errno = EADDRNOTAVAIL;
    port = options.port == 0 ? http_.bind_to_any_port(options.host) : static_cast<int>(options.port);
    if (port < 0 || (options.port != 0 && !http_.bind_to_port(options.host, port)))
      fail_with_errno("cannot listen on port {} of {}", options.port, options.host);
    listen(listener_, SOMAXCONN);  // Replaces a backlog of 5.
  }

  ~Impl() {
    if (!thread_.joinable()) {
      close(listener_);
      return;
    }
    is_draining_ = true;
    // After stop(), httplib sends no further response bodies.
    while (routes->count_pending_requests() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    http_.stop();
    thread_.join();
  }

  void start(ServedModel served) {
    routes.emplace(std::move(served), options.uses_draft, policy_.requires_key());
    http_.new_task_queue = [] { return new ThreadPerConnection; };
    // One request per connection: a rejected request's unread body would be parsed as the next request.
    http_.set_keep_alive_max_count(1);
    http_.set_default_headers({{"X-Content-Type-Options", "nosniff"},
                               {"Content-Security-Policy", "frame-ancestors 'none'"},
                               {"Cache-Control", "no-store"}});
    http_.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      // Compression is far slower than loopback, and a range of a generated reply means nothing.
      const_cast<httplib::Request&>(request).headers.erase("Accept-Encoding");
      const_cast<httplib::Request&>(request).ranges.clear();
      if (request.method == "POST") return HandlerResponse::Unhandled;
      handle_request(request, response, nullptr);
      return HandlerResponse::Handled;
    });
    http_.Post(R"([\s\S]*)",
               [this](const httplib::Request& request, httplib::Response& response,
                      const httplib::ContentReader& reader) { handle_request(request, response, &reader); });
    thread_ = std::thread([this] { http_.listen_after_bind(); });
    while (!http_.is_running()) std::this_thread::yield();
  }

  ServerOptions options;
  int port = -1;
  std::optional<Routes> routes;

 private:
  [[nodiscard]] const Routes::Route& find_route(const httplib::Request& request, httplib::Response& response) const {
    policy_.check_origin(request.get_header_value("Host"), request.get_header_value("Origin"));
    const auto route = routes->table().find(request.path);
    const bool is_found = route != routes->table().end();
    if (!is_found || !route->second.is_public) policy_.check_authorization(request.get_header_value("Authorization"));
    if (!is_found) throw HttpError(404, "there is no such route; completions are at POST /v1/completions");
    if (route->second.method != (request.method == "HEAD" ? "GET" : request.method)) {
      response.set_header("Allow", std::string(route->second.method));
      throw HttpError(405, fmt::format("{} requires the method {}", request.path, route->second.method));
    }
    if (is_draining_) throw HttpError(503, "the server is shutting down");
    return route->second;
  }

  void handle_request(const httplib::Request& request, httplib::Response& response,
                      const httplib::ContentReader* reader) {
    const Stopwatch stopwatch;
    try {
      const Routes::Route& route = find_route(request, response);
      Json body = reader != nullptr ? read_body(request, *reader) : Json();
      const Connection connection(request.remote_addr, request.remote_port, port);
      set_reply(response, route.handle(std::move(body), [connection] { return connection.is_closed_by_client(); }));
    } catch (const HttpError& error) {
      set_error(response, error);
    } catch (const std::exception& error) {
      set_error(response, {get_http_status(error), error.what()});
    }
    if (response.status == 500) options.log(commands::LogLevel::warning, response.body);
    options.log(commands::LogLevel::debug,
                fmt::format("{} {} {}, {:.3f} s", request.method,
                            routes->table().contains(request.path) ? request.path : "(no route)", response.status,
                            stopwatch.elapsed_seconds()));
  }

  AccessPolicy policy_;
  httplib::Server http_;
  int listener_ = -1;
  std::atomic<bool> is_draining_ = false;
  std::thread thread_;
};

HttpServer::HttpServer(ServerOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
HttpServer::~HttpServer() = default;
void HttpServer::start(ServedModel served) { impl_->start(std::move(served)); }
int HttpServer::port() const { return impl_->port; }
std::size_t HttpServer::count_pending_requests() const { return impl_->routes->count_pending_requests(); }

std::string HttpServer::get_url() const {
  const std::string& host = impl_->options.host;
  return fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : '[' + host + ']', port());
}

}  // namespace gpt2::server
