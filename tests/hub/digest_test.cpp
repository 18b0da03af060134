#include "hub/digest.hpp"

#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("digests match the examples of FIPS 180", "[digest]") {
  CHECK(Digest().finalize() == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  Digest sha256;
  sha256.add("a");
  sha256.add("bc");
  CHECK(sha256.finalize() == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  Digest sha1(Digest::Algorithm::sha1);
  sha1.add("abc");
  CHECK(sha1.finalize() == "a9993e364706816aba3e25717850c26c9cd0d89d");
}

}  // namespace gpt2::test
