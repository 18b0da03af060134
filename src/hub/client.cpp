#include "hub/client.hpp"

#include <thread>

#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/stopwatch.hpp"

namespace gpt2 {

std::string HubClient::get_file_url(const std::string& revision, const std::string& file) const {
  std::string url = fmt::format("{}/{}/resolve/{}", endpoint_, repo_id_, escape_url(revision));
  for (const std::string_view component : split(file, '/')) url += '/' + escape_url(std::string(component));
  return url;
}

void HubClient::sleep_for(double seconds) const {
  for (const Stopwatch stopwatch; stopwatch.elapsed_seconds() < seconds;) {
    check_interrupt();
    std::this_thread::sleep_for(kPollInterval);
  }
}

HttpResponse HubClient::send_authenticated(HttpRequest request) const {
  const auto send_checked = [&](const std::string& token) {
    request.token = token;
    HttpResponse response = send_request(request);
    if (response.status == 408 || response.status == 429 || response.status >= 500) {
      throw TransientError(fmt::format("{} returned {}", get_origin(request.url), response.format_status()),
                           response.retry_after_seconds);
    }
    return response;
  };
  HttpResponse response = send_checked(get_origin(request.url) == get_origin(endpoint_) ? token_ : "");
  if (response.status != 401 || request.token.empty()) return response;
  // The Hub rejects an expired token even for a public repository.
  HttpResponse anonymous = send_checked("");
  if (anonymous.status == 401 || anonymous.status == 403 || anonymous.get_header("x-error-code") == "RepoNotFound")
    return response;
  send_notice(fmt::format("the Hub rejected the access token ({}); continuing without it", response.format_status()));
  token_.clear();
  return anonymous;
}

HttpResponse HubClient::follow_redirects(HttpRequest request, bool follows_to_storage) const {
  constexpr int kMaxRedirects = 10;
  request.timeout_seconds = request.on_body ? download_timeout_ : etag_timeout_;
  request.check_interrupt = options_.check_interrupt;
  std::string commit;  // Storage hosts do not repeat X-Repo-Commit.
  for (int redirect_count = 0; redirect_count <= kMaxRedirects; ++redirect_count) {
    HttpResponse response = send_authenticated(request);
    commit = response.headers.try_emplace("x-repo-commit", commit).first->second;
    if (response.redirect_url.empty()) return response;
    const bool has_file_etag =
        response.headers.contains("x-linked-etag") ||
        (response.headers.contains("etag") && get_origin(response.redirect_url) != get_origin(request.url));
    if (!follows_to_storage && has_file_etag && !commit.empty()) return response;
    request.url = response.redirect_url;
  }
  fail("cannot download {}: more than {} redirects", repo_id_, kMaxRedirects);
}

void HubClient::run_with_retries(const std::function<void()>& attempt,
                                 const std::function<bool()>& has_progressed) const {
  constexpr int kMaxAttempts = 5;
  constexpr long kMaxRetryAfterSeconds = 600;
  for (int attempt_count = 1;; ++attempt_count) {
    try {
      return attempt();
    } catch (const TransientError& error) {
      const long retry_after = error.retry_after_seconds;
      if (retry_after > kMaxRetryAfterSeconds)
        fail<HubUnavailableError>("cannot download {}: {}; retry in {} s", repo_id_, error.what(), retry_after);
      if (has_progressed && has_progressed()) {
        attempt_count = 1;
      } else if (attempt_count == kMaxAttempts || (!is_retry_enabled_ && retry_after == 0)) {
        fail<HubUnavailableError>("cannot download {}: {}; check the network and try again, or use a local directory",
                                  repo_id_, error.what());
      }
      send_notice(
          fmt::format("{}; retrying{}", error.what(), retry_after > 0 ? fmt::format(" in {} s", retry_after) : ""));
      sleep_for(static_cast<double>(retry_after) + 0.125 * (1 << attempt_count));
    }
  }
}

}  // namespace gpt2
