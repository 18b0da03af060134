#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "gpt2/error.hpp"

namespace gpt2 {

constexpr std::chrono::milliseconds kPollInterval{25};

/// A retryable failure.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, long retry_after = 0)
      : Error(message), retry_after_seconds(retry_after) {}
  long retry_after_seconds;  ///< The retry delay that the server specified, or 0.
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< Header values, keyed by lowercase name.
  std::string redirect_url;                    ///< The absolute URL of a redirect, or empty.
  long retry_after_seconds = 0;                ///< The delay in Retry-After or RateLimit, or 0.

  [[nodiscard]] std::string get_header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  /// Formats the status code and X-Error-Message for an error message: "HTTP 401: Invalid credentials".
  [[nodiscard]] std::string format_status() const;
};

struct HttpRequest {
  std::string url;
  std::string token{};          ///< Sent as a bearer token if it is not empty.
  std::size_t range_start = 0;  ///< The offset of the first requested byte.
  /// Receives the body of a 200 or 206 response. Without it, the request is a HEAD.
  std::function<void(const HttpResponse& response, std::string_view bytes)> on_body{};
  std::optional<long> timeout_seconds{};    ///< Overrides the default connect and idle timeouts.
  std::function<void()> check_interrupt{};  ///< Called about every kPollInterval.
};

/// Sends `request` without following redirects, so that the caller decides which origin receives the token.
HttpResponse send_request(const HttpRequest& request);

/// Returns "scheme://host:port" of `url`.
std::string get_origin(const std::string& url);
std::string escape_url(const std::string& text);

}  // namespace gpt2
