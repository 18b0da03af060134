#include "loader/weights_file.hpp"

#include <sys/mman.h>

#include <atomic>
#include <csignal>

#include "util/fail.hpp"
#include "util/fork_safety.hpp"
#include "util/system.hpp"

namespace gpt2 {

/// A node of the list of mappings that the SIGBUS handler reads without a lock. Nodes are reused and never freed.
struct WeightsFile::Registration {
  Registration* next = nullptr;
  std::atomic<const char*> data = nullptr;  // The start of the mapping, or null in an unused node.
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> is_invalid = false;
};

namespace {

std::atomic<WeightsFile::Registration*> registrations = nullptr;
ForkSafeMutex registration_mutex;
struct sigaction previous_sigbus_action;

/// Replaces the faulting mapping with zero pages, so that the read can be retried. Forwards any other SIGBUS.
void handle_sigbus(int signal_number, siginfo_t* info, void* context) {
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  for (WeightsFile::Registration* node = registrations; node != nullptr; node = node->next) {
    char* data = const_cast<char*>(node->data.load());
    if (data == nullptr || address - reinterpret_cast<std::uintptr_t>(data) >= node->size) continue;
    node->is_invalid = true;
    if (mmap(data, node->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
  }
  if ((previous_sigbus_action.sa_flags & SA_SIGINFO) != 0)
    return previous_sigbus_action.sa_sigaction(signal_number, info, context);
  sigaction(SIGBUS, &previous_sigbus_action, nullptr);
  raise(SIGBUS);
}

WeightsFile::Registration& register_mapping(std::string_view bytes) {
  const std::lock_guard lock(registration_mutex);
  if (registrations == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = handle_sigbus;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_sigbus_action);
  }
  WeightsFile::Registration* node = registrations;
  while (node != nullptr && node->data != nullptr) node = node->next;
  if (node == nullptr) registrations = node = new WeightsFile::Registration{registrations};
  node->is_invalid = false;
  node->size = bytes.size();
  node->data = bytes.data();
  return *node;
}

}  // namespace

std::string get_file_identity(const File& file) {
  const struct stat status = file.get_status();
  const timespec mtime = get_mtime(status);
  return fmt::format("{}:{}:{}.{:09}", status.st_ino, status.st_size, mtime.tv_sec, mtime.tv_nsec);
}

WeightsFile::WeightsFile(const Path& path)
    : MappedFile(path), identity_(get_file_identity(file())), registration_(register_mapping(bytes())) {}

WeightsFile::~WeightsFile() { registration_.data = nullptr; }

void WeightsFile::check_unchanged() const {
  if (!registration_.is_invalid && get_file_identity(file()) == identity_) return;
  registration_.is_invalid = true;  // Packed and quantized copies may hold data from the modified file.
  fail<SystemError>(
      "{} was modified or truncated while the model was in use; load the model again, and replace a checkpoint by "
      "rename (mv), not in place (cp)",
      file().name());
}

}  // namespace gpt2
