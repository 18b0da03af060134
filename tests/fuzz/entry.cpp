#include <cstdint>

#include "fuzz.hpp"
#include "gpt2/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    gpt2::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const gpt2::Error& error) {
    gpt2::require(*error.what() != '\0');
  }
  return 0;
}
