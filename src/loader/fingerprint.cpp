// A content hash of a checkpoint, independent of its path, sharding and tensor name prefixes.

#include <fmt/core.h>

#include <bit>

#include "io/hash.hpp"
#include "loader/checkpoint.hpp"
#include "util/mix.hpp"

namespace gpt2 {
namespace {

std::uint64_t hash_config(const Config& config) {
  const std::uint64_t hash = mix_hash(mix_hash(config.head_count, static_cast<int>(config.activation)),
                                      std::bit_cast<std::uint32_t>(config.norm_epsilon));
  return mix_hash(hash, (config.scale_by_head_size ? 1 : 0) + (config.scale_by_layer ? 2 : 0));
}

/// The legacy format in the first release's atlases and partial runs: 256 values from the middle of each weight.
std::string compute_sampled_fingerprint(const Checkpoint& checkpoint) {
  std::uint64_t hash = hash_config(checkpoint.config());
  std::vector<float> sample;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!tensor.is_float() || tensor.element_count == 0 || !name.ends_with(".weight")) continue;
    sample.resize(std::min<std::size_t>(tensor.element_count, 256));
    tensor.read_unmapped((tensor.element_count - sample.size()) / 2, sample);
    for (const float value : sample) hash = mix_hash(hash, std::bit_cast<std::uint32_t>(value));
  }
  checkpoint.check_unchanged();
  return fmt::format("{:016x}", hash);
}

}  // namespace

const std::string& Checkpoint::fingerprint() const {
  fingerprint_once_.call([&] {
    check_unchanged();
    Hash hash;
    hash.add(hash_config(config_));
    std::vector<char> buffer(256 << 10);  // pread keeps the file out of the resident set.
    for (const Tensor* tensor : get_used_tensors()) {
      hash.add(tensor->dtype).add_numbers<std::size_t>(tensor->shape);
      for (std::size_t offset = 0; offset < tensor->bytes.size(); offset += buffer.size()) {
        const std::span<char> bytes(buffer.data(), std::min(buffer.size(), tensor->bytes.size() - offset));
        tensor->read_bytes(offset, bytes);
        hash.add({bytes.data(), bytes.size()});
      }
    }
    check_unchanged();
    fingerprint_ = hash.to_hex();
  });
  return fingerprint_;
}

bool Checkpoint::matches_fingerprint(const std::string& stored) const {
  return stored == (stored.size() == 16 ? compute_sampled_fingerprint(*this) : fingerprint());
}

}  // namespace gpt2
