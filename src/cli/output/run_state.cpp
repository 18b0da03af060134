#include "cli/output/run_state.hpp"

#include <sys/xattr.h>

#include <nlohmann/json.hpp>

#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2::cli {
namespace {

constexpr const char* kCompletionAttribute = "user.gpt2.run";

#ifdef __APPLE__  // Wrappers with Linux's signatures. macOS adds `position` and `options`.
int fsetxattr(int descriptor, const char* name, const void* value, std::size_t size, int flags) {
  return ::fsetxattr(descriptor, name, value, size, 0, flags);
}
ssize_t fgetxattr(int descriptor, const char* name, void* value, std::size_t size) {
  return ::fgetxattr(descriptor, name, value, size, 0, 0);
}
#endif

}  // namespace

std::string RunState::to_json() const {
  using nlohmann::ordered_json;
  ordered_json json = {{"format", kCurrentFormat},
                       {"options", options},
                       {"provenance", ordered_json::parse(provenance.to_json())},
                       {"portable", is_portable},
                       {"columns", columns_checksum},
                       {"generation_config", generation_config_checksum},
                       {"seed", seed},
                       {"documents", finished_count},
                       {"documents_read", read_count},
                       {"input", input_checksum},
                       {"bytes", output_sizes},
                       {"tallies", counters}};
  if (column_limit) json["column_limit"] = *column_limit;
  if (!output_identity.empty()) json["outputs"] = output_identity;
  return json.dump() + '\n';
}

std::string get_size_and_mtime(const File& file) {
  const struct stat status = file.get_status();
  return fmt::format("{}@{}.{:09};", status.st_size, get_mtime(status).tv_sec, get_mtime(status).tv_nsec);
}

void write_completion_record(const File& output, const RunState& state) {
  const std::string record = state.to_json();
  fsetxattr(output.descriptor(), kCompletionAttribute, record.data(), record.size(), 0);
}

std::optional<std::string> read_completion_record(const File& output) {
  std::string record(1 << 16, '\0');  // Linux's maximum attribute size.
  const ssize_t size = fgetxattr(output.descriptor(), kCompletionAttribute, record.data(), record.size());
  return size < 0 ? std::nullopt : std::optional(record.substr(0, size));
}

}  // namespace gpt2::cli
