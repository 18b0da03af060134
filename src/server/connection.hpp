#pragma once

#include <string>

namespace gpt2::server {

/// Observes a client's connection, which must stay open on this side during the object's lifetime. cpp-httplib before
/// 0.18.5 shows a handler neither the socket nor a disconnect, so this finds the descriptor by its endpoints.
class Connection {
 public:
  Connection(const std::string& remote_address, int remote_port, int local_port);

  [[nodiscard]] bool is_closed_by_client() const;

 private:
  int descriptor_ = -1;
};

}  // namespace gpt2::server
