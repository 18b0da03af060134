#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace gpt2::test {

struct MockRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  [[nodiscard]] std::string get_header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct MockResponse {
  int status = 200;
  std::map<std::string, std::string> headers{};  ///< Content-Length is added.
  std::string body{};
  std::size_t truncate_after = std::string::npos;  ///< The connection closes after this many bytes of the body.
};

/// An HTTP server on a free loopback port. It handles requests sequentially on a background thread.
class MockServer {
 public:
  using Handler = std::function<MockResponse(const MockRequest&)>;

  explicit MockServer(Handler handler);
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;
  ~MockServer();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] std::vector<MockRequest> requests() const;

 private:
  void handle_connection(int connection);

  Handler handler_;
  int listener_;
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace gpt2::test
