#pragma once

#include "gpt2/hub.hpp"
#include "hub/environment.hpp"
#include "hub/http.hpp"

namespace gpt2 {

/// The Hub is unreachable or denies access to the repository. A cached snapshot can be used instead.
class HubUnavailableError : public Error {
 public:
  using Error::Error;
};

/// Sends the requests for one repository, with redirects and retries. The token goes only to the endpoint's origin.
class HubClient {
 public:
  /// Without `is_retry_enabled`, a request is retried only after Retry-After or after receiving data.
  HubClient(std::string repo_id, const HubOptions& options, bool is_retry_enabled)
      : repo_id_(std::move(repo_id)), options_(options), is_retry_enabled_(is_retry_enabled) {}

  [[nodiscard]] const std::string& repo_id() const { return repo_id_; }
  [[nodiscard]] const HubOptions& options() const { return options_; }
  [[nodiscard]] std::string get_file_url(const std::string& revision, const std::string& file) const;
  void send_notice(const std::string& message) const {
    if (options_.on_notice) options_.on_notice(message);
  }
  [[nodiscard]] bool has_token() const { return !token_.empty(); }
  void check_interrupt() const {
    if (options_.check_interrupt) options_.check_interrupt();
  }
  /// Sleeps, calling check_interrupt every kPollInterval.
  void sleep_for(double seconds) const;

  /// Without `follows_to_storage`, it stops at a redirect that has the file's commit and etag.
  [[nodiscard]] HttpResponse follow_redirects(HttpRequest request, bool follows_to_storage) const;
  /// Calls `attempt` until it throws no TransientError, with exponential backoff. The attempt count resets
  /// when `has_progressed` returns true after a failure.
  void run_with_retries(const std::function<void()>& attempt, const std::function<bool()>& has_progressed = {}) const;

 private:
  [[nodiscard]] HttpResponse send_authenticated(HttpRequest request) const;

  std::string repo_id_;
  const HubOptions& options_;
  bool is_retry_enabled_;
  std::string endpoint_ = get_hub_endpoint();
  mutable std::string token_ = get_hub_token();  // Cleared once a request has succeeded only without it.
  std::optional<long> etag_timeout_ = get_hub_timeout("HF_HUB_ETAG_TIMEOUT");
  std::optional<long> download_timeout_ = get_hub_timeout("HF_HUB_DOWNLOAD_TIMEOUT");
};

}  // namespace gpt2
