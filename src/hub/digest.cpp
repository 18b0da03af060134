#include "hub/digest.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>

#include "util/fail.hpp"

namespace gpt2 {
namespace {

void check_result(int result) {
  if (result != 1) fail("OpenSSL cannot compute a checksum");
}

}  // namespace

Digest::Digest(Algorithm algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_result(EVP_DigestInit_ex(context_.get(), algorithm == Algorithm::sha256 ? EVP_sha256() : EVP_sha1(), nullptr));
}

void Digest::add(std::string_view bytes) { check_result(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size())); }

std::string Digest::finalize() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check_result(EVP_DigestFinal_ex(context_.get(), bytes.data(), &size));
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + size, ""));
}

}  // namespace gpt2
