#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace gpt2 {

/// An incremental cryptographic hash.
class Digest {
 public:
  enum class Algorithm { sha256, sha1 };
  explicit Digest(Algorithm algorithm = Algorithm::sha256);

  void add(std::string_view bytes);
  /// Returns the digest in hexadecimal. No bytes may be added afterward.
  [[nodiscard]] std::string finalize();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace gpt2
