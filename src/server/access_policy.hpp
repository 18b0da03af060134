#pragma once

#include <string>
#include <string_view>

namespace gpt2::server {

/// Decides who may use the server. Its checks throw HttpError.
class AccessPolicy {
 public:
  /// Throws UsageError if `bind_address` is not loopback and `api_key` is empty.
  AccessPolicy(const std::string& bind_address, std::string api_key);

  [[nodiscard]] bool requires_key() const { return !api_key_.empty(); }
  /// Takes the Host and Origin headers. It keeps other sites' pages out, even if their name resolves to loopback.
  void check_origin(const std::string& host, const std::string& origin) const;
  void check_authorization(std::string_view header) const;

 private:
  bool is_loopback_;
  std::string api_key_;
};

}  // namespace gpt2::server
