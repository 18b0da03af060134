#pragma once

#include <chrono>
#include <thread>

#include "support/catch.hpp"

namespace gpt2::test {

/// Polls `condition`. After a 60 s timeout, fails the test with `description`.
inline void wait_until(const std::function<bool()>& condition, const std::string& description) {
  for (int attempt = 0; attempt < 30'000; ++attempt) {
    if (condition()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  FAIL("timed out waiting for " << description);
}

}  // namespace gpt2::test
