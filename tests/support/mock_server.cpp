#include "support/mock_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <stdexcept>

namespace gpt2::test {
namespace {

MockRequest parse_request(const std::string& text) {
  std::istringstream lines(text);
  MockRequest request;
  std::string line;
  std::getline(lines >> request.method >> request.path, line);
  for (std::string name; std::getline(lines, name, ':') && std::getline(lines >> std::ws, line, '\r'); lines.ignore()) {
    for (char& character : name) character = static_cast<char>(std::tolower(character));
    request.headers[name] = line;
  }
  return request;
}

}  // namespace

MockServer::MockServer(Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 16) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on the loopback interface");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    while (true) {
      const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
      if (connection < 0) return;
      handle_connection(connection);
      close(connection);
    }
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);  // Makes accept fail.
  thread_.join();
  close(listener_);
}

std::vector<MockRequest> MockServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void MockServer::handle_connection(int connection) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (!text.ends_with("\r\n\r\n")) {
    const ssize_t count = read(connection, buffer.data(), buffer.size());
    if (count <= 0) return;
    text.append(buffer.data(), count);
  }
  const MockRequest request = parse_request(text);
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  const MockResponse response = handler_(request);
  lock.unlock();

  std::ostringstream out;
  out << "HTTP/1.1 " << response.status << " Mock\r\nConnection: close\r\nContent-Length: " << response.body.size()
      << "\r\n";
  for (const auto& [name, value] : response.headers) out << name << ": " << value << "\r\n";
  out << "\r\n" << (request.method == "HEAD" ? "" : response.body.substr(0, response.truncate_after));
  text = out.str();
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);  // Blocks until done or disconnected.
}

}  // namespace gpt2::test
