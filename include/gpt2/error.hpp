#pragma once

#include <stdexcept>

namespace gpt2 {

/// The base class of all library errors. The message names the cause and any remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An invalid argument: an option out of range, or conflicting options.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace gpt2
