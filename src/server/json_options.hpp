#pragma once

#include "io/json_reader.hpp"
#include "server/api.hpp"

namespace gpt2::server {

/// Assigns each member of `body` to the option with that Python keyword. A null is absent. Throws HttpError for an
/// unknown field, a value of the wrong type, and an option that reads a file.
void assign_fields(commands::OptionSet& options, const Json& body);

/// Removes a member of `body`, and returns it or null.
Json take_field(Json& body, const char* name);

Tokens parse_token_ids(const Json& ids);
/// Whether `input` is a list of documents, and not one string or one list of token ids.
inline bool is_document_list(const Json& input) { return input.is_array() && !input.empty() && !input[0].is_number(); }
/// Accepts a string, a list of token ids, or a list of those.
std::vector<Document> parse_documents(const Json& input);

}  // namespace gpt2::server
