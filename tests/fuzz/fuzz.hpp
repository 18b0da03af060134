#pragma once

#include <cstdlib>
#include <string_view>

namespace gpt2 {

/// Each fuzzer defines this. It may reject `input` by throwing gpt2::Error; any other failure is a bug.
void fuzz(std::string_view input);

inline void require(bool condition) {
  if (!condition) std::abort();
}

}  // namespace gpt2
