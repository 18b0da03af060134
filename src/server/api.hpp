#pragma once

// What the routes share: the served model, the limits of a request, and errors.

#include <string>

#include "commands/common/model_options.hpp"

namespace gpt2::server {

constexpr std::size_t kMaxBodyBytes = std::size_t{2} << 20;
constexpr std::size_t kMaxConnections = 512;
constexpr std::size_t kMaxPendingCompletions = 128;  ///< Requests that are queued, running or being sent.
constexpr std::size_t kMaxPendingCommands = 16;
constexpr std::size_t kMaxSequencesPerRequest = 1024;
constexpr std::size_t kMaxLogprobs = 20;
constexpr std::size_t kMaxListItems = 1024;             ///< Of a field such as stop or logit_bias.
constexpr std::size_t kMaxOptionBytes = 16384;          ///< Of all strings in such a field.
constexpr std::size_t kMaxCompletionEntries = 1 << 19;  ///< Tokens and their alternatives.
constexpr std::size_t kMaxCommandTokens = 8192;
constexpr std::size_t kMaxPredictTop = 100;
constexpr std::size_t kMaxActivationValues = 1 << 22;

/// Immutable, so every thread may read it.
struct ServedModel {
  commands::ModelOptions options;
  ModelFiles files;
  Model model;
  Tokenizer tokenizer;
};

/// An error with its HTTP status. Any other Error from parsing a request is a 400.
class HttpError : public Error {
 public:
  HttpError(int status_code, const std::string& message, std::string field_name = {})
      : Error(message), status(status_code), field(std::move(field_name)) {}

  int status;
  std::string field;  ///< The request's field that caused it, or empty.
};

inline int get_http_status(const std::exception& error) {
  const bool is_clients_error =
      dynamic_cast<const Error*>(&error) != nullptr && dynamic_cast<const SystemError*>(&error) == nullptr;
  return is_clients_error ? 400 : 500;
}

/// Runs `parse`, and attributes any Error to `field`.
template <class Parse>
auto parse_field(const std::string& field, const Parse& parse) try {
  return parse();
} catch (const Error& error) {
  throw HttpError(400, error.what(), field);
}

}  // namespace gpt2::server
