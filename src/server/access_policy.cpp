#include "server/access_policy.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include "server/api.hpp"

namespace gpt2::server {
namespace {

bool is_loopback_name(const std::string& name) {
  in_addr ipv4{};
  in6_addr ipv6{};
  if (inet_pton(AF_INET, name.c_str(), &ipv4) == 1) return ntohl(ipv4.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, name.c_str(), &ipv6) == 1) return IN6_IS_ADDR_LOOPBACK(&ipv6);
  return to_lower_ascii(name) == "localhost";
}

/// Removes the port and any brackets. The port is not checked, so that an SSH tunnel may use another.
std::string get_host_name(std::string host) {
  const std::size_t colon = host.rfind(':');
  if (colon != std::string::npos && parse_number<std::uint16_t>(host.substr(colon + 1))) host.resize(colon);
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace

AccessPolicy::AccessPolicy(const std::string& bind_address, std::string api_key)
    : is_loopback_(is_loopback_name(bind_address)), api_key_(std::move(api_key)) {
  if (!is_loopback_ && !requires_key())
    fail<UsageError>("the host '{}' is not a loopback address, so it requires --api-key or GPT2_API_KEY", bind_address);
}

void AccessPolicy::check_origin(const std::string& host, const std::string& origin) const {
  if (is_loopback_ && !is_loopback_name(get_host_name(host)))
    throw HttpError(403, "the Host header must be localhost or a loopback address");
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host)
    throw HttpError(403, "the Origin header differs from the Host; cross-origin requests are not allowed");
}

void AccessPolicy::check_authorization(std::string_view header) const {
  if (!requires_key()) return;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view key = to_lower_ascii(header).starts_with(kScheme) ? header.substr(kScheme.size()) : "";
  std::size_t difference = key.size() ^ api_key_.size();  // The time does not depend on where the keys differ.
  for (std::size_t i = 0; i < key.size(); ++i)
    difference |= static_cast<unsigned char>(key[i] ^ api_key_[i % api_key_.size()]);
  if (difference != 0)
    throw HttpError(401, "the API key is missing or wrong; send the header 'Authorization: Bearer KEY'");
}

}  // namespace gpt2::server
