#include "server/connection.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace gpt2::server {
namespace {

/// `query` is getpeername or getsockname. Returns the numeric address and port, or empty strings.
std::array<std::string, 2> get_endpoint(int descriptor, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  std::array<char, 128> address{};
  std::array<char, 16> port{};
  auto* endpoint = reinterpret_cast<sockaddr*>(&storage);
  if (query(descriptor, endpoint, &size) == 0)
    getnameinfo(endpoint, size, address.data(), address.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  return {address.data(), port.data()};
}

}  // namespace

Connection::Connection(const std::string& remote_address, int remote_port, int local_port) {
  constexpr int kMaxDescriptors = 16384;
  const std::array remote = {remote_address, std::to_string(remote_port)};
  for (int descriptor = 0; descriptor < kMaxDescriptors && descriptor_ < 0; ++descriptor) {
    if (get_endpoint(descriptor, getpeername) == remote &&
        get_endpoint(descriptor, getsockname)[1] == std::to_string(local_port))
      descriptor_ = descriptor;
  }
}

bool Connection::is_closed_by_client() const {
  char byte = 0;  // A connection that was reset has no peer, so it was not found, and recv fails.
  const ssize_t size = recv(descriptor_, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
  return size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR);
}

}  // namespace gpt2::server
