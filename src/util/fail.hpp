#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "gpt2/error.hpp"

namespace gpt2 {

template <class ErrorType = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw ErrorType(fmt::format(message, std::forward<Args>(args)...));
}

/// A failure of the environment and not of the input, such as a write to a full disk.
class SystemError : public Error {
 public:
  using Error::Error;
};

/// Throws SystemError with errno's description appended to `message`.
template <class... Args>
[[noreturn]] void fail_with_errno(fmt::format_string<Args...> message, Args&&... args) {
  const int code = errno;
  fail<SystemError>("{}: {}", fmt::format(message, std::forward<Args>(args)...), std::generic_category().message(code));
}

}  // namespace gpt2
